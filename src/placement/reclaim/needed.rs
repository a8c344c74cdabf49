//! The fewest idle leases whose shrinking or end would let waiters start.
//!
//! The queue itself has the last word: it is run on the host as it would be without those leases. So
//! whatever would still keep a waiter from starting, such as its quota, also keeps them from being stopped.

use crate::model::gpu::GpuProcess;
use crate::model::lease::Lease;
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::placement::attribution::has_gone;
use crate::placement::judge::fits;
use crate::placement::resize::{
    self,
    offers::{self, Offer, fewest},
};
use crate::placement::{Card, Claimant, Occupancy, Outlook, Standing, turns};

/// `idle` are the leases that may be stopped, the best to stop first.
pub fn by_waiters(state: &HostState, idle: &[Claimant]) -> Vec<Claimant> {
    let mut needed = Vec::new();
    while needed.len() < idle.len()
        && let Some(more) = for_one_more_waiter(&after_end_of(&needed, state), idle)
    {
        needed.extend(more);
    }
    needed
}

/// The fewest of these idle leases that would let waiters start by shrinking.
pub fn to_shrink(state: &HostState, idle: &[&Lease]) -> Vec<Offer> {
    let mut open = offers::of(state, idle, |gpu, used| {
        resize::while_idle(gpu, used.unwrap_or(gpu.share), true, &state.rules)
    });
    let mut taken = Vec::new();
    loop {
        let before = offers::after(state, &taken);
        let more = offers::needed(&before, open.clone(), |after| {
            offers::lets_another_start(&before, after)
        });
        if more.is_empty() {
            return taken;
        }
        open.retain(|offer| !more.contains(offer));
        taken.extend(more);
    }
}

/// The answer is never an empty list.
fn for_one_more_waiter(state: &HostState, idle: &[Claimant]) -> Option<Vec<Claimant>> {
    let lets_another_start =
        |to_stop: &[Claimant]| offers::lets_another_start(state, &after_end_of(to_stop, state));
    // Room is of use only to a waiter that the GPU is kept for.
    for turn in turns(state) {
        if turn.outlook != Outlook::Draining {
            continue;
        }
        let cards = Occupancy::after_queue(state, &Standing::Queued(turn.lease.clone())).cards;
        let request = Request::of_waiter(turn.lease);
        let to_stop = best_to_stop(&request, &cards, idle, &state.rules);
        if !to_stop.is_empty()
            && let Some(fewest) = fewest(to_stop, lets_another_start)
            && !fewest.is_empty()
        {
            return Some(fewest);
        }
    }
    None
}

/// The host once these leases have ended, and all that has ended has given its room back.
pub fn after_end_of(leases: &[Claimant], state: &HostState) -> HostState {
    let mut after = state.clone();
    after.snapshot.resting.clear();
    after.snapshot.ended.clear();
    let living = &mut after.snapshot.living;
    living.retain(|entry| !leases.contains(&Claimant::of(&entry.lease)));

    let mut gpus = std::mem::take(&mut after.inventory.gpus);
    for gpu in &mut gpus {
        let Some(processes) = &mut gpu.processes else {
            continue;
        };
        let gone = Vec::from_iter(processes.extract_if(.., |process| has_gone(process, &after)));
        gpu.used -= listed_memory(&gone);
        // Managed memory is listed under no process, so it may stay as long as any that computes does.
        if !gone.is_empty() && !processes.iter().any(|process| process.computes) {
            gpu.used = listed_memory(processes);
        }
    }
    after.inventory.gpus = gpus;
    after
}

fn listed_memory(processes: &[GpuProcess]) -> Bytes {
    processes.iter().filter_map(|process| process.used).sum()
}

/// The leases that are in the request's way, on the cards where the fewest are.
fn best_to_stop(
    request: &Request,
    cards: &[Card],
    idle: &[Claimant],
    rules: &Rules,
) -> Vec<Claimant> {
    let mut openings = Vec::new();
    for card in cards {
        let mut here = idle.to_vec();
        here.retain(|lease| card.claims.iter().any(|claim| claim.claimant == *lease));
        openings.extend(fewest(here, |leases| {
            fits(request, &card.without(leases), rules)
        }));
    }
    let rank = |lease: &Claimant| idle.iter().position(|idle| idle == lease);
    openings.sort_by_cached_key(|to_stop| (to_stop.len(), to_stop.last().map(rank)));
    openings.truncate(request.count);
    openings.concat()
}
