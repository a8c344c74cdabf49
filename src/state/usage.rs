//! Finds out from `/proc` whose each process on a GPU is.

use crate::host::job_processes::{self, Lineage, Role};
use crate::host::process::{self, RunState, Sighting, Stat};
use crate::ledger;
use crate::model::gpu::Gpu;
use crate::model::lease::{Lease, State};
use crate::model::snapshot::{Entry, Snapshot};
use crate::model::state::Owner;
use crate::workload::MOUNT_POINTS;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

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
    let stat = match process::sight(pid) {
        Sighting::Seen(stat) if stat.state != RunState::Ended => stat,
        Sighting::Seen(_) | Sighting::Gone => return Owner::Gone,
        Sighting::Hidden => return Owner::Hidden,
    };
    let lease = by_lineage(pid, stat, candidates)
        .or_else(|| by_cgroup(pid, candidates))
        .or_else(|| by_mount(pid, candidates));
    match lease {
        Some(lease) => Owner::Lease(lease.id.clone()),
        None => Owner::Outsider,
    }
}

/// Where one lease's work has started another's, the process belongs to the nearer.
fn by_lineage<'a>(pid: u32, stat: Stat, candidates: &[&'a Entry]) -> Option<&'a Lease> {
    let earliest = leases(candidates).map(job_processes::start_of).min()?;
    let lineage = Lineage::read(pid, stat, earliest);
    let claims = leases(candidates).filter_map(|lease| match lineage.role(lease) {
        Role::Work { generations } => Some((generations, lease)),
        Role::Helper | Role::Outside => None,
    });
    let (_, nearest) = claims.min_by_key(|(generations, _)| *generations)?;
    Some(nearest)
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

fn leases<'a>(entries: &[&'a Entry]) -> impl Iterator<Item = &'a Lease> {
    entries.iter().map(|entry| &entry.lease)
}
