//! Chooses among the cards that can take a request.

mod auto;
mod reason;
#[cfg(test)]
mod tests;

pub use reason::Reason;

use super::judge::fits;
use super::{Card, topology};
use crate::model::gpu::Link;
use crate::model::request::{Policy, Request};
use crate::model::rules::Rules;
use auto::Pool;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// The positions of the chosen cards, in PCI order. `None` if too few fit.
pub fn choose(
    request: &Request,
    cards: &[Card],
    links: &[Link],
    rules: &Rules,
) -> Option<Vec<usize>> {
    let mut chosen = Shortlist::narrowed(request, cards, links, rules)?.left;
    sort_in_pci_order(&mut chosen, cards);
    Some(chosen)
}

/// What made `choose` pass over the other cards that fit, the weightiest first.
pub fn reasons(
    request: &Request,
    cards: &[Card],
    links: &[Link],
    rules: &Rules,
) -> BTreeSet<Reason> {
    match Shortlist::narrowed(request, cards, links, rules) {
        Some(shortlist) if shortlist.reasons.is_empty() => [Reason::NoOtherFits].into(),
        Some(shortlist) => shortlist.reasons,
        None => BTreeSet::new(),
    }
}

/// The cards that are still in the running, and why others are not.
struct Shortlist<'a> {
    request: &'a Request,
    cards: &'a [Card],
    rules: &'a Rules,
    left: Vec<usize>,
    reasons: BTreeSet<Reason>,
}

impl<'a> Shortlist<'a> {
    /// Leaves exactly as many cards as the request needs.
    fn narrowed(
        request: &'a Request,
        cards: &'a [Card],
        links: &[Link],
        rules: &'a Rules,
    ) -> Option<Self> {
        let mut left = Vec::from_iter(0..cards.len());
        left.retain(|at| fits(request, &cards[*at], rules));
        if left.len() < request.count {
            return None;
        }
        let mut list = Self {
            request,
            cards,
            rules,
            left,
            reasons: BTreeSet::new(),
        };
        list.apply_preferences();
        list.apply_policy();
        list.take_every_reserved();
        list.keep_closest(links);
        Some(list)
    }

    fn apply_preferences(&mut self) {
        let Self { request, rules, .. } = *self;
        // A short job passes a waiter only if it must.
        self.prefer(Reason::PassesNoWaiter, |card| {
            card.waiter_ahead_of(request).is_none()
        });
        // Whoever has GPUs reserved leaves the rest to those who have none.
        self.prefer(Reason::Reserved, |card| card.reserved.is_some());
        self.prefer(Reason::NotReservedSoon, |card| {
            !card.would_run_into_reservation(request)
        });
        if request.up_to.is_some() {
            self.prefer(Reason::RoomToGrow, |card| {
                has_room_to_grow(request, card, rules)
            });
        } else if !request.is_whole() {
            // A share goes where it can be enforced, and the driver's limit is the stronger.
            self.prefer(Reason::HardLimit, |card| card.gpu.hard_limit_ready);
            self.prefer(Reason::Library, |card| card.gpu.library_ready);
        }
    }

    /// Keeps only the better cards, if there are enough of them.
    fn prefer(&mut self, reason: Reason, is_better: impl Fn(&Card) -> bool) {
        let better = self.each().filter(|card| is_better(card)).count();
        if (self.request.count..self.left.len()).contains(&better) {
            self.left.retain(|at| is_better(&self.cards[*at]));
            self.reasons.insert(reason);
        }
    }

    /// Puts the best cards first, and drops the idle ones that must stay whole.
    fn apply_policy(&mut self) {
        let Self { request, rules, .. } = *self;
        // A share that cannot reach its ceiling can at least get furthest.
        let is_cramped = !self
            .each()
            .all(|card| has_room_to_grow(request, card, rules));
        match request.policy.unwrap_or(rules.policy) {
            Policy::Auto if is_cramped => {
                self.rank_by(Reason::GrowsFurthest, |card| {
                    auto::rank_for_growth(card, rules)
                });
            }
            Policy::Auto if !request.is_whole() => self.rank_automatically(),
            Policy::Pack if !is_cramped => self.rank_by(Reason::Tightest, |card| card.room(rules)),
            _ => self.rank_by(Reason::MostRoom, |card| Reverse(card.room(rules))),
        }
    }

    fn rank_by<K: Ord>(&mut self, reason: Reason, key: impl Fn(&Card) -> K) {
        self.sort(&key);
        self.keep_whole();
        self.compare_with_the_rest(|best, other| (key(best) < key(other)).then_some(reason));
    }

    fn rank_automatically(&mut self) {
        let pool = Pool::of(self.request, self.cards, self.rules);
        self.sort(|card| pool.rank(card));
        self.keep_whole();
        let last_needed = pool.rank(&self.cards[self.left[self.request.count - 1]]);
        self.prefer(Reason::Largest, |card| {
            pool.rank(card).is_as_large_as(last_needed)
        });
        let shared = self.each().filter(|card| !card.is_idle(self.rules));
        self.open_at_most(pool.idle_to_spare(shared));
        self.compare_with_the_rest(|best, other| pool.rank(best).reason(pool.rank(other)));
    }

    /// Notes why the best card comes before each of those that are not needed.
    fn compare_with_the_rest(&mut self, why: impl Fn(&Card, &Card) -> Option<Reason>) {
        let cards = self.cards;
        for other in self.left.iter().skip(self.request.count) {
            let reason = why(&cards[self.left[0]], &cards[*other]);
            self.reasons.insert(reason.unwrap_or(Reason::FirstOfEquals));
        }
    }

    fn sort<K: Ord>(&mut self, key: impl Fn(&Card) -> K) {
        self.left.sort_by_cached_key(|at| {
            let card = &self.cards[*at];
            (key(card), card.gpu.utilization.unwrap_or(0), card.gpu.index)
        });
    }

    fn keep_whole(&mut self) {
        if self.request.is_whole() || self.rules.keep_whole == 0 {
            return;
        }
        let whole = Request::default();
        let cards = self.cards.iter();
        let on_offer = cards.filter(|card| fits(&whole, card, self.rules)).count();
        self.open_at_most(on_offer.saturating_sub(self.rules.keep_whole));
    }

    /// Drops all but the best `most` of the idle cards, unless the request needs more of them.
    fn open_at_most(&mut self, most: usize) {
        let shared = self.each().filter(|card| !card.is_idle(self.rules)).count();
        let may_open = most.max(self.request.count.saturating_sub(shared));
        // The request may be all on idle cards, and their links should decide which.
        if may_open >= self.request.count {
            return;
        }
        let best = self.left[..self.request.count].to_vec();
        let mut idle_seen = 0;
        self.left.retain(|at| {
            if !self.cards[*at].is_idle(self.rules) {
                return true;
            }
            idle_seen += 1;
            idle_seen <= may_open
        });
        let has_left_no_choice = idle_seen > may_open && self.left.len() == self.request.count;
        if has_left_no_choice || !self.left.starts_with(&best) {
            self.reasons.insert(Reason::KeepsWhole);
        }
    }

    /// A request for more GPUs than are reserved for it takes all of those, because they cost no quota.
    fn take_every_reserved(&mut self) {
        let reserved = self.each().filter(|card| card.reserved.is_some()).count();
        let count = self.request.count;
        if (1..count).contains(&reserved) && self.left.len() > count {
            self.left
                .sort_by_key(|at| self.cards[*at].reserved.is_none());
            self.left.truncate(count);
            self.reasons.insert(Reason::Reserved);
        }
    }

    fn keep_closest(&mut self, links: &[Link]) {
        let count = self.request.count;
        let indices = Vec::from_iter(self.each().map(|card| card.gpu.index));
        let ranks = topology::closest(&indices, count, links);
        if ranks.iter().any(|rank| *rank >= count) {
            self.reasons.retain(|reason| *reason <= Reason::KeepsWhole);
            self.reasons.insert(Reason::BestConnected);
        }
        self.left = ranks.into_iter().map(|rank| self.left[rank]).collect();
    }

    fn each(&self) -> impl Iterator<Item = &'a Card> {
        self.left.iter().map(|at| &self.cards[*at])
    }
}

fn has_room_to_grow(request: &Request, card: &Card, rules: &Rules) -> bool {
    let range = request.range_on(card.gpu.capacity);
    range.is_none_or(|range| range.ceiling <= card.room(rules))
}

fn sort_in_pci_order(chosen: &mut [usize], cards: &[Card]) {
    // NVML's indices follow PCI order too, so they stand in when an address is unknown.
    chosen.sort_by_key(|at| cards[*at].gpu.index);
    if chosen.iter().all(|at| cards[*at].gpu.pci.is_some()) {
        chosen.sort_by_key(|at| &cards[*at].gpu.pci);
    }
}

/// Whether the request would fit if `change` were made to every card.
pub fn fits_if(
    request: &Request,
    cards: &[Card],
    rules: &Rules,
    change: fn(&Card) -> Card,
) -> bool {
    let fitting = cards
        .iter()
        .filter(|card| fits(request, &change(card), rules));
    fitting.count() >= request.count
}
