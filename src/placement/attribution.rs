//! Whose memory is whose: joins NVML's processes to the ledger's leases.

use super::{Card, Claim};
use crate::host::process::{self, Sighting};
use crate::ledger::{Entry, FOLDER, LeaseId, Life, Limit, Snapshot, State};
use crate::model::gpu::{Gpu, GpuProcess};
use crate::model::units::Bytes;
use crate::workload::MOUNT_POINT;
use std::{collections::BTreeMap, path::Path};

const MAX_ANCESTORS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Lease(LeaseId),
    Outsider,
    Hidden,
    /// The process has ended, or is in a PID namespace that we cannot see.
    Gone,
}

/// By PID.
pub type Owners = BTreeMap<u32, Owner>;

/// Reads `/proc`, so it belongs outside the lock.
pub fn owners(gpus: &[Gpu], snapshot: &Snapshot) -> Owners {
    let mut owners = Owners::new();
    for gpu in gpus {
        let on_card = |entry: &&Entry| {
            entry
                .lease
                .gpus
                .iter()
                .any(|holding| holding.uuid == gpu.uuid)
        };
        let mut bound: Vec<&Entry> = snapshot
            .living()
            .filter(on_card)
            .filter(|e| e.lease.state == State::Bound)
            .collect();
        // Another user's record must not draw our own containers' memory to itself.
        bound.sort_by_key(|entry| !entry.own);
        for process in gpu.processes.iter().flatten() {
            if !matches!(owners.get(&process.pid), Some(Owner::Lease(_))) {
                owners.insert(process.pid, owner(process.pid, &bound));
            }
        }
    }
    owners
}

fn owner(pid: u32, leases: &[&Entry]) -> Owner {
    let find = |test: &dyn Fn(&Entry) -> bool| {
        leases
            .iter()
            .find(|entry| test(entry))
            .map(|entry| Owner::Lease(entry.lease.id.clone()))
    };
    let rooted_at =
        |pid: u32| find(&|entry| entry.lease.pid == Some(pid) && entry.life != Life::Unseen);
    let by_cgroup = || {
        let cgroup = leases
            .iter()
            .any(|entry| entry.lease.cgroup.is_some())
            .then(|| process::cgroup(pid))??;
        find(&|entry| {
            entry
                .lease
                .cgroup
                .as_ref()
                .is_some_and(|own| Path::new(&cgroup).starts_with(own))
        })
    };
    if let Some(owner) = rooted_at(pid).or_else(by_cgroup) {
        return owner;
    }
    let stat = match process::sight(pid) {
        Sighting::Seen(stat) if stat.state != process::RunState::Ended => stat,
        Sighting::Hidden => return Owner::Hidden,
        _ => return Owner::Gone,
    };
    // A process that was exec'd into a rootless container has neither its cgroup nor its ancestry.
    let by_mount = || {
        let folder = leases
            .iter()
            .any(|entry| !entry.lease.job)
            .then(|| process::mounted_at(pid, MOUNT_POINT))??;
        find(&|entry| folder == format!("{}.{FOLDER}", entry.lease.id))
    };
    let ancestors =
        std::iter::successors(Some(stat.parent), |pid| Some(process::stat(*pid)?.parent));
    let mut ancestors = ancestors
        .take_while(|pid| *pid > 1 && !leases.is_empty())
        .take(MAX_ANCESTORS);
    let by_group = || find(&|entry| entry.lease.job && entry.lease.pid == Some(stat.group));
    ancestors
        .find_map(rooted_at)
        .or_else(by_group)
        .or_else(by_mount)
        .unwrap_or(Owner::Outsider)
}

/// Sets `leases` and what they use against one card. Claims name their lease by its position.
pub fn account(gpu: &Gpu, leases: &[&Entry], owners: &Owners) -> Card {
    let mut card = Card {
        gpu: gpu.clone(),
        ..Card::default()
    };
    // Claims with memory that cannot be told from others'.
    let mut blind = Vec::new();
    for (holder, entry) in leases.iter().enumerate() {
        let Some(holding) = entry
            .lease
            .gpus
            .iter()
            .find(|holding| holding.uuid == gpu.uuid)
        else {
            continue;
        };
        let whole = entry.lease.limit == Limit::Whole;
        card.claims.push(Claim::unused(
            holder,
            if whole { gpu.capacity } else { holding.share },
            whole,
        ));
        blind.push(
            entry.lease.state == State::Bound
                && (entry.life == Life::Unseen || gpu.processes.is_none()),
        );
    }
    let (mut seen_outside, mut hidden) = (Bytes::ZERO, Bytes::ZERO);
    for process in gpu.processes.iter().flatten() {
        let owner = owners.get(&process.pid).unwrap_or(&Owner::Gone);
        let is_owner = |claim: &Claim| matches!(owner, Owner::Lease(id) if *id == leases[claim.holder].lease.id);
        let claim = card.claims.iter().position(is_owner);
        card.outside_context |= claim.is_none() && process.computes;
        match (claim, owner, process.used) {
            (Some(at), _, Some(used)) => card.claims[at].used = card.claims[at].used + used,
            (Some(at), _, None) => blind[at] = true,
            (None, Owner::Outsider, used) => {
                seen_outside = seen_outside + used.unwrap_or_default();
                card.outsiders.push(*process);
            }
            (None, Owner::Hidden, used) => hidden = hidden + used.unwrap_or_default(),
            // Its lease has ended since the card was read, or is on other cards.
            (None, Owner::Lease(_), _) => card.outsiders.push(*process),
            (None, Owner::Gone, _) => {}
        }
    }
    let mut unowned = gpu.used - seen_outside - card.claims.iter().map(|claim| claim.used).sum();
    for (claim, _) in card
        .claims
        .iter_mut()
        .zip(blind)
        .filter(|(_, blind)| *blind)
    {
        let part = unowned.min(claim.share - claim.used);
        (claim.used, unowned, hidden) = (claim.used + part, unowned - part, hidden - part);
    }
    card.outside = seen_outside + unowned;
    card.lingering = unowned - hidden;
    card.outsiders
        .sort_by_key(|process: &GpuProcess| std::cmp::Reverse(process.used));
    card
}
