//! Keeps a waiter that could start from passing those ahead of it that are only a moment slower.

use crate::ledger::Ledger;
use crate::ledger::bell::Ring;
use crate::model::lease::Lease;
use crate::model::state::HostState;
use crate::placement::{self, Outlook};
use std::thread;
use std::time::{Duration, Instant};

const LONGEST_WAIT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(2);

/// Waiters that get room together read NVML together, but must take it in the queue's order. Otherwise a
/// later one's share could change where an earlier one's would go, and so leave it no room.
pub fn let_those_ahead_start(own: &Lease, state: &HostState, ledger: &Ledger) {
    let mut ready = ahead_of(own, state, Outlook::Ready);
    ready.retain(|other| other.process() != own.process());
    let Some(last) = ready.last() else {
        return;
    };
    let start = Instant::now();
    while ledger.is_waiting(&last.id) && start.elapsed() < LONGEST_WAIT {
        thread::sleep(PAUSE);
    }
}

/// For a waiter whose fault has passed. Those ahead may have stepped aside for the same fault.
pub fn recall_those_ahead(own: &Lease, state: &HostState, ledger: &Ledger) {
    let mut absent = ahead_of(own, state, Outlook::Absent);
    absent.retain(|other| other.process() != own.process());
    for waiter in &absent {
        ledger.ring(&waiter.id, Ring::Look);
    }
    if !absent.is_empty() {
        thread::sleep(LONGEST_WAIT);
    }
}

fn ahead_of<'a>(own: &Lease, state: &'a HostState, outlook: Outlook) -> Vec<&'a Lease> {
    let turns = placement::turns(state).into_iter();
    let ahead = turns.take_while(|turn| turn.lease.id != own.id);
    let found = ahead.filter(|turn| turn.outlook == outlook);
    found.map(|turn| turn.lease).collect()
}
