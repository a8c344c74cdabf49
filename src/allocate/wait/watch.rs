//! The one waiter that looks at the host on behalf of its user's others.

use super::is_present;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::ledger::bell::Ring;
use crate::model::lease::{Lease, LeaseId, State};
use crate::model::snapshot::{Liveness, Snapshot};
use crate::model::state::HostState;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::{self, Outlook, Turn};
use crate::state::reader::Reader;
use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

/// How often the watcher checks for a change. That takes no longer with a longer queue.
pub const INTERVAL: Duration = Duration::from_millis(200);
/// How often it looks while nothing changes, to notice memory that others free, and cordons.
const IDLE_LOOK: Duration = Duration::from_secs(5);
/// An ended job's memory can take a moment to go, so each change is followed by a second look.
const SECOND_LOOK: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Watch {
    last_look: Option<Look>,
    has_seen_change: bool,
    /// The position that each waiter was last told.
    told: HashMap<LeaseId, usize>,
}

struct Look {
    began: SystemTime,
    next_due: Instant,
    /// The leases, and the waiters that keep others back. Any can end without a file changing.
    in_the_way: Vec<(Lease, Liveness)>,
}

/// The older waiters that `own` could leave the watching to, oldest first.
pub fn able_to_watch_for<'a>(own: &Lease, snapshot: &'a Snapshot) -> Vec<&'a Lease> {
    let mut able = Vec::new();
    for entry in snapshot.waiters() {
        let other = &entry.lease;
        let is_older = (other.since, &other.id) < (own.since, &own.id);
        // What a waiter can see of the host depends on its user, and on the GPUs that it can open.
        let sees_enough = other.given.is_empty() || other.given == own.given;
        if is_older && other.uid == own.uid && sees_enough && is_present(entry.liveness) {
            able.push(other);
        }
    }
    able
}

impl Watch {
    pub fn has_reason_to_look(&mut self, ledger: &Ledger) -> bool {
        let Some(look) = &self.last_look else {
            return true;
        };
        let mut in_the_way = look.in_the_way.iter();
        self.has_seen_change = ledger.has_changed_since(look.began)
            || in_the_way.any(|(lease, liveness)| ledger.liveness(lease) != *liveness);
        self.has_seen_change || Instant::now() >= look.next_due
    }

    /// Reads the host, wakes the waiters that have room, and tells the others their new positions.
    pub fn look(&mut self, reader: &Reader) -> Result<HostState> {
        let began = SystemTime::now();
        let state = reader.read(Scope::queue(MayChange::OwnFilesAndNodes))?;
        reader.ledger.note_stops(&state.snapshot);
        let turns = placement::turns(&state);
        self.ring_bells(&reader.ledger, &turns);

        let usual_pause = if self.has_seen_change {
            SECOND_LOOK
        } else {
            IDLE_LOOK
        };
        let graces = state.snapshot.resting.iter().map(|resting| resting.left);
        self.last_look = Some(Look {
            began,
            next_due: Instant::now() + graces.fold(usual_pause, Duration::min),
            in_the_way: in_the_way(&state.snapshot, &turns),
        });
        Ok(state)
    }

    fn ring_bells(&mut self, ledger: &Ledger, turns: &[Turn]) {
        for turn in turns.iter().filter(|turn| turn.outlook == Outlook::Ready) {
            ledger.ring(&turn.lease.id, Ring::Look);
        }
        let earlier = std::mem::take(&mut self.told);
        for (position, turn) in (1..).zip(turns) {
            let id = &turn.lease.id;
            if earlier.get(id) != Some(&position) {
                ledger.ring(id, Ring::Position(position));
            }
            self.told.insert(id.clone(), position);
        }
    }
}

fn in_the_way(snapshot: &Snapshot, turns: &[Turn]) -> Vec<(Lease, Liveness)> {
    let keeping_others_back: Vec<&LeaseId> = turns
        .iter()
        .filter(|turn| matches!(turn.outlook, Outlook::Ready | Outlook::Draining))
        .map(|turn| &turn.lease.id)
        .collect();
    let mut found = Vec::new();
    for entry in &snapshot.living {
        if entry.lease.state != State::Waiting || keeping_others_back.contains(&&entry.lease.id) {
            found.push((entry.lease.clone(), entry.liveness));
        }
    }
    found
}
