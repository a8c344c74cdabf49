//! Finds out which leases each process on a GPU works for, and how much CPU time it has taken.

use super::usage::{bound_leases_on, owner};
use crate::host::process;
use crate::model::gpu::Gpu;
use crate::model::lease::LeaseId;
use crate::model::pulse::CpuTimes;
use crate::model::snapshot::{Entry, Snapshot};
use crate::model::state::{HostState, Owner};
use crate::model::time::micros;
use crate::model::watch::Workers;
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use std::collections::BTreeSet;

/// Whose each process is that is on a GPU, or has worked on one. `earlier` is the last sample's answer.
pub fn workers(state: &HostState, earlier: &Workers) -> Workers {
    let mut workers = Workers::new();
    let mut shared = BTreeSet::new();
    for gpu in &state.inventory.gpus {
        let candidates = bound_leases_on(gpu, &state.snapshot);
        for pid in pids_on(gpu) {
            let leases = match state.owners.get(&pid) {
                Some(Owner::Lease(id)) => with_rivals(pid, id, &candidates, &state.snapshot),
                Some(Owner::Outsider) => Vec::new(),
                _ if earlier.contains_key(&pid) => earlier[&pid].clone(),
                _ => continue,
            };
            let has_neighbours = candidates
                .iter()
                .any(|entry| !leases.contains(&entry.lease.id));
            if has_neighbours && is_mps_server(pid) {
                shared.insert(pid);
            }
            workers.entry(pid).or_default().extend(leases);
        }
    }
    workers.retain(|pid, _| !shared.contains(pid));
    for leases in workers.values_mut() {
        leases.sort();
        leases.dedup();
    }
    workers
}

fn pids_on(gpu: &Gpu) -> BTreeSet<u32> {
    let listed = gpu.processes.iter().flatten().map(|process| process.pid);
    let sampled = gpu.work.iter().flatten().map(|sample| sample.pid);
    listed.chain(sampled).collect()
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

/// The driver books all the clients' work to their MPS server, whichever lease that runs in.
fn is_mps_server(pid: u32) -> bool {
    process::command(pid).is_some_and(|command| command.starts_with("nvidia-cuda-mps"))
}

/// A process that has ended is left out.
pub fn cpu_times(workers: &Workers) -> CpuTimes {
    let times = workers.keys().map(|pid| Some((*pid, cpu_micros(*pid)?)));
    times.flatten().collect()
}

/// `/proc` counts in ticks of 10 ms, which is longer than a small cell of a notebook takes.
fn cpu_micros(pid: u32) -> Option<u64> {
    let clock = clock_getcpuclockid(Pid::from_raw(pid.try_into().ok()?)).ok()?;
    Some(micros(clock_gettime(clock).ok()?.into()))
}
