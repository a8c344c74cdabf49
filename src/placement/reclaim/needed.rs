//! The fewest idle leases whose end would let waiters start.

use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::state::HostState;
use crate::placement::card::with_siblings;
use crate::placement::judge::fits;
use crate::placement::queue::Hold;
use crate::placement::{Card, Claimant, Occupancy, Outlook, turns};
use std::time::Duration;

/// `idle` are the leases that may be stopped, the best to stop first.
pub fn by_waiters(state: &HostState, idle: &[Claimant]) -> Vec<Claimant> {
    if idle.is_empty() {
        return Vec::new();
    }
    let rules = &state.rules;
    let mut cards = Occupancy::before_queue(state, None).cards;
    let drained: Vec<Card> = cards.iter().map(Card::drained).collect();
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
            // Room on the cards that are kept for this waiter is of no use to those behind it.
            let hold = Hold {
                request: &request,
                waiter: Claimant::of(turn.lease),
                backfill: Duration::ZERO,
            };
            hold.keep_cards(&mut cards, &drained, rules);
            continue;
        };
        for Opening { to_stop, .. } in &openings {
            // A lease that is stopped for one GPU leaves all of its others too.
            cards = cards.iter().map(|card| card.without(to_stop)).collect();
            needed.extend_from_slice(to_stop);
        }
        for opening in &openings {
            for at in with_siblings(&cards, opening.card) {
                cards[at].claim(&request, Claimant::of(turn.lease));
            }
        }
    }
    needed
}

/// A card that would take a request once some leases had ended.
struct Opening {
    card: usize,
    to_stop: Vec<Claimant>,
}

/// One for each GPU that the request needs. `None` if stopping every idle lease would not be enough.
fn best_openings(
    request: &Request,
    cards: &[Card],
    idle: &[Claimant],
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
    let rank = |lease: &Claimant| idle.iter().position(|idle| idle == lease);
    openings
        .sort_by_cached_key(|Opening { to_stop, .. }| (to_stop.len(), to_stop.last().map(rank)));
    openings.truncate(request.count);
    Some(openings)
}

fn fewest_to_stop(
    request: &Request,
    card: &Card,
    idle: &[Claimant],
    rules: &Rules,
) -> Option<Vec<Claimant>> {
    if card.awaited_by.is_some() {
        return None;
    }
    let fits_without = |leases: &[Claimant]| fits(request, &card.without(leases), rules);
    let mut to_stop = idle.to_vec();
    to_stop.retain(|lease| card.claims.iter().any(|claim| claim.claimant == *lease));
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
