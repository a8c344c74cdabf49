//! Finds out which leases each process that has computed was working for.

use super::usage::{bound_leases_on, owner};
use crate::host::process;
use crate::model::gpu::WorkSample;
use crate::model::lease::LeaseId;
use crate::model::snapshot::{Entry, Snapshot};
use crate::model::state::{HostState, Owner};
use crate::model::watch::Workers;

/// Whose each process is that has worked on a GPU. `earlier` is the last sample's answer.
pub fn workers(state: &HostState, earlier: &Workers) -> Workers {
    let mut workers = Workers::new();
    for gpu in &state.inventory.gpus {
        let candidates = bound_leases_on(gpu, &state.snapshot);
        for WorkSample { pid, .. } in gpu.work.iter().flatten() {
            let leases = match state.owners.get(pid) {
                Some(Owner::Lease(id)) => with_rivals(*pid, id, &candidates, &state.snapshot),
                Some(Owner::Outsider) if !works_for_others(*pid) => Vec::new(),
                _ if earlier.contains_key(pid) => earlier[pid].clone(),
                _ => continue,
            };
            workers.entry(*pid).or_default().extend(leases);
        }
    }
    for leases in workers.values_mut() {
        leases.sort();
        leases.dedup();
    }
    workers
}

/// A forged record can claim any process, and its real lease would then seem idle. So unless this
/// user wrote the record that came first, every other user's leases are tried too.
fn with_rivals(pid: u32, first: &LeaseId, candidates: &[&Entry], all: &Snapshot) -> Vec<LeaseId> {
    let mut leases = vec![first.clone()];
    let mut untried = candidates.to_vec();
    let mut claimant = all.entry(first);
    while let Some(Entry {
        lease, own: false, ..
    }) = claimant
    {
        untried.retain(|entry| entry.lease.uid != lease.uid);
        let Owner::Lease(rival) = owner(pid, &untried) else {
            break;
        };
        claimant = all.entry(&rival);
        leases.push(rival);
    }
    leases
}

/// Under MPS, the driver books all the clients' work to the server.
fn works_for_others(pid: u32) -> bool {
    process::command(pid).is_none_or(|command| command.starts_with("nvidia-cuda-mps"))
}
