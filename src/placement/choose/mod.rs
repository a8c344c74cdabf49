//! Chooses among the cards that can take a request.

#[cfg(test)]
mod tests;

use super::judge::fits;
use super::{Card, topology};
use crate::model::gpu::Link;
use crate::model::request::{Policy, Request};
use crate::model::rules::Rules;
use std::cmp::Ordering;

/// The positions of the chosen cards, in PCI order. `None` if too few fit.
pub fn choose(
    request: &Request,
    cards: &[Card],
    links: &[Link],
    rules: &Rules,
) -> Option<Vec<usize>> {
    let mut fitting: Vec<usize> = (0..cards.len())
        .filter(|at| fits(request, &cards[*at], rules))
        .collect();
    if fitting.len() < request.count {
        return None;
    }
    // A short job passes a waiter only if it must.
    prefer(&mut fitting, request.count, |at| {
        cards[at].waiter_ahead_of(request).is_none()
    });
    // Whoever has GPUs reserved leaves the rest to those who have none.
    prefer(&mut fitting, request.count, |at| {
        cards[at].reserved.is_some()
    });
    let mut policy = request.policy.unwrap_or(rules.policy);
    if request.up_to.is_some() {
        let has_room_to_grow = |at: usize| {
            let range = request.range_on(cards[at].gpu.capacity);
            range.is_none_or(|range| range.ceiling <= cards[at].room(rules))
        };
        prefer(&mut fitting, request.count, has_room_to_grow);
        // Where it could not reach its ceiling, it can at least get furthest.
        if !fitting.iter().all(|at| has_room_to_grow(*at)) {
            policy = Policy::Spread;
        }
    } else if !request.is_whole() {
        // A share goes where it can be enforced, and the driver's limit is the stronger.
        prefer(&mut fitting, request.count, |at| {
            cards[at].gpu.hard_limit_ready
        });
        prefer(&mut fitting, request.count, |at| {
            cards[at].gpu.library_ready
        });
    }
    fitting.sort_by(|a, b| rank(&cards[*a], &cards[*b], policy, rules));
    if !request.is_whole() && rules.keep_whole > 0 {
        spare_idle_cards(&mut fitting, request.count, cards, rules);
    }

    let ranked_indices: Vec<u32> = fitting.iter().map(|at| cards[*at].gpu.index).collect();
    let ranks = topology::closest(&ranked_indices, request.count, links);
    let mut chosen: Vec<usize> = ranks.into_iter().map(|rank| fitting[rank]).collect();
    sort_in_pci_order(&mut chosen, cards);
    Some(chosen)
}

/// Keeps only the better cards, if there are `count` of them.
fn prefer(fitting: &mut Vec<usize>, count: usize, is_better: impl Fn(usize) -> bool) {
    if fitting.iter().filter(|at| is_better(**at)).count() >= count {
        fitting.retain(|at| is_better(*at));
    }
}

/// Drops the worst idle cards from `ranked`, so that `keep_whole` stay idle, but leaves `count` cards.
fn spare_idle_cards(ranked: &mut Vec<usize>, count: usize, cards: &[Card], rules: &Rules) {
    let whole = Request::default();
    let is_idle = |card: &Card| fits(&whole, card, rules);
    let idle_on_host = cards.iter().filter(|card| is_idle(card)).count();
    let shared_that_fit = ranked.iter().filter(|at| !is_idle(&cards[**at])).count();
    let surplus = idle_on_host.saturating_sub(rules.keep_whole);
    let may_open = surplus.max(count.saturating_sub(shared_that_fit));

    let mut idle_seen = 0;
    ranked.retain(|at| {
        if !is_idle(&cards[*at]) {
            return true;
        }
        idle_seen += 1;
        idle_seen <= may_open
    });
}

/// The better card comes first.
fn rank(a: &Card, b: &Card, policy: Policy, rules: &Rules) -> Ordering {
    let by_room = match policy {
        Policy::Spread => b.room(rules).cmp(&a.room(rules)),
        Policy::Pack => a.room(rules).cmp(&b.room(rules)),
    };
    let by_utilization = a
        .gpu
        .utilization
        .unwrap_or(0)
        .cmp(&b.gpu.utilization.unwrap_or(0));
    by_room
        .then(by_utilization)
        .then(a.gpu.index.cmp(&b.gpu.index))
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
