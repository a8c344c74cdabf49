//! The changes that may be made only under the ledger's lock.

use super::lock::Lock;
use super::{FileKind, Ledger, random_id};
use crate::error::Result;
use crate::host::files::{self, PUBLIC_FILE, PUBLIC_FOLDER};
use crate::host::logging::OrLog;
use crate::model::lease::{self, Lease, LeaseId};
use crate::model::record;
use crate::model::snapshot::Snapshot;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

/// The ledger while this process alone may add to it.
pub struct Locked<'a> {
    ledger: &'a Ledger,
    lock: Option<Lock>,
    /// The leases whose directories are to go. That is slow, so it waits until the lock is free.
    ended: Vec<LeaseId>,
}

impl Ledger {
    pub fn lock(&self, timeout: Duration) -> Result<Locked<'_>> {
        Ok(Locked {
            ledger: self,
            lock: Some(Lock::take(&self.dir, timeout)?),
            ended: Vec::new(),
        })
    }
}

impl Locked<'_> {
    /// Brings `earlier` up to date. It also removes the records that have ended, and whatever killed
    /// processes have left.
    pub fn sweep(&mut self, earlier: &Snapshot) -> Result<Snapshot> {
        let scan = self.ledger.scan(earlier)?;
        for entry in &scan.snapshot.ended {
            // A record of a newer format is left for its writer.
            if entry.lease.version == lease::VERSION {
                let id = &entry.lease.id;
                self.remove(id)
                    .or_log(format_args!("remove the ended lease {id}"));
            }
        }
        for id in &scan.unfinished {
            let path = self.ledger.path(id, FileKind::Unfinished);
            fs::remove_file(&path).or_log(format_args!("remove {}", path.display()));
        }
        self.ended.extend(scan.orphaned_folders);
        Ok(scan.snapshot)
    }

    /// Adds a lease with an empty directory, removes the record that it replaces, and unlocks.
    pub fn commit(mut self, lease: &Lease, replaced: Option<&LeaseId>) -> Result<()> {
        // The directory is made before the record reveals its ID, so no other user can make it first.
        let folder = self.ledger.folder(&lease.id);
        files::unmasked(|| DirBuilder::new().mode(PUBLIC_FOLDER).create(folder))
            .map_err(|error| self.ledger.failure("write", &error))?;
        if let Err(error) = self.write(lease) {
            self.ended.push(lease.id.clone());
            return Err(error);
        }
        match replaced {
            Some(id) => self.remove(id),
            None => Ok(()),
        }
    }

    /// Writes a record, or replaces it, in one step.
    pub fn write(&self, lease: &Lease) -> Result<()> {
        let unfinished = self.ledger.path(&random_id()?, FileKind::Unfinished);
        let record = self.ledger.path(&lease.id, FileKind::Record);
        let outcome = write_new(&unfinished, lease).and_then(|()| fs::rename(&unfinished, record));
        if outcome.is_err() {
            files::remove_if_exists(&unfinished).or_log("remove an unfinished record");
        }
        outcome.map_err(|error| self.ledger.failure("write", &error))
    }

    fn remove(&mut self, id: &LeaseId) -> Result<()> {
        self.ledger.remove_record(id)?;
        self.ended.push(id.clone());
        Ok(())
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.lock = None;
        for id in &self.ended {
            self.ledger.remove_folder(id);
        }
    }
}

fn write_new(path: &Path, lease: &Lease) -> io::Result<()> {
    let bytes = serde_json::to_vec(lease)?;
    if bytes.len() as u64 > record::MAX_BYTES {
        return Err(io::Error::other(
            "the record is too large for readers to accept",
        ));
    }
    let mut options = File::options();
    options.write(true).create_new(true).mode(PUBLIC_FILE);
    files::unmasked(|| options.open(path))?.write_all(&bytes)
}
