//! Finds out from `/proc` whose each process on a GPU is.

use crate::host::job_processes;
use crate::host::process::{self, RunState, Sighting, Stat};
use crate::host::users::Identity;
use crate::ledger::{self, liveness};
use crate::model::gpu::Gpu;
use crate::model::lease::{Lease, State};
use crate::model::snapshot::{Entry, Liveness, Snapshot};
use crate::model::state::Owner;
use crate::workload::MOUNT_POINTS;
use std::collections::BTreeMap;
use std::path::Path;
use std::path::PathBuf;

const MAX_ANCESTORS: usize = 64;

/// By PID.
pub fn owners(gpus: &[Gpu], snapshot: &Snapshot) -> BTreeMap<u32, Owner> {
    let mut owners = BTreeMap::new();
    for gpu in gpus {
        let candidates = bound_leases_on(gpu, snapshot);
        for process in gpu.processes.iter().flatten() {
            if !matches!(owners.get(&process.pid), Some(Owner::Lease(_))) {
                owners.insert(process.pid, owner(process.pid, &candidates));
            }
        }
    }
    owners
}

pub(super) fn bound_leases_on<'a>(gpu: &Gpu, snapshot: &'a Snapshot) -> Vec<&'a Entry> {
    let mut entries: Vec<&Entry> = snapshot
        .living
        .iter()
        .filter(|entry| {
            entry.lease.state == State::Bound && entry.lease.share_of(&gpu.uuid).is_some()
        })
        .collect();
    // This user's records come first, so that a forged one cannot claim this user's memory.
    entries.sort_by_key(|entry| !entry.own);
    entries
}

pub(super) fn owner(pid: u32, candidates: &[&Entry]) -> Owner {
    if let Some(lease) = by_pid(pid, candidates).or_else(|| by_cgroup(pid, candidates)) {
        return Owner::Lease(lease.id.clone());
    }
    let stat = match process::sight(pid) {
        Sighting::Seen(stat) if stat.state != RunState::Ended => stat,
        Sighting::Seen(_) | Sighting::Gone => return Owner::Gone,
        Sighting::Hidden => return Owner::Hidden,
    };
    if candidates.is_empty() {
        return Owner::Outsider;
    }
    let lease = by_ancestor(&stat, candidates)
        .or_else(|| by_process_group(&stat, candidates))
        .or_else(|| by_mount(pid, candidates))
        .or_else(|| by_env(pid, &stat, candidates));
    match lease {
        Some(lease) => Owner::Lease(lease.id.clone()),
        None => Owner::Outsider,
    }
}

fn by_pid<'a>(pid: u32, candidates: &[&'a Entry]) -> Option<&'a Lease> {
    // The PID of an unseen lease may be from another namespace.
    let entry = candidates
        .iter()
        .find(|entry| entry.lease.pid == Some(pid) && entry.liveness != Liveness::Unseen)?;
    Some(&entry.lease)
}

fn by_cgroup<'a>(pid: u32, candidates: &[&'a Entry]) -> Option<&'a Lease> {
    if leases(candidates).all(|lease| lease.cgroup.is_none()) {
        return None;
    }
    let cgroup = process::cgroup(pid)?;
    leases(candidates).find(|lease| match &lease.cgroup {
        Some(own) => Path::new(&cgroup).starts_with(own),
        None => false,
    })
}

fn by_ancestor<'a>(stat: &Stat, candidates: &[&'a Entry]) -> Option<&'a Lease> {
    let mut ancestor = stat.parent;
    for _ in 0..MAX_ANCESTORS {
        if ancestor <= 1 {
            break;
        }
        if let Some(lease) = by_pid(ancestor, candidates) {
            return Some(lease);
        }
        ancestor = process::stat(ancestor)?.parent;
    }
    None
}

fn by_process_group<'a>(stat: &Stat, candidates: &[&'a Entry]) -> Option<&'a Lease> {
    leases(candidates).find(|lease| lease.holder().is_run() && lease.pid == Some(stat.group))
}

/// A process that was exec'd into a rootless container has neither its cgroup nor its ancestors.
fn by_mount<'a>(pid: u32, candidates: &[&'a Entry]) -> Option<&'a Lease> {
    if leases(candidates).all(|lease| lease.holder().is_run()) {
        return None;
    }
    let source = PathBuf::from(process::mounted_at(pid, &MOUNT_POINTS)?.root);
    let lease =
        leases(candidates).find(|lease| source.ends_with(ledger::folder_name(&lease.id)))?;
    // Anyone can mount the directory in a user namespace, to have their memory held against the lease.
    if process::in_other_user_namespaces(pid, lease.pid?) {
        return None;
    }
    Some(lease)
}

/// Finds the job that left a process running in the background.
fn by_env<'a>(pid: u32, stat: &Stat, candidates: &[&'a Entry]) -> Option<&'a Lease> {
    let mut earlier_jobs = Vec::from_iter(leases(candidates));
    earlier_jobs.retain(|lease| {
        lease.locked
            && lease
                .start_time
                .is_some_and(|start| start <= stat.start_time)
    });
    if earlier_jobs.is_empty() {
        return None;
    }
    let me = Identity::current();
    let owner = process::uid(pid)?;
    if me.is_root() || me.uid() == owner {
        let named = job_processes::lease_in_env(pid)?;
        // Anyone can set the variable, so one ordinary user's process never counts as another's.
        earlier_jobs.retain(|job| job.uid == owner || job.uid == 0 || owner == 0);
        return earlier_jobs
            .into_iter()
            .find(|job| named == job.id.as_str());
    }
    // Other users cannot read the env. A job that lives on without its first process has left
    // something running, and its owner's process on its GPU is taken to be that.
    earlier_jobs
        .into_iter()
        .find(|job| job.uid == owner && liveness::of_process(job, me) == Liveness::Dead)
}

fn leases<'a>(entries: &[&'a Entry]) -> impl Iterator<Item = &'a Lease> {
    entries.iter().map(|entry| &entry.lease)
}
