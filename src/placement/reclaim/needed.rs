//! The fewest idle leases whose end would let waiters start.
//!
//! Leases are named by their positions among the snapshot's living records.

use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::state::HostState;
use crate::placement::card::with_siblings;
use crate::placement::judge::fits;
use crate::placement::{Card, Occupancy, Outlook, turns};

/// `idle` are the leases that may be stopped, the best to stop first.
pub fn by_waiters(state: &HostState, idle: &[usize]) -> Vec<usize> {
    if idle.is_empty() {
        return Vec::new();
    }
    let rules = &state.rules;
    let mut cards = Occupancy::before_queue(state, None).cards;
    let mut needed = Vec::new();
    for turn in turns(state) {
        if !matches!(
            turn.outlook,
            Outlook::Ready | Outlook::Draining | Outlook::Behind
        ) {
            continue;
        }
        let request = Request::of_waiter(turn.lease);
        let Some(openings) = best_openings(&request, &cards, idle, rules) else {
            keep_cards_for(&request, &mut cards, rules);
            continue;
        };
        for Opening { to_stop, .. } in &openings {
            // A lease that is stopped for one GPU leaves all of its others too.
            cards = cards.iter().map(|card| card.without(to_stop)).collect();
            needed.extend(to_stop);
        }
        for opening in &openings {
            for at in with_siblings(&cards, opening.card) {
                cards[at].claim(&request, None);
            }
        }
    }
    needed
}

/// A card that would take a request once some leases had ended.
struct Opening {
    card: usize,
    to_stop: Vec<usize>,
}

/// One for each GPU that the request needs. `None` if stopping every idle lease would not be enough.
fn best_openings(
    request: &Request,
    cards: &[Card],
    idle: &[usize],
    rules: &Rules,
) -> Option<Vec<Opening>> {
    let mut openings = Vec::new();
    for (at, card) in cards.iter().enumerate() {
        if let Some(to_stop) = fewest_to_stop(request, card, idle, rules) {
            openings.push(Opening { card: at, to_stop });
        }
    }
    if openings.len() < request.count {
        return None;
    }
    let rank = |lease: &usize| idle.iter().position(|idle| idle == lease);
    openings
        .sort_by_cached_key(|Opening { to_stop, .. }| (to_stop.len(), to_stop.last().map(rank)));
    openings.truncate(request.count);
    Some(openings)
}

fn fewest_to_stop(
    request: &Request,
    card: &Card,
    idle: &[usize],
    rules: &Rules,
) -> Option<Vec<usize>> {
    if card.awaited_by.is_some() {
        return None;
    }
    let fits_without = |leases: &[usize]| fits(request, &card.without(leases), rules);
    let mut to_stop = idle.to_vec();
    to_stop.retain(|lease| card.claims.iter().any(|claim| claim.lease == Some(*lease)));
    if !fits_without(&to_stop) {
        return None;
    }
    for at in (0..to_stop.len()).rev() {
        let spared = to_stop.remove(at);
        if !fits_without(&to_stop) {
            to_stop.insert(at, spared);
        }
    }
    Some(to_stop)
}

/// Room on these cards would be kept for this waiter, and so is of no use to those behind it.
fn keep_cards_for(request: &Request, cards: &mut [Card], rules: &Rules) {
    for card in cards.iter_mut().filter(|card| card.awaited_by.is_none()) {
        if fits(request, &card.drained(), rules) {
            card.awaited_by = Some(0);
        }
    }
}
