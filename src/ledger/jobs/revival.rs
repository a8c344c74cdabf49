//! How the monitor learns that a user has jobs and no runner, without looking into anyone's home.
//!
//! A runner leaves a ticket in `data_dir`, keeps it locked, and removes it once its jobs have ended. So a
//! ticket that is not locked is left by a reboot or a kill. Root goes only by its owner, and never reads it.

use crate::host::files;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::ledger::{STICKY, UNTRUSTED};
use nix::fcntl::open;
use nix::sys::stat::Mode;
use std::ffi::OsString;
use std::fs::{self, DirEntry, File};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// What the monitor runs as a ticket's owner, followed by its path.
pub const COMMAND: &str = "revive";
const FOLDER: &str = "runners";

/// A file that holds the path of a queue.
pub struct Ticket {
    path: PathBuf,
    _locked: File,
}

/// A ticket as anyone but its runner sees it.
pub struct Found {
    pub path: PathBuf,
    pub uid: u32,
}

/// FNV-1a, because a path must give the same name in every release.
pub(super) fn digest(path: &Path) -> u64 {
    let bytes = path.as_os_str().as_bytes().iter();
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// Creates the directory, in which every user may leave a ticket.
pub fn prepare(data_dir: &Path) -> io::Result<()> {
    let folder = data_dir.join(FOLDER);
    if folder.exists() {
        return Ok(());
    }
    files::make_folders(data_dir)?;
    files::make_folder(&folder, STICKY | 0o777)
}

impl Ticket {
    /// It fails on a host where no monitor has run.
    pub fn leave(data_dir: &Path, queue: &Path) -> io::Result<Self> {
        let folder = data_dir.join(FOLDER);
        let uid = Identity::current().uid();
        let path = folder.join(format!("{uid}.{:016x}", digest(queue)));
        if fs::symlink_metadata(&folder)?.mode() & STICKY == 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        // It is locked before it has its name, so that the monitor never finds it abandoned.
        let mut new = files::temporary_in(&folder)?;
        new.write_all(queue.as_os_str().as_bytes())?;
        new.as_file().lock()?;
        new.as_file().sync_all()?;
        let locked = new.persist(&path)?;
        File::open(&folder)?.sync_all()?;
        Ok(Self {
            path,
            _locked: locked,
        })
    }

    pub fn remove(self) {
        fs::remove_file(&self.path).or_log("remove the runner's ticket");
    }
}

/// For the ticket's owner.
pub fn queue_in(ticket: &Path) -> io::Result<PathBuf> {
    Ok(OsString::from_vec(fs::read(ticket)?).into())
}

pub fn all(data_dir: &Path) -> Vec<Found> {
    let tickets = files::list(&data_dir.join(FOLDER));
    tickets.iter().filter_map(if_genuine).collect()
}

/// Those whose runner has gone.
pub fn abandoned(data_dir: &Path) -> Vec<Found> {
    let mut tickets = all(data_dir);
    tickets.retain(|ticket| {
        let file = open(&ticket.path, UNTRUSTED, Mode::empty()).map(File::from);
        file.is_ok_and(|file| file.try_lock_shared().is_ok())
    });
    tickets
}

fn if_genuine(ticket: &DirEntry) -> Option<Found> {
    let found = ticket.metadata().ok()?;
    let name = ticket.file_name().into_string().ok()?;
    let (uid, digest) = name.split_once('.')?;
    // A user could have linked another's file here, and systemd gives some characters a meaning.
    let is_genuine = found.is_file() && found.nlink() == 1 && uid.parse() == Ok(found.uid());
    if !is_genuine || !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    Some(Found {
        path: ticket.path(),
        uid: found.uid(),
    })
}
