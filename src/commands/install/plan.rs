//! Changes to files, all worked out before any is made.

use crate::engines::Root;
use crate::error::{Error, Result};
use crate::host::files;
use crate::host::files::Durability;
use crate::text;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub const PUBLIC: u32 = 0o644;
pub const PROGRAM: u32 = 0o755;
/// For our own records, which are no news to the admin and may hold secrets of an engine's.
pub const PRIVATE: u32 = 0o600;

/// `None` is no file.
struct Change {
    path: PathBuf,
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    mode: u32,
}

pub struct Plan<'a> {
    pub root: &'a Root,
    changes: Vec<Change>,
}

impl<'a> Plan<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self {
            root,
            changes: Vec::new(),
        }
    }

    /// Whether that is a change. `mode` is for a file that is new.
    pub fn set(&mut self, path: &str, content: Option<Vec<u8>>, mode: u32) -> Result<bool> {
        let path = self.root.path(path);
        let before = match fs::read(&path) {
            Ok(bytes) => Some(bytes),
            // Anyone may make a dry run.
            Err(error) if error.kind() == ErrorKind::NotFound || mode == PRIVATE => None,
            Err(error) => return Err(failure("read", &path, &error)),
        };
        let differs = before != content;
        self.changes.extend(differs.then_some(Change {
            path,
            before,
            after: content,
            mode,
        }));
        Ok(differs)
    }

    fn shown(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.mode != PRIVATE)
    }

    pub fn summary(&self) -> String {
        let line = |change: &Change| {
            format!(
                "{} {}\n",
                if change.after.is_some() {
                    "wrote"
                } else {
                    "removed"
                },
                change.path.display()
            )
        };
        self.shown().map(line).collect()
    }

    pub fn diff(&self) -> String {
        let one = |Change {
                       path,
                       before,
                       after,
                       mode,
                   }: &Change| {
            let path = path.display().to_string();
            if *mode == PROGRAM {
                return format!("Copy this program to {path}\n");
            }
            let [old, new] = [before, after]
                .map(|side| String::from_utf8_lossy(side.as_deref().unwrap_or_default()));
            let [from, to] = [before, after].map(|side| {
                if side.is_some() {
                    path.as_str()
                } else {
                    "/dev/null"
                }
            });
            let diff = similar::TextDiff::from_lines(&*old, &*new)
                .unified_diff()
                .header(from, to)
                .to_string();
            diff.lines()
                .map(|line| text::join(line.split('\t').map(text::plain), "\t") + "\n")
                .collect()
        };
        self.shown().map(one).collect()
    }

    /// Makes every change, or none.
    pub fn apply(&self) -> Result<()> {
        for (done, change) in self.changes.iter().enumerate() {
            if let Err(error) = put(change, change.after.as_deref()) {
                self.changes[..done]
                    .iter()
                    .rev()
                    .for_each(|change| drop(put(change, change.before.as_deref())));
                return Err(failure("write", &change.path, &error));
            }
        }
        Ok(())
    }
}

fn put(Change { path, mode, .. }: &Change, content: Option<&[u8]>) -> io::Result<()> {
    let Some(content) = content else {
        fs::remove_file(path)?;
        // Folders of our own go with their last file.
        let ours = path.ancestors().skip(1).take(2).take_while(|folder| {
            folder.ends_with("tfgpu")
                || folder
                    .parent()
                    .is_some_and(|parent| parent.ends_with("tfgpu"))
        });
        ours.for_each(|folder| drop(fs::remove_dir(folder)));
        return Ok(());
    };
    files::make_folders(path.parent().unwrap_or(path))?;
    files::replace(path, content, Durability::Synced, *mode)
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> Error {
    let remedy = if error.kind() == ErrorKind::PermissionDenied {
        "run this as root"
    } else {
        "mend that, and run this again"
    };
    Error::host(format!(
        "cannot {verb} {} ({error}), so nothing was changed: {remedy}",
        path.display()
    ))
}
