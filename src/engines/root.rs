//! A host's files, which may be mounted under a prefix.

use super::toml;
use crate::error::{Error, Result};
use crate::host::files::{self, under};
use crate::host::logging::OrLog;
use crate::host::programs::{SYSTEM_PATH, is_program};
use crate::text::line_at;
use nix::sys::statvfs::{FsFlags, statvfs};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use toml_edit::{DocumentMut, Item};

const MAX_BYTES: u64 = 16 << 20;
/// As many as the kernel follows.
const MAX_LINKS: u8 = 40;

/// A host's root directory. The methods take paths as that host sees them.
pub struct Root(PathBuf);

impl Root {
    pub fn at(folder: &Path) -> Result<Self> {
        match folder.canonicalize() {
            Ok(root) if root.is_dir() => Ok(Self(root)),
            _ => Err(
                Error::request(format!("--root {} is not a directory", folder.display()))
                    .with_remedy("name one that exists"),
            ),
        }
    }

    /// Whether this is the system that this program runs on.
    pub fn is_live(&self) -> bool {
        self.0 == Path::new("/")
    }

    pub fn runs_systemd(&self) -> bool {
        self.is_live() && Path::new("/run/systemd/system").is_dir()
    }

    /// Where the file is for this process. Links are followed as the host itself would follow them,
    /// so that none leads out of the prefix.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        if self.is_live() {
            return path.as_ref().into();
        }
        let mut links_left = MAX_LINKS;
        under(
            &self.0,
            self.follow("/".into(), path.as_ref(), &mut links_left),
        )
    }

    fn follow(&self, mut at: PathBuf, path: &Path, links_left: &mut u8) -> PathBuf {
        for part in path.components() {
            if part == Component::ParentDir {
                at.pop();
                continue;
            }
            at.push(part);
            if *links_left > 0
                && let Ok(target) = under(&self.0, &at).read_link()
            {
                *links_left -= 1;
                at.pop();
                at = self.follow(at, &target, links_left);
            }
        }
        at
    }

    /// `None` if there is no such file.
    pub fn read(&self, path: &str) -> Result<Option<String>> {
        let path = self.path(path);
        let bytes = files::if_exists(files::read_at_most(&path, MAX_BYTES)).map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::PermissionDenied => "run this as root",
                _ => "fix that, and run this again",
            };
            Error::host(format!("cannot read {} ({error})", path.display())).with_remedy(remedy)
        })?;
        bytes.map(String::from_utf8).transpose().map_err(|error| {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            Error::host(format!("{} is not UTF-8, at line {line}", path.display()))
                .with_remedy("save it as UTF-8, and run this again")
        })
    }

    /// For a file that the caller can do without. `None` if it is missing or cannot be read.
    pub fn read_if_possible(&self, path: &str) -> Option<String> {
        self.read(path).or_log("use a file").flatten()
    }

    /// The files of a directory, in the order that engines read them.
    pub fn list(&self, folder: &str, suffix: &str) -> Vec<String> {
        let mut paths: Vec<String> = files::list(&self.path(folder))
            .iter()
            .filter(|file| !file.path().is_dir())
            .flat_map(|file| file.file_name().into_string())
            .filter(|name| name.ends_with(suffix))
            .map(|name| format!("{folder}/{name}"))
            .collect();
        paths.sort();
        paths
    }

    /// Where the link `path` itself is for this process.
    pub fn link_path(&self, path: &str) -> PathBuf {
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        self.path(folder).join(name)
    }

    /// Where a program is for this process.
    pub fn program(&self, name: &str) -> Option<PathBuf> {
        Some(self.path(self.find_program(name)?))
    }

    /// Where a program is on that host. `name` may be an absolute path already.
    pub fn find_program(&self, name: &str) -> Option<String> {
        SYSTEM_PATH
            .split(':')
            .map(|folder| Path::new(folder).join(name).display().to_string())
            .find(|path| is_program(&self.path(path)))
    }

    /// The numbers that a program's `--version` prints. The programs of another system must not be run.
    pub fn version_of(&self, name: &str) -> Option<Vec<u32>> {
        if !self.is_live() {
            return None;
        }
        let output = Command::new(self.program(name)?).arg("--version").output();
        let output = output.or_log(format_args!("ask {name} for its version"))?;
        first_dotted_number(&String::from_utf8_lossy(&output.stdout))
    }

    /// Whether `path` is, or would be created, on a read-only file system.
    pub fn is_read_only(&self, path: &str) -> bool {
        let path = self.path(path);
        let nearest = path.ancestors().find_map(|above| statvfs(above).ok());
        nearest.is_some_and(|found| found.flags().contains(FsFlags::ST_RDONLY))
    }

    /// The first of these places for a file that has it already, or can be written. Failing that, the last.
    pub fn place_among(&self, places: &[&'static str]) -> &'static str {
        let mut candidates = places.iter();
        let usable = candidates.find(|path| self.path(path).exists() || !self.is_read_only(path));
        usable.or(places.last()).copied().unwrap_or_default()
    }

    /// A missing file reads as an empty one.
    pub(super) fn toml(&self, path: &str) -> Result<DocumentMut> {
        let text = self.read(path)?.unwrap_or_default();
        toml::parse(&text).map_err(|why| self.unusable(path, &why))
    }

    /// The value from the last of these files that has it.
    pub(super) fn last_setting(&self, files: &[String], path: &[&str]) -> Result<Option<Item>> {
        let mut found = None;
        for file in files {
            if let Some(item) = toml::lookup(&self.toml(file)?, path) {
                found = Some(item.clone());
            }
        }
        Ok(found)
    }

    pub(super) fn unusable(&self, path: &str, why: &str) -> Error {
        Error::host(format!(
            "{} cannot be used ({why})",
            self.path(path).display()
        ))
        .with_remedy("fix it, and run this again")
    }
}

fn first_dotted_number(text: &str) -> Option<Vec<u32>> {
    let mut words = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    let dotted = words.find(|word| word.trim_matches('.').contains('.'))?;
    Some(
        dotted
            .split('.')
            .map_while(|part| part.parse().ok())
            .collect(),
    )
}
