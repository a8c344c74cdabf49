//! Everything that a decision depends on. `ledger::Reader` reads it, and `placement` decides on it.

use super::closure::{Cordons, Reserved};
use super::gpu::{Gpu, GpuUuid, Inventory};
use super::lease::{Lease, LeaseId};
use super::outsider::Outsider;
use super::reclaim::Allowance;
use super::rules::{QueueRules, Rules};
use super::snapshot::{Entry, FileVersion, Liveness, Snapshot};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct HostState {
    pub rules: Rules,
    pub queue: QueueRules,
    /// The waiters that root has moved ahead of all others, the first in line first.
    pub promoted: Vec<LeaseId>,
    /// In microseconds after boot.
    pub now: u64,
    /// Whether a monitor is running, so that time limits are kept.
    pub has_monitor: bool,
    pub inventory: Inventory,
    pub cordons: Cordons,
    /// Each GPU's reservations, the earliest first. They do not overlap.
    pub reserved: BTreeMap<GpuUuid, Vec<Reserved>>,
    /// What root has allowed single leases, by the ID that each had then.
    pub allowances: BTreeMap<LeaseId, Allowance>,
    pub snapshot: Snapshot,
    /// Whose each process on a GPU is, by PID.
    pub owners: BTreeMap<u32, Owner>,
    pub outsiders: Vec<Outsider>,
}

impl HostState {
    /// Each lease and waiter, and what stands for each outsider. All of them count against their users.
    pub fn holdings(&self) -> impl Iterator<Item = &Lease> {
        let leases = self.snapshot.living.iter().map(|entry| &entry.lease);
        leases.chain(self.outsiders.iter().map(|outsider| &outsider.lease))
    }

    /// The reservation that is in force on this GPU, or else on the GPU that it is a part of.
    pub fn reservation_of(&self, gpu: &Gpu) -> Option<&Reserved> {
        self.reservations_of(gpu)
            .find(|reserved| reserved.has_begun())
    }

    pub fn next_reservation_of(&self, gpu: &Gpu) -> Option<&Reserved> {
        let coming = self
            .reservations_of(gpu)
            .filter(|reserved| !reserved.has_begun());
        coming.min_by_key(|reserved| reserved.begins_in)
    }

    fn reservations_of<'a>(&'a self, gpu: &Gpu) -> impl Iterator<Item = &'a Reserved> {
        let of_each = gpu
            .own_and_parents_uuid()
            .filter_map(|uuid| self.reserved.get(uuid));
        of_each.flatten()
    }

    /// How many GPUs the lease counts as, towards its user's quota and turn.
    pub fn worth_of(&self, lease: &Lease) -> f64 {
        if lease.slurm_job.is_some() {
            return 0.0;
        }
        let counted = lease
            .gpus
            .iter()
            .filter(|share| !self.is_reserved_for(&share.uuid, lease.uid));
        counted.fold(0.0, |sum, share| sum + share.share.over(share.capacity))
    }

    fn is_reserved_for(&self, uuid: &GpuUuid, uid: u32) -> bool {
        // A request that names its GPUs has not read the others.
        let unread = Gpu {
            uuid: uuid.clone(),
            ..Gpu::default()
        };
        let gpu = self.inventory.gpus.iter().find(|gpu| gpu.uuid == *uuid);
        let reserved = self.reservation_of(gpu.unwrap_or(&unread));
        reserved.is_some_and(|reserved| reserved.admitted.contains(&uid))
    }

    /// The host as if each outsider had a lease for just what it uses. `reader` is this process's user.
    pub fn with_outsiders_as_leases(&self, reader: u32) -> Self {
        let mut state = self.clone();
        for Outsider { lease, pids, .. } in std::mem::take(&mut state.outsiders) {
            state.owners.extend(
                pids.into_iter()
                    .map(|pid| (pid, Owner::Lease(lease.id.clone()))),
            );
            state.snapshot.living.push(Entry {
                own: lease.uid == reader,
                lease: Lease {
                    outside: true,
                    ..lease
                },
                liveness: Liveness::Running,
                file: FileVersion::default(),
            });
        }
        state
    }

    /// The GPUs that the lease holds, and that the driver no longer lists at all.
    pub fn vanished<'a>(&self, lease: &'a Lease) -> Vec<&'a GpuUuid> {
        let Some(listed) = &self.inventory.uuids else {
            return Vec::new();
        };
        // A MIG device is listed only while its GPU is read, and its loss renumbers no GPU.
        lease
            .gpus
            .iter()
            .filter(|gpu| !gpu.is_guessed() && !gpu.uuid.is_of_mig_device())
            .map(|gpu| &gpu.uuid)
            .filter(|uuid| !listed.contains(uuid))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Lease(LeaseId),
    /// The process runs outside every lease.
    Outsider,
    /// The process exists, but `hidepid` keeps it from this user.
    Hidden,
    /// The process has ended, or is in a PID namespace that cannot be seen from here.
    Gone,
}

#[cfg(test)]
mod tests {
    use crate::testing::{bound, host, uuid};

    #[test]
    fn a_gpu_has_vanished_only_if_every_other_is_known() {
        let mut state = host(&[8000]);
        let lease = bound(1, 5, 1000).lease;
        assert_eq!(state.vanished(&lease), [&uuid(5)]);
        state.inventory.uuids = None;
        assert!(state.vanished(&lease).is_empty());
    }
}
