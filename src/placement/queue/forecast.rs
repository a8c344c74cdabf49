//! The latest time at which each waiter will start, where time limits make that known.
//!
//! The waiters are taken strictly in their present order, and all work is taken to use its whole time. So
//! the answer holds unless a later job goes ahead, or a limit is extended.

use super::order::{self, Waiter};
use crate::model::lease::{Lease, LeaseId};
use crate::model::state::HostState;
use crate::placement::card::with_siblings;
use crate::placement::choose::choose;
use crate::placement::quota::{allows, worth};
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
        worth: state.worth_of(lease),
        leaves: longest_stay(lease),
    });
    let outsiders = state.outsiders.iter().map(|outsider| Tenant {
        claimant: Claimant::Unnamed,
        uid: outsider.lease.uid,
        worth: state.worth_of(&outsider.lease),
        leaves: None,
    });
    let mut future = Future {
        state,
        cards,
        tenants: tenants.chain(outsiders).collect(),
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
        allows(quota, held, wanted).then_some(chosen)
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
            card.let_pass(time.saturating_sub(self.time));
        }
        self.time = time;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{bound, host, waiting};

    const HOUR: Duration = Duration::from_secs(3600);

    /// Each of two GPUs has half of it held, one for another hour and one for three. It returns the hours
    /// within which the waiters will start.
    fn hours(requests: &[&str], quota: Option<f64>) -> Vec<Option<u64>> {
        let mut state = host(&[8000, 8000]);
        for (gpu, hours) in [(0, 1), (1, 3)] {
            let mut entry = bound(100 + u64::from(gpu), gpu, 4000);
            entry.lease.time_ms = Some(hours * 3_600_000);
            state.snapshot.living.push(entry);
        }
        let numbers = (200..).take(requests.len());
        for (number, request) in numbers.clone().zip(requests) {
            let mut entry = waiting(number, request);
            entry.lease.quota = quota;
            state.snapshot.living.push(entry);
        }
        let starts = latest_starts(&state, Lease::time_limit);
        let start =
            |number| Some(starts.get(&LeaseId::from_number(number))?[0].as_secs() / HOUR.as_secs());
        numbers.map(start).collect()
    }

    #[test]
    fn each_waiter_starts_once_the_limits_of_all_in_its_way_have_run_out() {
        assert_eq!(hours(&["fraction=0.5"], None), [Some(0)]);
        assert_eq!(hours(&["count=1", "count=1"], None), [Some(1), Some(3)]);
        assert_eq!(
            hours(&["count=1 time=1h", "count=1"], None),
            [Some(1), Some(2)]
        );
        assert_eq!(
            hours(&["count=2 time=1h", "fraction=0.5"], None),
            [Some(3), Some(4)]
        );
        assert_eq!(
            hours(&["count=1", "count=2", "fraction=0.1"], None),
            [Some(1), None, None]
        );
        assert_eq!(hours(&["count=1"], Some(1.0)), [Some(3)]);
    }
}
