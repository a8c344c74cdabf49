//! Lets short jobs use the GPUs that a waiter holds.
//!
//! They may start only while the waiter could not start even if all such jobs had ended. So once it
//! could have started, no more of them do, and the last one ends within `queue.backfill`. Meanwhile the
//! waiter goes first, so that nobody else gains from its delay.

use crate::model::lease::LeaseId;
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::state::HostState;
use crate::placement::judge::fits;
use crate::placement::{Card, Claimant};
use std::time::Duration;

pub struct Backfill {
    /// The longest time limit, with its grace, that counts as short.
    longest: Duration,
    /// The leases that started in this way.
    running: Vec<Claimant>,
}

impl Backfill {
    pub fn of(state: &HostState) -> Self {
        let mut running = Vec::new();
        for entry in state.snapshot.claimants() {
            if !entry.lease.passed.is_empty() {
                running.push(Claimant::of(&entry.lease));
            }
        }
        // With no monitor, nothing would end a short job.
        let longest = if state.has_monitor {
            state.queue.backfill
        } else {
            Duration::ZERO
        };
        Self { longest, running }
    }

    /// How long a job that passes this waiter now may last, with its grace. It is zero if none may.
    pub fn allowance(&self, waiter: &Request, cards: &[Card], rules: &Rules) -> Duration {
        let would_fit = cards
            .iter()
            .filter(|card| fits(waiter, &card.without(&self.running), rules));
        if would_fit.count() >= waiter.count {
            return Duration::ZERO;
        }
        self.longest
    }
}

/// The waiters that a short job has passed, while that job lasts. They come oldest first.
pub fn passed_waiters(state: &HostState) -> Vec<&LeaseId> {
    let claimants = state.snapshot.claimants();
    let passed: Vec<&LeaseId> = claimants.flat_map(|entry| &entry.lease.passed).collect();
    let waiters = state.snapshot.waiters().map(|entry| &entry.lease.id);
    waiters.filter(|id| passed.contains(id)).collect()
}
