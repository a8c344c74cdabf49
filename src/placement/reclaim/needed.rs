//! The fewest idle leases whose end would let waiters start.
//!
//! The queue itself has the last word: it is run on the host as it would be without those leases. So
//! whatever would still keep a waiter from starting, such as its quota, also keeps them from being stopped.

use crate::model::gpu::GpuProcess;
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::placement::attribution::has_gone;
use crate::placement::judge::fits;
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

/// The answer is never an empty list.
fn for_one_more_waiter(state: &HostState, idle: &[Claimant]) -> Option<Vec<Claimant>> {
    let ready = ready_waiters(state);
    let lets_another_start = |to_stop: &[Claimant]| {
        let then = ready_waiters(&after_end_of(to_stop, state));
        then.len() > ready.len() && ready.iter().all(|waiter| then.contains(waiter))
    };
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

fn ready_waiters(state: &HostState) -> Vec<Claimant> {
    let mut ready = turns(state);
    ready.retain(|turn| turn.outlook == Outlook::Ready);
    ready.iter().map(|turn| Claimant::of(turn.lease)).collect()
}

/// The host once these leases have ended, and all that has ended has given its room back.
fn after_end_of(leases: &[Claimant], state: &HostState) -> HostState {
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

/// Spares every lease that it can, the last first. `None` if stopping them all would not be enough.
fn fewest(
    mut to_stop: Vec<Claimant>,
    is_enough: impl Fn(&[Claimant]) -> bool,
) -> Option<Vec<Claimant>> {
    if !is_enough(&to_stop) {
        return None;
    }
    for at in (0..to_stop.len()).rev() {
        let spared = to_stop.remove(at);
        if !is_enough(&to_stop) {
            to_stop.insert(at, spared);
        }
    }
    Some(to_stop)
}
