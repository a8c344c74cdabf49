//! Changes to files, which are all worked out before any is made.

use super::services::Step;
use crate::engines::Root;
use crate::error::{Error, Result};
use crate::host::files::{self, Durability, PUBLIC_FILE};
use crate::host::logging::OrLog;
use crate::text::{join, plain};
use similar::TextDiff;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Settings,
    Program,
    /// A program that is short enough to be shown.
    Script,
    /// A symbolic link, whose content is its target.
    Link,
    /// A backup is not shown, and only root may read it, because an engine's settings may hold secrets.
    Backup,
}

impl FileKind {
    /// An existing file keeps its own mode.
    fn mode(self) -> u32 {
        match self {
            Self::Settings => PUBLIC_FILE,
            Self::Program | Self::Script | Self::Link => 0o755,
            Self::Backup => 0o600,
        }
    }
}

struct Change {
    path: PathBuf,
    /// `None` means no file, here and in `after`.
    before: Option<Vec<u8>>,
    after: Option<Vec<u8>>,
    kind: FileKind,
}

pub struct Plan<'a> {
    pub root: &'a Root,
    changes: Vec<Change>,
    /// What must happen once the files are written.
    pub next_steps: Vec<Step>,
}

impl<'a> Plan<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self {
            root,
            changes: Vec::new(),
            next_steps: Vec::new(),
        }
    }

    /// Plans for the file to have this content, or to be absent. Returns whether that is a change.
    pub fn set(&mut self, path: &str, after: Option<Vec<u8>>, kind: FileKind) -> Result<bool> {
        let path = match kind {
            FileKind::Link => self.root.link_path(path),
            _ => self.root.path(path),
        };
        let before = match kind {
            FileKind::Link => path
                .read_link()
                .map(|target| target.into_os_string().into_vec()),
            _ => fs::read(&path),
        };
        let before = match (kind, files::if_exists(before)) {
            // Anyone may make a dry run, although only root can read a backup.
            (FileKind::Backup, before) => before.or_log("read a backup").flatten(),
            (_, before) => before.map_err(|error| failure("read", &path, &error))?,
        };
        if before == after {
            return Ok(false);
        }
        // Two engines can need the same file.
        self.changes.retain(|earlier| earlier.path != path);
        self.changes.push(Change {
            path,
            before,
            after,
            kind,
        });
        Ok(true)
    }

    fn shown(&self) -> impl Iterator<Item = &Change> {
        self.changes
            .iter()
            .filter(|change| change.kind != FileKind::Backup)
    }

    pub fn summary(&self) -> String {
        self.shown().map(Change::summary).collect()
    }

    pub fn diff(&self) -> String {
        self.shown().map(Change::diff).collect()
    }

    /// Makes every change, or none.
    pub fn apply(&self) -> Result<()> {
        for (done, change) in self.changes.iter().enumerate() {
            if let Err(error) = change.put(change.after.as_deref()) {
                for made in self.changes[..done].iter().rev() {
                    made.put(made.before.as_deref())
                        .or_log(format_args!("restore {}", made.path.display()));
                }
                return Err(failure("write", &change.path, &error));
            }
        }
        Ok(())
    }
}

impl Change {
    fn summary(&self) -> String {
        let verb = if self.after.is_some() {
            "wrote"
        } else {
            "removed"
        };
        format!("{verb} {}\n", self.path.display())
    }

    fn diff(&self) -> String {
        if self.kind == FileKind::Program {
            return format!("Copy this program to {}\n", self.path.display());
        }
        if self.kind == FileKind::Link && self.after.is_none() {
            return format!("Remove the link {}\n", self.path.display());
        }
        if let (FileKind::Link, Some(target)) = (self.kind, &self.after) {
            let name = Path::new(OsStr::from_bytes(target))
                .file_name()
                .unwrap_or_default();
            return format!("Link {} to {}\n", self.path.display(), name.display());
        }
        let (old_name, old_text) = self.side(self.before.as_deref());
        let (new_name, new_text) = self.side(self.after.as_deref());
        let diff = TextDiff::from_lines(&old_text, &new_text)
            .unified_diff()
            .header(&old_name, &new_name)
            .to_string();
        diff.lines()
            .map(|line| plain_with_tabs(line) + "\n")
            .collect()
    }

    /// The name and the text of one side of the diff.
    fn side(&self, content: Option<&[u8]>) -> (String, String) {
        match content {
            Some(bytes) => (
                self.path.display().to_string(),
                String::from_utf8_lossy(bytes).into_owned(),
            ),
            None => ("/dev/null".into(), String::new()),
        }
    }

    fn put(&self, content: Option<&[u8]>) -> io::Result<()> {
        let Some(content) = content else {
            fs::remove_file(&self.path)?;
            remove_own_folders(&self.path);
            return Ok(());
        };
        if let Some(folder) = self.path.parent() {
            files::make_folders(folder)?;
        }
        if self.kind == FileKind::Link {
            return files::replace_link(&self.path, OsStr::from_bytes(content).as_ref());
        }
        files::replace(&self.path, content, Durability::Synced, self.kind.mode())
    }
}

fn plain_with_tabs(line: &str) -> String {
    join(line.split('\t').map(plain), "\t")
}

/// A directory named `tfgpu`, or one inside it, goes with its last file.
fn remove_own_folders(removed_file: &Path) {
    for folder in removed_file.ancestors().skip(1).take(2) {
        if !folder
            .ancestors()
            .take(2)
            .any(|near| near.ends_with("tfgpu"))
        {
            return;
        }
        fs::remove_dir(folder).or_log(format_args!("remove {}", folder.display()));
    }
}

fn failure(verb: &str, path: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "run this as root",
        _ => "fix that, and run this again",
    };
    Error::host(format!(
        "cannot {verb} {} ({error}), so nothing was changed",
        path.display()
    ))
    .with_remedy(remedy)
}
