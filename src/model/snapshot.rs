//! The ledger's records at one moment.

use super::lease::{Lease, LeaseId, State};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Running,
    /// The lease's process is suspended, as by Ctrl-Z, or it is a waiter that has stopped answering.
    Stopped,
    /// The lease's processes cannot be seen from here, so it counts as alive.
    Unseen,
    Dead,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub lease: Lease,
    pub liveness: Liveness,
    /// Whether this user wrote the file.
    pub own: bool,
    pub file: FileVersion,
}

/// A value that changes whenever a record's file does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileVersion {
    pub inode: u64,
    pub size: u64,
    pub changed: Duration,
}

/// The lease of a container that has just stopped. Its room is kept from the queue, in case it restarts.
#[derive(Clone, Debug)]
pub struct Resting {
    pub entry: Entry,
    /// When it stopped, in microseconds after boot. `None` if nobody has noted that yet.
    pub stopped: Option<u64>,
    /// How much longer its room is kept.
    pub left: Duration,
}

/// A file that is named like a record, but is not one.
#[derive(Clone, Debug)]
pub struct Ignored {
    pub id: LeaseId,
    pub why: String,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The leases and waiters that are alive, oldest first.
    pub living: Vec<Entry>,
    pub resting: Vec<Resting>,
    /// The records whose work has ended, and that nobody has removed yet.
    pub ended: Vec<Entry>,
    pub ignored: Vec<Ignored>,
}

impl Snapshot {
    /// The living records, and then those that are resting or have ended.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.claimants().chain(&self.ended)
    }

    /// The living leases, and then the resting ones.
    pub fn claimants(&self) -> impl Iterator<Item = &Entry> {
        let resting = self.resting.iter().map(|resting| &resting.entry);
        self.living.iter().chain(resting)
    }

    pub fn entry(&self, id: &LeaseId) -> Option<&Entry> {
        self.entries().find(|entry| entry.lease.id == *id)
    }

    /// The record with this ID, or else that of the container which had it before it restarted.
    pub fn known_as(&self, id: &LeaseId) -> Option<&Entry> {
        self.of_attempt(id, id)
    }

    /// Like `known_as`, for the attempt of a job that began with this lease. A restart names only the job.
    pub fn of_attempt(&self, lease: &LeaseId, job: &LeaseId) -> Option<&Entry> {
        let restarted = || {
            self.entries()
                .find(|entry| entry.lease.first_id.as_ref() == Some(job))
        };
        self.entry(lease).or_else(restarted)
    }

    /// Every ID that `known_as` takes.
    pub fn known_ids(&self) -> impl Iterator<Item = &LeaseId> {
        self.entries().flat_map(|entry| entry.lease.known_ids())
    }

    pub fn is_resting(&self, id: &LeaseId) -> bool {
        self.resting
            .iter()
            .any(|resting| resting.entry.lease.id == *id)
    }

    pub fn is_living(&self, id: &LeaseId) -> bool {
        self.living.iter().any(|entry| entry.lease.id == *id)
    }

    /// Oldest first, which need not be the queue's order.
    pub fn waiters(&self) -> impl Iterator<Item = &Entry> {
        self.living
            .iter()
            .filter(|entry| entry.lease.state == State::Waiting)
    }

    pub fn is_waiting(&self, id: &LeaseId) -> bool {
        self.waiters().any(|entry| entry.lease.id == *id)
    }
}
