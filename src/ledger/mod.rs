//! The leases of a host: one file each, in a folder that every user can write.
//!
//! Other users' files are untrusted. Paths are built from validated IDs, never from a record.

pub mod cordons;
pub mod scan;
pub mod status;

use crate::model::lease;
mod lock;
#[cfg(test)]
mod tests;

pub use crate::model::lease::{Holding, ID_VARIABLE, Lease, LeaseId, Life, Limit, State};
pub use scan::{Entry, Snapshot};

use crate::error::{Error, Result};
use crate::host::files::{make_folders, unmasked};
use crate::host::users::Identity as Me;
use lock::Lock;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const RECORD: &str = "lease";
pub const FOLDER: &str = "files";
const UNFINISHED: &str = "new";

pub struct Ledger {
    dir: PathBuf,
    pub me: Me,
}

impl Ledger {
    /// For reading, and for ending leases. A missing folder is an empty ledger.
    pub fn at(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
            me: Me::current().clone(),
        }
    }

    /// For writing: creates the folder if it can, and refuses one in which others could swap our files.
    pub fn open(dir: &Path) -> Result<Self> {
        let ledger = Self::at(dir);
        if !dir.exists() {
            let parents = dir.parent().map_or(Ok(()), make_folders);
            let made =
                parents.and_then(|()| unmasked(|| DirBuilder::new().mode(0o1777).create(dir)));
            if let Some(error) = made
                .err()
                .filter(|error| error.kind() != ErrorKind::AlreadyExists)
            {
                let dir = dir.display();
                return Err(Error::host(format!(
                    "cannot create the ledger {dir} ({error}): as root, run install -d -m 1777 {dir}"
                )));
            }
        }
        ledger.check().map(|()| ledger)
    }

    pub fn check(&self) -> Result<()> {
        let found = self
            .dir
            .metadata()
            .map_err(|error| self.failure("read", &error))?;
        let trusted_owner =
            [0, self.me.euid].contains(&found.uid()) || self.me.host_uid(found.uid()).is_none();
        let shared_without_sticky = found.mode() & 0o022 != 0 && found.mode() & 0o1000 == 0;
        if found.is_dir() && trusted_owner && !shared_without_sticky {
            return Ok(());
        }
        let dir = self.dir.display();
        Err(Error::host(format!(
            "the ledger {dir} must be a sticky folder that root owns: run install -d -o root -m 1777 {dir}"
        )))
    }

    fn path(&self, id: &LeaseId, kind: &str) -> PathBuf {
        self.dir.join(format!("{id}.{kind}"))
    }

    /// Where the files that the lease's container mounts are kept.
    pub fn folder(&self, id: &LeaseId) -> PathBuf {
        self.path(id, FOLDER)
    }

    /// Locks, brings `earlier` up to date, and drops dead leases.
    pub fn lock(&self, timeout: Duration, earlier: Snapshot) -> Result<Locked<'_>> {
        let mut locked = self.lock_only(timeout)?;
        let (snapshot, leftovers) = self.scan(earlier)?;
        for entry in snapshot
            .entries
            .iter()
            .filter(|entry| entry.life == Life::Dead)
        {
            // A newer format's record is left to its writer, and another user's may refuse to go.
            if entry.lease.version == lease::VERSION {
                let _ = locked.remove(&entry.lease.id);
            }
        }
        for id in leftovers.unfinished {
            let _ = fs::remove_file(self.path(&id, UNFINISHED));
        }
        locked.ended.extend(leftovers.orphaned);
        locked.snapshot = snapshot;
        Ok(locked)
    }

    /// Locks without reading any lease.
    pub fn lock_only(&self, timeout: Duration) -> Result<Locked<'_>> {
        let lock = Some(Lock::take(&self.dir, timeout)?);
        Ok(Locked {
            ledger: self,
            lock,
            snapshot: Snapshot::default(),
            ended: Vec::new(),
        })
    }

    /// Ends a lease. It needs no lock, so nothing can keep a container from stopping.
    pub fn end(&self, id: &LeaseId) -> Result<()> {
        self.unlink(id)?;
        self.remove_folder(id);
        Ok(())
    }

    fn unlink(&self, id: &LeaseId) -> Result<()> {
        match fs::remove_file(self.path(id, RECORD)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.failure("write", &error)),
            _ => Ok(()),
        }
    }

    /// Only our own: another user's could be made endless.
    fn remove_folder(&self, id: &LeaseId) {
        let folder = self.folder(id);
        if folder
            .symlink_metadata()
            .is_ok_and(|found| found.is_dir() && found.uid() == self.me.euid)
        {
            let _ = fs::remove_dir_all(folder);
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
        Error::host(format!(
            "cannot {verb} the ledger {} ({error}): {remedy}",
            self.dir.display()
        ))
    }
}

/// The ledger while we alone may add to it.
pub struct Locked<'a> {
    ledger: &'a Ledger,
    lock: Option<Lock>,
    pub snapshot: Snapshot,
    /// Their folders go once the lock is free.
    ended: Vec<LeaseId>,
}

impl Locked<'_> {
    /// Adds a lease with an empty folder. The folder comes first, while its name is still secret.
    pub fn add(&mut self, lease: &Lease) -> Result<()> {
        let folder = self.ledger.folder(&lease.id);
        unmasked(|| DirBuilder::new().mode(0o755).create(folder))
            .map_err(|e| self.ledger.failure("write", &e))?;
        self.rewrite(lease)
            .inspect_err(|_| self.ended.push(lease.id.clone()))
    }

    pub fn rewrite(&self, lease: &Lease) -> Result<()> {
        let write = || {
            // A name that others could foresee could be taken first.
            let unfinished = self.ledger.path(&LeaseId::random()?, UNFINISHED);
            let bytes = serde_json::to_vec(lease)?;
            if bytes.len() as u64 > lease::MAX_RECORD_BYTES {
                return Err(io::Error::other(
                    "the record is too large for readers to accept",
                ));
            }
            let mut file = unmasked(|| {
                File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o644)
                    .open(&unfinished)
            })?;
            let done = file
                .write_all(&bytes)
                .and_then(|()| fs::rename(&unfinished, self.ledger.path(&lease.id, RECORD)));
            done.inspect_err(|_| drop(fs::remove_file(&unfinished)))
        };
        write().map_err(|error| self.ledger.failure("write", &error))
    }

    pub fn remove(&mut self, id: &LeaseId) -> Result<()> {
        self.ledger.unlink(id).map(|()| self.ended.push(id.clone()))
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.lock = None;
        self.ended
            .iter()
            .for_each(|id| self.ledger.remove_folder(id));
    }
}
