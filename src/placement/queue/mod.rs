//! What the waiters leave for whoever comes after them.
//!
//! A waiter that fits now is about to start, so its share counts as promised. While a waiter does
//! not fit, later requests cannot take the GPUs that it is waiting for. For example, a job that waits
//! for two A100s keeps newcomers off every A100, so that they empty, but not off a T4.

mod backfill;
mod forecast;
mod hold;
mod order;
#[cfg(test)]
mod tests;

use super::card::with_siblings;
use super::choose::choose;
use super::quota::{allows, is_within, worth};
use super::{Card, Claimant, Occupancy, Standing, resting};
use crate::model::lease::Lease;
use crate::model::request::Request;
use crate::model::rules::Order;
use crate::model::state::HostState;
use backfill::Backfill;
pub use forecast::latest_starts;
pub use hold::Hold;
use order::Waiter;

/// One place in the queue.
#[derive(Clone, Copy, Debug)]
pub struct Turn<'a> {
    pub lease: &'a Lease,
    pub outlook: Outlook,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// The waiter has room, and should start.
    Ready,
    /// GPUs are being kept for it.
    Draining,
    /// The waiter needs GPUs that are being kept for others.
    Behind,
    OverQuota,
    /// The waiter would not fit even with every lease ended, as when its GPUs are cordoned.
    Unservable,
    /// The waiter is suspended or frozen, and is passed over.
    Absent,
}

/// The whole queue, first in line first. A record of several jobs has the turn of its first.
pub fn turns(state: &HostState) -> Vec<Turn<'_>> {
    let mut occupancy = Occupancy::before_queue(state, None);
    let mut round = Round::start(state, &mut occupancy);
    let mut turns = Vec::new();
    for waiter in order::waiters(state, &round.drained, None) {
        let outlook = round.serve(&waiter);
        if !waiter.is_copy {
            turns.push(Turn {
                lease: waiter.lease,
                outlook,
            });
        }
    }
    turns
}

/// If `starting` is first in its user's line, the waiter that then will be. A job that merely slips past
/// an earlier one of the same user's, onto other GPUs, does not use up that user's turn.
pub fn successor<'a>(state: &'a HostState, starting: &Lease) -> Option<&'a Lease> {
    let mut own = turns(state);
    own.retain(|turn| turn.lease.uid == starting.uid);
    let first = own
        .iter()
        .position(|turn| !matches!(turn.outlook, Outlook::Absent | Outlook::Unservable))?;
    if own[first].lease.id != starting.id {
        return None;
    }
    Some(own.get(first + 1)?.lease)
}

/// Whether a job that has waited `since` then, in microseconds after boot, would take more than it did from
/// another user who has joined behind it.
pub fn would_jump(state: &HostState, uid: u32, since: u64, old: &Request, new: &Request) -> bool {
    let mut capacities = state.inventory.gpus.iter().map(|gpu| gpu.capacity);
    let is_larger = capacities.any(|capacity| new.share.on(capacity) > old.share.on(capacity));
    let mut waiters = state.snapshot.waiters();
    is_larger && waiters.any(|other| other.lease.uid != uid && other.lease.since >= since)
}

impl Occupancy {
    /// What is left for an applicant once the waiters ahead of it have had their turn.
    pub fn after_queue(state: &HostState, standing: &Standing) -> Self {
        let mut occupancy = Self::before_queue(state, standing.replaced());
        if let Standing::Direct { uid } = standing {
            occupancy.applicant = Some(*uid);
        }
        serve_those_ahead(state, standing, &mut occupancy);
        occupancy
    }
}

fn serve_those_ahead(state: &HostState, standing: &Standing, occupancy: &mut Occupancy) {
    let newcomer = match standing {
        Standing::First | Standing::HandedOver(_) | Standing::Restarting(_) => {
            // It has been let in already, and nothing would try it again.
            for card in &mut occupancy.cards {
                card.maintenance = None;
            }
            return;
        }
        Standing::Placed => {
            for card in &mut occupancy.cards {
                *card = card.vacant();
            }
            return;
        }
        Standing::Direct { uid } | Standing::Joining { uid } => Some(*uid),
        Standing::Last | Standing::Queued(_) => None,
    };
    let mut round = Round::start(state, occupancy);
    let mut ahead = order::waiters(state, &round.drained, newcomer);
    if let Standing::Queued(own) = standing
        && let Some(at) = ahead.iter().position(|waiter| waiter.lease.id == own.id)
    {
        ahead.truncate(at);
    }
    for waiter in &ahead {
        round.serve(waiter);
    }

    if standing.is_waiter() {
        return;
    }
    occupancy.forget_queued_worth();
    resting::remove(state, occupancy);
    // A stream of containers could otherwise pass the same room along for ever.
    if let Standing::Direct { uid } = standing
        && !ahead.iter().any(|waiter| waiter.has_priority)
    {
        resting::open_to_owner(state, *uid, occupancy);
    }
}

/// One pass along the queue.
struct Round<'a> {
    occupancy: &'a mut Occupancy,
    drained: Vec<Card>,
    order: Order,
    backfill: Backfill,
}

impl<'a> Round<'a> {
    fn start(state: &HostState, occupancy: &'a mut Occupancy) -> Self {
        let drained = occupancy.cards.iter().map(Card::drained).collect();
        resting::add(state, occupancy);
        Self {
            occupancy,
            drained,
            order: state.queue.order,
            backfill: Backfill::of(state),
        }
    }

    fn serve(&mut self, waiter: &Waiter) -> Outlook {
        let Lease { uid, quota, .. } = *waiter.lease;
        if !waiter.is_present {
            return Outlook::Absent;
        }
        let wanted = match waiter.wanted {
            Some(wanted) => wanted,
            None if self.occupancy.has_every_gpu() => return Outlook::Unservable,
            // It might fit on the GPUs that were not read.
            None => 0.0,
        };
        if !is_within(quota, wanted) {
            return Outlook::OverQuota;
        }
        let outlook = if allows(quota, self.occupancy.worth_of(uid), wanted) {
            self.find_room(waiter)
        } else {
            Outlook::OverQuota
        };
        // The user's later jobs must not use up the quota that this one needs.
        if outlook != Outlook::Ready && self.order == Order::Fair {
            self.occupancy.add_queued_worth(uid, wanted);
        }
        outlook
    }

    fn find_room(&mut self, waiter: &Waiter) -> Outlook {
        let held = self.occupancy.worth_of(waiter.lease.uid);
        let Occupancy {
            cards,
            links,
            rules,
            ..
        } = &mut *self.occupancy;
        let Some(chosen) = choose(&waiter.request, cards, links, rules) else {
            return self.keep_cards_for(waiter, &waiter.request);
        };
        // A size is worth more on a small GPU than on the one that `wanted` was reckoned for.
        let promised = worth(&waiter.request, &chosen, cards);
        if !allows(waiter.lease.quota, held, promised) {
            // Its user's reserved GPUs cost no quota, so it waits for those if they are enough.
            let reserved = cards
                .iter()
                .filter(|card| card.is_reserved_for(&waiter.request));
            let reserved = Vec::from_iter(reserved.map(|card| card.gpu.uuid.clone()));
            if reserved.len() < waiter.request.count {
                return Outlook::OverQuota;
            }
            return self.keep_cards_for(waiter, &waiter.request.pinned(&reserved));
        }
        for first in &chosen {
            for at in with_siblings(cards, *first) {
                cards[at].claim(&waiter.request, Claimant::of(waiter.lease));
            }
        }
        self.occupancy.add_worth(waiter.lease.uid, promised);
        Outlook::Ready
    }

    fn keep_cards_for(&mut self, waiter: &Waiter, request: &Request) -> Outlook {
        let Occupancy { cards, rules, .. } = &mut *self.occupancy;
        let hold = Hold {
            request,
            waiter: Claimant::of(waiter.lease),
            backfill: self.backfill.allowance(request, cards, rules),
        };
        hold.keep_cards(cards, &self.drained, rules)
    }
}
