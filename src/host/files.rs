//! Bounded reads, and writes that happen whole or not at all.

use super::logging::OrLog;
use nix::sys::stat::{Mode, umask};
use nix::sys::statvfs::{FsFlags, statvfs};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde::de::DeserializeOwned;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Modes for what every user must be able to read.
pub const PUBLIC_FILE: u32 = 0o644;
pub const PUBLIC_FOLDER: u32 = 0o755;

const TEMPORARY_PREFIX: &str = ".tfgpu";

/// Fails with `FileTooLarge` as soon as there is more than `limit`.
pub fn read_limited(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    // Most files fit in this, and then take one read.
    let mut bytes = Vec::with_capacity(32 << 10);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let why = format!("it is over {limit} bytes long");
        return Err(io::Error::new(ErrorKind::FileTooLarge, why));
    }
    Ok(bytes)
}

pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_limited(File::open(path)?, limit)
}

/// Turns "not found" into `None`, for a file that need not exist.
pub fn if_exists<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns whether there was such a file.
pub fn remove_if_exists(path: &Path) -> io::Result<bool> {
    Ok(if_exists(fs::remove_file(path))?.is_some())
}

/// The entries of a directory. One that is missing or cannot be read has none.
pub fn list(folder: &Path) -> Vec<fs::DirEntry> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect);
    let entries = if_exists(entries).or_log(format_args!("list {}", folder.display()));
    entries.flatten().unwrap_or_default()
}

/// The same open file under a number above 2. A new descriptor takes the number of any standard stream
/// that the caller has closed, and would then be replaced or written to as that stream.
pub fn above_standard_streams<F: AsFd + From<OwnedFd>>(file: F) -> io::Result<F> {
    Ok(file.as_fd().try_clone_to_owned()?.into())
}

/// When the file was last written or renamed, as the time since 1970. Nobody can set it.
pub fn change_time(file: &fs::Metadata) -> Duration {
    Duration::new(
        file.ctime().try_into().unwrap_or(0),
        file.ctime_nsec().try_into().unwrap_or(0),
    )
}

/// Whether a write must outlast a power cut. A file that means nothing after a reboot need not.
#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    Volatile,
    Synced,
}

/// Writes `path` by renaming a new file over it. An existing file keeps its mode and owner, and a
/// new one gets `mode`. It follows a symbolic link at `path`, so never use it in a directory that
/// other users can write.
pub fn replace(path: &Path, content: &[u8], durability: Durability, mode: u32) -> io::Result<()> {
    let path = if path.is_symlink() {
        path.canonicalize()?
    } else {
        path.to_owned()
    };
    let folder = match path.parent() {
        Some(folder) if folder != Path::new("") => folder,
        _ => Path::new("."),
    };
    let mut new = temporary_in(folder)?;
    new.write_all(content)?;
    match fs::metadata(&path) {
        Ok(old) => {
            // This fails only for a caller who may not give files away, who then keeps the file.
            fchown(new.as_file(), Some(old.uid()), Some(old.gid()))
                .or_log(format_args!("keep the owner of {}", path.display()));
            new.as_file().set_permissions(old.permissions())?;
        }
        Err(_) => new
            .as_file()
            .set_permissions(Permissions::from_mode(mode))?,
    }
    if durability == Durability::Synced {
        new.as_file().sync_all()?;
    }
    new.persist(&path)?;
    if durability == Durability::Synced {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// Replaces a file that every user may read and that must outlast a crash, and makes its directories.
pub fn publish(path: &Path, content: &[u8]) -> io::Result<()> {
    make_folders(path.parent().unwrap_or(path))?;
    replace(path, content, Durability::Synced, PUBLIC_FILE)
}

/// `None` if the file is missing or cannot be used.
pub fn read_json<T: DeserializeOwned>(path: &Path, limit: u64) -> Option<T> {
    let shown = path.display();
    let bytes = match read_at_most(path, limit) {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        outcome => outcome.or_log(format_args!("read {shown}"))?,
    };
    serde_json::from_slice(&bytes).or_log(format_args!("read {shown}"))
}

/// Makes `path` a symbolic link to `target`, with no moment at which it is missing.
pub fn replace_link(path: &Path, target: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(".".as_ref());
    let new = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(folder, |new| symlink(target, new))?;
    Ok(new.persist(path)?)
}

/// A file that is removed again unless it is given its final name.
pub fn temporary_in(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .tempfile_in(folder)
}

pub fn is_temporary(file: &fs::DirEntry) -> bool {
    let name = file.file_name();
    name.to_string_lossy().starts_with(TEMPORARY_PREFIX)
}

/// Runs `work` with no umask, so that files get exactly the modes that it asks for.
pub fn unmasked<T>(work: impl FnOnce() -> T) -> T {
    let before = umask(Mode::empty());
    let result = work();
    umask(before);
    result
}

/// Makes one directory, which must not exist yet, with exactly this mode.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    unmasked(|| DirBuilder::new().mode(mode).create(path))
}

/// Makes `path` and its parents, so that anyone may enter them.
pub fn make_folders(path: &Path) -> io::Result<()> {
    unmasked(|| {
        DirBuilder::new()
            .recursive(true)
            .mode(PUBLIC_FOLDER)
            .create(path)
    })
}

/// Whether the file system at `path` forbids running code.
pub fn is_noexec(path: &Path) -> bool {
    statvfs(path).is_ok_and(|found| found.flags().contains(FsFlags::ST_NOEXEC))
}

/// Whether the file system at `path` has no room for a user's new file.
pub fn is_full(path: &Path) -> bool {
    has_less_room_than(path, 1)
}

/// The room is for files of one block each. A file system with no limit has no totals.
pub fn has_less_room_than(path: &Path, bytes: u64) -> bool {
    statvfs(path).is_ok_and(|space| {
        let wanted = bytes.div_ceil(space.fragment_size().max(1));
        (space.blocks() > 0 && space.blocks_available() < wanted)
            || (space.files() > 0 && space.files_available() < wanted)
    })
}

/// A container may use NVIDIA's files, but not those with the usual label of `/var/lib`.
pub fn copy_selinux_label(from: &Path, to: &Path) -> rustix::io::Result<()> {
    const ATTRIBUTE: &str = "security.selinux";
    let mut label = [0; 256];
    let length = getxattr(from, ATTRIBUTE, &mut label)?;
    setxattr(to, ATTRIBUTE, &label[..length], XattrFlags::empty())
}

/// Where the absolute `path` is when `root` stands for `/`.
pub fn under(root: &Path, path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    root.join(path.strip_prefix("/").unwrap_or(path))
}
