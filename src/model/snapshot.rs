//! The ledger's records at one moment.

use super::lease::{Lease, LeaseId, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Running,
    /// Its process is suspended, as by Ctrl-Z.
    Stopped,
    /// Its processes cannot be seen from here, so it counts as alive.
    Unseen,
    Dead,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub lease: Lease,
    pub liveness: Liveness,
    /// Whether this user wrote the file.
    pub own: bool,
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
    /// The records whose work has ended, and that nobody has removed yet.
    pub ended: Vec<Entry>,
    pub ignored: Vec<Ignored>,
}

impl Snapshot {
    /// The living records, and then those that have ended.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.living.iter().chain(&self.ended)
    }

    pub fn entry(&self, id: &LeaseId) -> Option<&Entry> {
        self.entries().find(|entry| entry.lease.id == *id)
    }

    pub fn is_living(&self, id: &LeaseId) -> bool {
        self.living.iter().any(|entry| entry.lease.id == *id)
    }

    /// The queue, first in line first.
    pub fn waiters(&self) -> impl Iterator<Item = &Entry> {
        self.living
            .iter()
            .filter(|entry| entry.lease.state == State::Waiting)
    }

    /// A waiter's position in the queue, counted from 1.
    pub fn queue_position(&self, id: &LeaseId) -> Option<usize> {
        let ahead = self.waiters().position(|entry| entry.lease.id == *id)?;
        Some(ahead + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{bound, waiting};

    #[test]
    fn only_waiters_count_in_the_queue() {
        let snapshot = Snapshot {
            living: vec![
                waiting(1, "count=1"),
                bound(2, 0, 1000),
                waiting(3, "count=1"),
            ],
            ..Snapshot::default()
        };
        let positions = [1, 2, 3].map(|id| snapshot.queue_position(&LeaseId::from_number(id)));
        assert_eq!(positions, [Some(1), None, Some(2)]);
    }
}
