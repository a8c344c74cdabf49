//! The latest time at which each waiter will start, where time limits make that known.
//!
//! The waiters are taken strictly in their present order, and all work is taken to use its whole time. So
//! the answer holds unless a later job goes ahead, or a limit is extended.

use super::order::{self, Waiter};
use crate::model::lease::{Lease, LeaseId};
use crate::model::state::HostState;
use crate::placement::card::with_siblings;
use crate::placement::choose::choose;
use crate::placement::quota::{is_within, worth};
use crate::placement::{Card, Claimant, Occupancy};
use std::collections::BTreeMap;
use std::time::Duration;

/// Work that holds room, now or once it has started.
struct Tenant {
    claimant: Claimant,
    uid: u32,
    worth: f64,
    /// From now. `None` if nothing limits it.
    leaves: Option<Duration>,
}

struct Future<'a> {
    state: &'a HostState,
    cards: Vec<Card>,
    tenants: Vec<Tenant>,
    /// From now.
    time: Duration,
    started: u64,
}

/// For each waiter's record, how soon the first of the jobs that it stands for will start. `longest_stay`
/// says how much longer a lease can last, or a waiter once it has started.
pub fn latest_starts(
    state: &HostState,
    longest_stay: impl Fn(&Lease) -> Option<Duration>,
) -> BTreeMap<LeaseId, Vec<Duration>> {
    let cards = Occupancy::before_queue(state, None).cards;
    let drained = Vec::from_iter(cards.iter().map(Card::drained));
    let mut leases = Vec::from_iter(state.snapshot.living.iter().map(|entry| &entry.lease));
    leases.retain(|lease| !lease.gpus.is_empty());
    let tenants = leases.into_iter().map(|lease| Tenant {
        claimant: Claimant::of(lease),
        uid: lease.uid,
        worth: lease.worth(),
        leaves: longest_stay(lease),
    });
    let mut future = Future {
        state,
        cards,
        tenants: tenants.collect(),
        time: Duration::ZERO,
        started: 0,
    };

    let mut starts: BTreeMap<LeaseId, Vec<Duration>> = BTreeMap::new();
    for waiter in order::waiters(state, &drained, None) {
        if !waiter.could_start() {
            continue;
        }
        let Some(start) = future.admit(&waiter, longest_stay(waiter.lease)) else {
            break;
        };
        let of_record = starts.entry(waiter.lease.id.clone()).or_default();
        of_record.push(start);
        // The order leaves out the rest of a long sweep, which later waiters may have to wait for.
        if of_record.len() == order::MOST_TURNS {
            break;
        }
    }
    starts
}

impl Future<'_> {
    /// Lets time pass until the waiter fits, and starts it. `None` if work with no limit is in its way.
    fn admit(&mut self, waiter: &Waiter, stay: Option<Duration>) -> Option<Duration> {
        let chosen = loop {
            match self.room_for(waiter) {
                Some(chosen) => break chosen,
                None => self.end_next()?,
            }
        };
        self.started += 1;
        let claimant = Claimant::Lease(LeaseId::from_number(self.started));
        for first in &chosen {
            for at in with_siblings(&self.cards, *first) {
                self.cards[at].claim(&waiter.request, claimant.clone());
            }
        }
        self.tenants.push(Tenant {
            claimant,
            uid: waiter.lease.uid,
            worth: worth(&waiter.request, &chosen, &self.cards),
            leaves: stay.map(|stay| self.time.saturating_add(stay)),
        });
        Some(self.time)
    }

    fn room_for(&self, waiter: &Waiter) -> Option<Vec<usize>> {
        let Lease { uid, quota, .. } = *waiter.lease;
        let chosen = choose(&waiter.request, &self.cards, &[], &self.state.rules)?;
        let own = self.tenants.iter().filter(|tenant| tenant.uid == uid);
        let held: f64 = own.map(|tenant| tenant.worth).sum();
        let wanted = worth(&waiter.request, &chosen, &self.cards);
        is_within(quota, held + wanted).then_some(chosen)
    }

    fn end_next(&mut self) -> Option<()> {
        let time = self
            .tenants
            .iter()
            .filter_map(|tenant| tenant.leaves)
            .min()?;
        let leaving = self
            .tenants
            .extract_if(.., |tenant| tenant.leaves == Some(time));
        let gone = Vec::from_iter(leaving.map(|tenant| tenant.claimant));
        for card in &mut self.cards {
            *card = card.without(&gone);
        }
        self.time = time;
        Some(())
    }
}
