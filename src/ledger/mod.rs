//! The leases of a host: one file each, in a directory that every user can write.
//!
//! Other users' files are untrusted. Paths are built from validated IDs, never from a record.

pub mod alarm;
pub mod bell;
pub mod budget;
pub mod cordons;
mod ending;
mod extension;
mod folder;
pub mod history;
pub mod job_lock;
pub mod jobs;
pub mod journal;
pub mod liveness;
mod lock;
mod locked;
pub mod monitor_dir;
mod peaks;
pub mod reserved;
mod resting;
mod scan;
mod strays;
#[cfg(test)]
mod tests;

pub use ending::{End, Why};
pub use lock::Lock;
pub use locked::{Handles, Locked};

use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::host::{files, namespace};
use crate::model::lease::LeaseId;
use crate::workload::ENV_RECORD;
use nix::fcntl::OFlag;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use strum::{Display, EnumString};

const STICKY: u32 = 0o1000;
pub const WRITABLE_BY_OTHERS: u32 = 0o022;
/// How another user's file is opened. Anyone can put a link, a FIFO or a device in the ledger.
const UNTRUSTED: OFlag = OFlag::O_NOFOLLOW
    .union(OFlag::O_NONBLOCK)
    .union(OFlag::O_NOCTTY)
    .union(OFlag::O_CLOEXEC);

/// The kinds of file that the ledger has for a lease. Each is named `ID.EXTENSION`.
#[derive(Clone, Copy, PartialEq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
enum FileKind {
    #[strum(serialize = "lease")]
    Record,
    /// The directory that the workload finds at `/run/tfgpu`.
    #[strum(serialize = "files")]
    Folder,
    /// A record that is still being written.
    #[strum(serialize = "new")]
    Unfinished,
    /// A `JobLock`.
    Lock,
    /// A waiter's `Bell`.
    Bell,
    /// The record of a container that its runtime has said has stopped, or of a cancelled waiter.
    Resting,
    /// An empty file, made when a container was first seen to have stopped without that being said.
    #[strum(serialize = "stopped")]
    StopTime,
    /// An empty file by which a user gives up the room of a resting record that root wrote for them.
    #[strum(serialize = "waived")]
    Waiver,
    /// A time limit that has been extended.
    #[strum(serialize = "extended")]
    Extension,
}

impl FileKind {
    fn file_name(self, id: &LeaseId) -> String {
        format!("{id}.{self}")
    }

    /// `None` for a file that belongs to no lease.
    fn parse(file_name: &str) -> Option<(LeaseId, Self)> {
        let (stem, extension) = file_name.split_once('.')?;
        Some((LeaseId::parse(stem)?, extension.parse().ok()?))
    }
}

#[derive(Clone)]
pub struct Ledger {
    dir: PathBuf,
    me: &'static Identity,
    /// The socket that is told when a lease ends.
    syslog: Option<PathBuf>,
}

impl Ledger {
    pub fn of(config: &Config) -> Self {
        Self {
            syslog: config.syslog.clone(),
            ..Self::at(&config.state_dir)
        }
    }

    /// For reading. A missing directory is an empty ledger.
    pub fn at(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            me: Identity::current(),
            syslog: None,
        }
    }

    /// Creates the directory if it is missing, and checks that it is safe to write in.
    pub fn prepare(&self) -> Result<()> {
        self.check_shared()?;
        if !self.dir.exists() {
            self.create().map_err(|error| {
                let dir = self.dir.display();
                Error::host(format!("cannot create the ledger {dir} ({error})"))
                    .with_remedy(format!("as root, run install -d -m 1777 {dir}"))
            })?;
        }
        self.check()
    }

    /// Leases in a directory that only one engine sees would hold room that others give out again.
    fn check_shared(&self) -> Result<()> {
        if !self.me.in_user_namespace() || !namespace::is_in_private_copy(&self.dir) {
            return Ok(());
        }
        let dir = self.dir.display();
        let summary = format!("rootless Docker cannot see the host's ledger {dir}");
        Err(Error::host(summary).with_remedy(format!(
            "if the host has none, have root run install -d -m 1777 {dir}. Then run systemctl --user restart docker"
        )))
    }

    fn create(&self) -> io::Result<()> {
        if let Some(parent) = self.dir.parent() {
            files::make_folders(parent)?;
        }
        match files::make_folder(&self.dir, STICKY | 0o777) {
            // Another start has just created it.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            outcome => outcome,
        }
    }

    /// Refuses a directory in which another user could replace this user's files.
    pub fn check(&self) -> Result<()> {
        let found = self
            .dir
            .metadata()
            .map_err(|error| self.failure("read", &error))?;
        // A container's mount of its lease's directory can have spread to the host. The real ledger is
        // sticky, so a file that a user puts there cannot cause this error.
        if found.mode() & STICKY == 0 && self.dir.join(ENV_RECORD).exists() {
            let dir = self.dir.display();
            let summary = format!("the ledger {dir} is covered by one lease's directory");
            return Err(
                Error::host(summary).with_remedy(format!("on the host, run umount -R {dir}"))
            );
        }
        // In a rootless container's user namespace, the host's root has no ID.
        let owner_is_unmapped = self.me.host_uid(found.uid()).is_none();
        let owner_is_trusted = [0, self.me.euid].contains(&found.uid()) || owner_is_unmapped;
        let files_are_safe = found.mode() & WRITABLE_BY_OTHERS == 0 || found.mode() & STICKY != 0;
        if found.is_dir() && owner_is_trusted && files_are_safe {
            return Ok(());
        }
        let dir = self.dir.display();
        Err(Error::host(format!(
            "the ledger {dir} must be a sticky directory that root owns"
        ))
        .with_remedy(format!("run install -d -o root -m 1777 {dir}")))
    }

    fn path(&self, id: &LeaseId, kind: FileKind) -> PathBuf {
        self.dir.join(kind.file_name(id))
    }

    /// The directory of the files that the lease's workload gets.
    pub fn folder(&self, id: &LeaseId) -> PathBuf {
        self.path(id, FileKind::Folder)
    }

    /// The same, for changing its files. If the lease has ended, another user could have taken the name.
    pub fn own_folder(&self, id: &LeaseId) -> Result<PathBuf> {
        let folder = self.folder(id);
        if !self.owns_folder(&folder) {
            return Err(Error::request(format!("{id} has already ended")));
        }
        Ok(folder)
    }

    /// Keeps two changes of one lease's size apart. The ledger's own lock is taken after this one.
    pub fn lock_size(&self, id: &LeaseId, timeout: Duration) -> Result<Lock> {
        lock::Lock::take(&self.own_folder(id)?, timeout)
    }

    /// Removes a record and its files. It takes no lock, so that nothing can keep a container from stopping.
    pub fn end(&self, id: &LeaseId) -> Result<()> {
        self.remove_record(id)?;
        self.remove_companions(id);
        Ok(())
    }

    /// Returns whether there was one that had not been put to rest.
    fn remove_record(&self, id: &LeaseId) -> Result<bool> {
        // Anyone could have made a file of this name, and that must not keep a lease from ending.
        self.remove_file(id, FileKind::Resting);
        files::remove_if_exists(&self.path(id, FileKind::Record))
            .map_err(|error| self.failure("write", &error))
    }

    /// Whether the lease still has its record. It says nothing of whether its work is alive.
    pub fn has_record(&self, id: &LeaseId) -> bool {
        self.path(id, FileKind::Record).try_exists().unwrap_or(true)
    }

    /// Whether a file may have been added, replaced or removed since `time`.
    pub fn has_changed_since(&self, time: SystemTime) -> bool {
        // File times come from a clock that lags by up to a tick.
        const TICK: Duration = Duration::from_millis(10);
        let modified = self.dir.metadata().and_then(|found| found.modified());
        modified.is_ok_and(|modified| modified + TICK >= time && modified <= SystemTime::now())
    }

    /// Removes the files that go with a record.
    fn remove_companions(&self, id: &LeaseId) {
        for kind in [
            FileKind::Lock,
            FileKind::Bell,
            FileKind::StopTime,
            FileKind::Extension,
        ] {
            self.remove_file(id, kind);
        }
        // A waiver must outlast the record that its writer could not remove.
        if !self.is_resting(id) {
            self.remove_file(id, FileKind::Waiver);
        }
        self.remove_folder(id);
    }

    fn remove_file(&self, id: &LeaseId, kind: FileKind) {
        let path = self.path(id, kind);
        files::remove_if_exists(&path).or_log(format_args!("remove {}", path.display()));
    }

    /// Another user's directory is left alone, because its owner could make it endless.
    fn owns_folder(&self, folder: &Path) -> bool {
        let found = folder.symlink_metadata();
        found.is_ok_and(|found| found.is_dir() && found.uid() == self.me.euid)
    }

    fn remove_folder(&self, id: &LeaseId) {
        let folder = self.folder(id);
        if self.owns_folder(&folder) {
            fs::remove_dir_all(&folder).or_log(format_args!("remove {}", folder.display()));
        }
    }

    /// Says what to do about a failure to `verb` the ledger.
    pub fn failure(&self, verb: &str, error: &io::Error) -> Error {
        let remedy = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
            ErrorKind::ReadOnlyFilesystem => {
                "remount it writable, or set state_dir in the config file"
            }
            ErrorKind::PermissionDenied => {
                "ask root to give it mode 1777, or to add you to its group"
            }
            _ => "check state_dir in the config file",
        };
        let dir = self.dir.display();
        Error::host(format!("cannot {verb} the ledger {dir} ({error})")).with_remedy(remedy)
    }
}

/// What `Ledger::folder` is called, wherever the ledger is.
pub fn folder_name(id: &LeaseId) -> String {
    FileKind::Folder.file_name(id)
}

/// An ID that no other user could foresee, and so could not take first.
pub fn random_id() -> Result<LeaseId> {
    let number = getrandom::u64().context("get random bytes")?;
    Ok(LeaseId::from_number(number))
}
