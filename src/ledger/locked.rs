//! The changes that may be made only under the ledger's lock.

use super::bell::{Bell, Ring};
use super::job_lock::JobLock;
use super::lock::Lock;
use super::{End, FileKind, Ledger, Why, random_id};
use crate::error::Result;
use crate::host::files::{self, PUBLIC_FILE, PUBLIC_FOLDER};
use crate::host::logging::OrLog;
use crate::model::lease::{self, Lease, LeaseId, State};
use crate::model::record;
use crate::model::snapshot::Snapshot;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

/// The ledger while this process alone may add to it.
pub struct Locked<'a> {
    ledger: &'a Ledger,
    lock: Option<Lock>,
    /// The leases whose other files are to go. That is slow, so it waits until the lock is free.
    ended: Vec<LeaseId>,
    /// The leases that hold no room any more, and whose removal waits too.
    dead: Vec<Lease>,
}

/// What a job's process keeps open: its lock, and while it waits, its bell.
#[derive(Default)]
pub struct Handles {
    pub job_lock: Option<JobLock>,
    pub bell: Option<Bell>,
}

impl Ledger {
    pub fn lock(&self, timeout: Duration) -> Result<Locked<'_>> {
        Ok(Locked {
            ledger: self,
            lock: Some(Lock::take(&self.dir, timeout)?),
            ended: Vec::new(),
            dead: Vec::new(),
        })
    }
}

impl Locked<'_> {
    /// Brings `earlier` up to date. It also removes the records that have ended, and whatever killed
    /// processes have left.
    pub fn sweep(&mut self, earlier: Snapshot) -> Result<Snapshot> {
        let scan = self.ledger.scan(earlier)?;
        for entry in &scan.snapshot.ended {
            // A record of a newer format is left for its writer.
            let may_remove = entry.own || self.ledger.me.is_root();
            if may_remove && entry.lease.version == lease::VERSION {
                self.dead.push(entry.lease.clone());
            }
        }
        for id in &scan.unfinished {
            self.ledger.remove_file(id, FileKind::Unfinished);
        }
        self.ended.extend(scan.orphans);
        self.ledger.note_stops(&scan.snapshot);
        Ok(scan.snapshot)
    }

    /// Adds a record under a new ID, with an empty directory and the other files that it needs.
    pub fn add(&mut self, lease: &Lease) -> Result<Handles> {
        // The other files are made before the record reveals their ID, so that no other user can
        // make them first.
        let outcome = self
            .make_companions(lease)
            .map_err(|error| self.ledger.failure("write", &error))
            .and_then(|handles| self.write(lease).map(|()| handles));
        if outcome.is_err() {
            self.ended.push(lease.id.clone());
        }
        outcome
    }

    fn make_companions(&self, lease: &Lease) -> io::Result<Handles> {
        let mut handles = Handles::default();
        make_folder(&self.ledger.folder(&lease.id))?;
        if lease.locked {
            handles.job_lock = Some(self.ledger.create_job_lock(&lease.id)?);
        }
        // A runner watches the ledger for itself.
        if lease.state == State::Waiting && lease.submitted.is_none() {
            handles.bell = Some(self.ledger.create_bell(&lease.id)?);
        }
        Ok(handles)
    }

    /// Turns this process's place in the queue into a lease.
    pub fn grant_waiter(&self, lease: &Lease) -> Result<()> {
        self.write(lease)?;
        self.ledger.remove_file(&lease.id, FileKind::Bell);
        Ok(())
    }

    /// Takes a waiter out of the queue, and wakes it to find that out. It returns whether it was waiting.
    pub fn dismiss_waiter(&mut self, id: &LeaseId, why: &Why) -> Result<bool> {
        let waiter = match self.ledger.entry(id) {
            Some(entry) if entry.lease.state == State::Waiting => entry.lease,
            _ => return Ok(false),
        };
        self.ledger.announce_stop(&waiter, why);
        let removed = match self.ledger.tell_history(&waiter, End::Released) {
            Ok(()) => self.ledger.remove_record(id).map(drop),
            // The record leaves the queue, and stays until a sweep can tell history of it.
            Err(_) => self.ledger.set_aside(id),
        };
        removed?;
        self.ended.push(id.clone());
        self.ledger.ring(id, Ring::Look);
        Ok(true)
    }

    /// Changes one of this user's waiters. It returns whether that was still in the queue.
    pub fn change_waiter(&self, id: &LeaseId, change: impl FnOnce(&mut Lease)) -> Result<bool> {
        match self.ledger.own(id) {
            Some(mut lease) if lease.state == State::Waiting => {
                change(&mut lease);
                self.write(&lease).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Puts a container's lease in the place of the one that `tfgpu run` took for it, under the same ID.
    pub fn take_over(&mut self, lease: &Lease) -> Result<()> {
        // The old directory is empty, but it may be another user's, and root must never mount that.
        let spare = random_id()?;
        let fresh = self.ledger.folder(&spare);
        self.ended.push(spare);
        make_folder(&fresh)
            .and_then(|()| fs::rename(&fresh, self.ledger.folder(&lease.id)))
            .map_err(|error| self.ledger.failure("write", &error))?;
        self.write(lease)?;
        if lease.submitted.is_none() {
            self.ledger.remove_file(&lease.id, FileKind::Lock);
        }
        Ok(())
    }

    /// Writes a record, or replaces it, in one step.
    pub fn write(&self, lease: &Lease) -> Result<()> {
        self.write_by(lease, |new, record| fs::rename(new, record))
    }

    /// Ending a lease takes no lock, so this fails rather than bring a record back that has just gone.
    pub fn replace(&self, lease: &Lease) -> Result<()> {
        self.write_by(lease, |new, record| {
            renameat_with(CWD, new, CWD, record, RenameFlags::EXCHANGE)?;
            files::remove_if_exists(new).or_log("remove a replaced record");
            Ok(())
        })
    }

    fn write_by(&self, lease: &Lease, rename: fn(&Path, &Path) -> io::Result<()>) -> Result<()> {
        let unfinished = self.ledger.path(&random_id()?, FileKind::Unfinished);
        let record = self.ledger.path(&lease.id, FileKind::Record);
        let outcome = write_new(&unfinished, lease).and_then(|()| rename(&unfinished, &record));
        if outcome.is_err() {
            files::remove_if_exists(&unfinished).or_log("remove an unfinished record");
        }
        outcome.map_err(|error| self.ledger.failure("write", &error))
    }

    /// For the record that a restarted container has left, whose room nobody may find again.
    pub fn remove_former(&mut self, former: &Lease) {
        if self.ledger.has_record(&former.id) {
            let told = self.ledger.tell_history(former, End::Found);
            told.or_log("tell history of an end");
        }
        let removed = self.ledger.remove_record(&former.id);
        if removed.or_log("remove a restarted container's record") == Some(true) {
            self.ledger.tell_syslog(former, End::Found);
        }
        self.ended.push(former.id.clone());
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.lock = None;
        for lease in &self.dead {
            self.ledger
                .finish(lease, End::Found)
                .or_log(format_args!("remove the ended lease {}", lease.id));
        }
        for id in &self.ended {
            self.ledger.remove_companions(id);
        }
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    files::make_folder(path, PUBLIC_FOLDER)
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
