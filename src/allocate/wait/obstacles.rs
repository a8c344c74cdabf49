//! What was in the waiters' way when the host was last read, so that it is read again only for a reason.

use crate::ledger::Ledger;
use crate::model::lease::{Lease, LeaseId, State};
use crate::model::snapshot::Liveness;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::placement::{Occupancy, Outlook, Turn};
use std::time::{Duration, Instant};

/// How often to look while nothing changes, to notice memory that others free, and cordons.
const IDLE_LOOK: Duration = Duration::from_secs(5);
/// An ended job's memory can take a moment to go.
const SECOND_LOOK: Duration = Duration::from_millis(250);

pub struct Obstacles {
    /// The leases, and the waiters that keep others back. Any can end without a file changing.
    records: Vec<(Lease, Liveness)>,
    /// Each container's room that is kept for a restart, and that its owner may give up.
    resting: Vec<Lease>,
    next_look: Instant,
}

impl Obstacles {
    /// `follows_change` is whether the host was read because one of the last obstacles had changed.
    pub fn of(state: &HostState, turns: &[Turn], follows_change: bool) -> Self {
        let keeping_others_back: Vec<&LeaseId> = turns
            .iter()
            .filter(|turn| matches!(turn.outlook, Outlook::Ready | Outlook::Draining))
            .map(|turn| &turn.lease.id)
            .collect();
        let mut records = Vec::new();
        for entry in &state.snapshot.living {
            let lease = &entry.lease;
            if lease.state != State::Waiting || keeping_others_back.contains(&&lease.id) {
                records.push((lease.clone(), entry.liveness));
            }
        }

        let usual_pause = if follows_change && has_lingering_memory(state) {
            SECOND_LOOK
        } else {
            IDLE_LOOK
        };
        let resting = &state.snapshot.resting;
        let graces = resting.iter().map(|resting| resting.left);
        Self {
            records,
            resting: Vec::from_iter(resting.iter().map(|rest| rest.entry.lease.clone())),
            next_look: Instant::now() + graces.fold(usual_pause, Duration::min),
        }
    }

    pub fn have_changed(&self, ledger: &Ledger) -> bool {
        let has_changed = |(lease, liveness): &(Lease, Liveness)| {
            let has_left = match lease.state {
                State::Waiting => !ledger.is_waiting(&lease.id),
                State::Pending | State::Bound => !ledger.has_record(&lease.id),
            };
            has_left || has_shrunk(lease, ledger) || ledger.liveness(lease) != *liveness
        };
        self.records.iter().any(has_changed)
            || self.resting.iter().any(|lease| ledger.is_given_up(lease))
    }

    pub fn is_look_due(&self) -> bool {
        Instant::now() >= self.next_look
    }
}

fn has_lingering_memory(state: &HostState) -> bool {
    let cards = Occupancy::before_queue(state, None).cards;
    cards.iter().any(|card| card.lingering > Bytes::ZERO)
}

fn has_shrunk(lease: &Lease, ledger: &Ledger) -> bool {
    lease.can_be_held_to_another_size()
        && ledger
            .peek(&lease.id)
            .is_some_and(|now| now.lease.worth() < lease.worth())
}
