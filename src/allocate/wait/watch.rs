//! The one waiter that looks at the host on behalf of its user's others.

use super::{Obstacles, is_present};
use crate::allocate::resize::give_back;
use crate::error::Result;
use crate::ledger::Ledger;
use crate::ledger::bell::Ring;
use crate::model::lease::{Lease, LeaseId};
use crate::model::snapshot::Snapshot;
use crate::model::state::HostState;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::{self, Outlook, Turn};
use crate::state::reader::Reader;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

/// How often the watcher checks for a change. That takes no longer with a longer queue.
pub const INTERVAL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Watch {
    last_look: Option<Look>,
    has_seen_change: bool,
    /// The position that each waiter was last told.
    told: HashMap<LeaseId, usize>,
}

struct Look {
    began: SystemTime,
    obstacles: Obstacles,
}

/// The older waiters that `own` could leave the watching to, oldest first.
pub fn able_to_watch_for<'a>(own: &Lease, snapshot: &'a Snapshot) -> Vec<&'a Lease> {
    let mut able = Vec::new();
    for entry in snapshot.waiters() {
        let other = &entry.lease;
        let is_older = (other.since, &other.id) < (own.since, &own.id);
        // What a waiter can see of the host depends on its user, and on the GPUs that it can open.
        let sees_enough = other.given.is_empty() || other.given == own.given;
        if is_older
            && other.submitted.is_none()
            && other.uid == own.uid
            && sees_enough
            && is_present(entry.liveness)
        {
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
        self.has_seen_change =
            ledger.has_changed_since(look.began) || look.obstacles.have_changed(ledger);
        self.has_seen_change || look.obstacles.is_look_due()
    }

    /// Reads the host, wakes the waiters that have room, and tells the others their new positions.
    pub fn look(&mut self, reader: &Reader) -> Result<HostState> {
        let began = SystemTime::now();
        let state = reader.read(Scope::queue(MayChange::OwnFilesAndNodes))?;
        reader.ledger.note_stops(&state.snapshot);
        let state = give_back::for_waiters(state, &reader.ledger)?;
        let turns = placement::turns(&state);
        self.ring_bells(&reader.ledger, &turns);

        self.last_look = Some(Look {
            began,
            obstacles: Obstacles::of(&state, &turns, self.has_seen_change),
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
