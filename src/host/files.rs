//! Bounded reads, and writes that are whole or absent.

use crate::error::Context;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// Fails with `FileTooLarge` as soon as there is more than `limit`.
pub fn read_limited(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(32 << 10);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over {limit} bytes long"),
        ));
    }
    Ok(bytes)
}

pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_limited(File::open(path)?, limit)
}

/// Whether a write must outlast a power cut. Files that a reboot makes meaningless need not.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Volatile,
    Synced,
}

/// Writes `path` by renaming a new file over it. `mode` is for a new file: an existing one keeps its mode and
/// owner, and a link stays a link. For folders that only their owner can write.
pub fn replace(path: &Path, content: &[u8], durability: Durability, mode: u32) -> io::Result<()> {
    let path = if path.is_symlink() {
        path.canonicalize()?
    } else {
        path.to_owned()
    };
    let folder = path
        .parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."));
    let mut new = tempfile::Builder::new()
        .prefix(".tfgpu")
        .tempfile_in(folder)?;
    new.write_all(content)?;
    let old = fs::metadata(&path).ok();
    if let Some(old) = &old {
        // Fails only for a caller who may not give files away, and then the file is theirs.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
    }
    new.as_file()
        .set_permissions(old.map_or(Permissions::from_mode(mode), |old| old.permissions()))?;
    if durability == Durability::Synced {
        new.as_file().sync_all()?;
    }
    new.persist(&path)?;
    if durability == Durability::Synced {
        File::open(folder)?.sync_all()
    } else {
        Ok(())
    }
}

/// Runs `work` with no umask, so that the modes it asks for are the modes it gets.
pub fn unmasked<T>(work: impl FnOnce() -> T) -> T {
    let before = nix::sys::stat::umask(nix::sys::stat::Mode::empty());
    let result = work();
    nix::sys::stat::umask(before);
    result
}

/// Makes `path` and its parents, for anyone to enter.
pub fn make_folders(path: &Path) -> io::Result<()> {
    unmasked(|| DirBuilder::new().recursive(true).mode(0o755).create(path))
}

/// `path`, which is absolute, as seen under `root`.
pub fn under(root: &Path, path: impl AsRef<Path>) -> PathBuf {
    root.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0)
}

/// This program's own path, which an upgrade may just have replaced.
pub fn own_program() -> crate::error::Result<PathBuf> {
    let path = std::env::current_exe().context("find this program's path")?;
    Ok(path
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"))
        .map_or(path.clone(), PathBuf::from))
}
