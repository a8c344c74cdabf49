//! Everything that a decision depends on. `ledger::Reader` reads it, and `placement` decides on it.

use super::gpu::{GpuUuid, Inventory};
use super::lease::{Lease, LeaseId};
use super::outsider::Outsider;
use super::rules::{QueueRules, Rules};
use super::snapshot::{Entry, FileVersion, Liveness, Snapshot};
use super::who::Who;
use std::collections::{BTreeMap, BTreeSet};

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
    pub reserved: BTreeMap<GpuUuid, Reserved>,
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

/// A GPU that the admin keeps for one user or group.
#[derive(Clone, Debug, PartialEq)]
pub struct Reserved {
    pub holder: Who,
    /// In Unix seconds.
    pub until: u64,
    /// Such as `for alice until 2027-01-15 18:00`, and safe to print.
    pub description: String,
    /// Of the users who are waiting or asking, those that `holder` includes.
    pub admitted: BTreeSet<u32>,
}

/// The admin's reasons for taking GPUs out of service, by UUID or by `Cordons::ALL`.
#[derive(Clone, Debug, Default)]
pub struct Cordons(pub BTreeMap<String, String>);

impl Cordons {
    /// The name of the cordon that covers every GPU, present or not.
    pub const ALL: &str = "all";

    /// Whether the GPU is cordoned by itself, and not only with all the others.
    pub fn singles_out(&self, uuid: &GpuUuid) -> bool {
        self.0.contains_key(&uuid.0)
    }

    /// `None` if the GPU is in service. A reason may be empty.
    pub fn reason(&self, uuid: &GpuUuid) -> Option<&String> {
        self.0.get(&uuid.0).or(self.0.get(Self::ALL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{bound, host, uuid};

    #[test]
    fn a_gpus_own_cordon_comes_before_the_one_on_all() {
        let cordons = Cordons(
            [
                (uuid(0).0, "ECC".into()),
                (Cordons::ALL.into(), "move".into()),
            ]
            .into(),
        );
        assert_eq!(cordons.reason(&uuid(0)).unwrap(), "ECC");
        assert_eq!(cordons.reason(&uuid(1)).unwrap(), "move");
    }

    #[test]
    fn a_gpu_has_vanished_only_if_every_other_is_known() {
        let mut state = host(&[8000]);
        let lease = bound(1, 5, 1000).lease;
        assert_eq!(state.vanished(&lease), [&uuid(5)]);
        state.inventory.uuids = None;
        assert!(state.vanished(&lease).is_empty());
    }
}
