//! The lease of a container that has stopped, and may be about to restart.
//!
//! Its release renames such a record, so that it is no longer a lease to anyone, and the file's
//! change time says when. If the container's process is seen to have gone first, whoever sees that
//! notes the time in a file of its own, because only its owner may touch the record.

use super::{End, FileKind, Ledger, liveness};
use crate::error::Result;
use crate::host::clock;
use crate::host::files::{self, PUBLIC_FILE};
use crate::host::logging::OrLog;
use crate::model::lease::{Lease, LeaseId, State};
use crate::model::snapshot::{Entry, Resting, Snapshot};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::time::Duration;

const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

impl Ledger {
    /// Ends the lease of a container that has stopped. If it may restart, its room is kept for a while.
    pub fn end_stopped(&self, lease: &Lease) -> Result<()> {
        let id = &lease.id;
        if !may_restart(lease) {
            return self.finish(lease, End::Seen);
        }
        if self.tell_history(lease, End::Seen).is_err() {
            // The record then rests under its own name, until a sweep can tell of it.
            return Ok(());
        }
        // A listing could miss a file that is being renamed. But nothing may keep a container from
        // stopping, so this goes on without the lock if it must.
        let lock = self.lock(LOCK_TIMEOUT).or_log("lock the ledger");
        let renamed = self.set_aside(id);
        drop(lock);
        if renamed.or_log("keep a stopped container's room").is_none() {
            return self.finish(lease, End::Seen);
        }
        self.tell_syslog(lease, End::Seen);
        self.remove_folder(id);
        Ok(())
    }

    /// Renames a record, so that it is no longer a lease or a waiter to anyone. That needs no space.
    pub(super) fn set_aside(&self, id: &LeaseId) -> Result<()> {
        let [record, resting] =
            [FileKind::Record, FileKind::Resting].map(|kind| self.path(id, kind));
        fs::rename(record, resting).map_err(|error| self.failure("write", &error))
    }

    /// Frees the room of a lease whose work has ended, with no grace.
    pub fn give_up(&self, entry: &Entry) -> Result<()> {
        let id = &entry.lease.id;
        self.finish(&entry.lease, End::Found)
            .or_log("remove an ended lease");
        if self.is_given_up(&entry.lease) || self.living(id).is_some() {
            return Ok(());
        }
        // The record stays if the disk is full, or if it is root's, as that of a user's container under Docker is.
        self.mark(id, FileKind::Waiver)
            .map_err(|error| self.failure("write", &error))
    }

    /// Whether a stopped container's room is no longer kept, although its grace may not have run out.
    pub fn is_given_up(&self, lease: &Lease) -> bool {
        self.is_waived(lease) || !(self.is_resting(&lease.id) || self.has_record(&lease.id))
    }

    fn is_waived(&self, lease: &Lease) -> bool {
        let waiver = self.path(&lease.id, FileKind::Waiver).symlink_metadata();
        let writer = waiver
            .ok()
            .and_then(|waiver| self.me.host_uid(waiver.uid()));
        writer.is_some_and(|writer| writer == lease.uid || writer == 0)
    }

    fn mark(&self, id: &LeaseId, kind: FileKind) -> io::Result<()> {
        let mut options = File::options();
        options.write(true).create_new(true).mode(PUBLIC_FILE);
        options.open(self.path(id, kind)).map(drop)
    }

    pub fn is_resting(&self, id: &LeaseId) -> bool {
        self.path(id, FileKind::Resting).exists()
    }

    /// Starts the grace of the containers whose stop has not been noted yet.
    pub fn note_stops(&self, snapshot: &Snapshot) {
        for resting in &snapshot.resting {
            if resting.stopped.is_none() {
                self.mark(&resting.entry.lease.id, FileKind::StopTime)
                    .or_log("note that a container has stopped");
            }
        }
    }

    /// `None` unless the room of this record, whose work has ended, is still kept. `kind` is its file's.
    pub(super) fn as_resting(&self, entry: &Entry, kind: FileKind) -> Option<Resting> {
        let lease = &entry.lease;
        if !may_restart(lease)
            || liveness::is_from_earlier_boot(lease, self.me)
            || self.is_waived(lease)
        {
            return None;
        }
        let stop_time = match kind {
            FileKind::Resting => Some(entry.file.changed),
            _ => self.noted_stop(&lease.id),
        };
        let now = clock::unix_time();
        let stopped_at = stop_time.unwrap_or(now);
        let age = stopped_at.saturating_sub(Duration::from_secs(lease.created));
        // If the clock has been set back, the grace is cut short and not drawn out.
        let rested = now.checked_sub(stopped_at)?;
        let left = lease.restart?.grace(age).checked_sub(rested)?;
        Some(Resting {
            entry: entry.clone(),
            stopped: stop_time.map(|_| clock::uptime_micros_ago(rested)),
            left,
        })
    }

    fn noted_stop(&self, id: &LeaseId) -> Option<Duration> {
        let note = self.path(id, FileKind::StopTime).symlink_metadata().ok()?;
        Some(files::change_time(&note))
    }
}

/// A container that never ran, or that had no GPU, has no room to come back to.
fn may_restart(lease: &Lease) -> bool {
    lease.restart.is_some() && lease.state == State::Bound && !lease.gpus.is_empty()
}
