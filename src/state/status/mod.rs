//! The host's state as people and programs are shown it. The fields are those of `status --json`.

mod build;
mod commands;
mod watched;

use crate::model::gpu::GpuUuid;
use crate::model::lease::{LeaseId, LimitKind, State};
use crate::model::reclaim::Cause;
use crate::model::units::Bytes;
use crate::text::excerpt;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub driver: Option<String>,
    /// Why the GPUs could not be read. Leases are listed all the same.
    pub error: Option<String>,
    /// Whether a monitor is running.
    pub monitor: bool,
    /// The user for whom it was read.
    pub uid: u32,
    pub largest_share_bytes: Bytes,
    pub whole_gpus: usize,
    pub gpus: Vec<GpuStatus>,
    /// GPUs that a lease holds and that the driver no longer lists.
    pub vanished: BTreeSet<GpuUuid>,
    pub leases: Vec<LeaseStatus>,
    /// What counts against a user although it has no lease, with an entry for each GPU that it uses.
    pub outside: Vec<OutsideStatus>,
    pub waiters: Vec<WaiterStatus>,
    /// Containers that have just stopped, and whose room is kept from the queue.
    pub resting: Vec<RestingStatus>,
    /// Those who hold or wait for something, and the reader if they have a quota.
    pub users: Vec<UserStatus>,
    /// Files in the ledger that are not records.
    pub ignored: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuState {
    Ready,
    Cordoned,
    Unusable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuStatus {
    pub index: u32,
    /// The number within that GPU, if it is a MIG device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mig_index: Option<u32>,
    pub uuid: GpuUuid,
    pub name: String,
    pub state: GpuState,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    /// A fault that leaves it in service.
    #[serde(default)]
    pub warning: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<ReservedStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_reserved: Option<ReservedStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<MaintenanceStatus>,
    pub exclusive: bool,
    /// Whether its use was not read, because it is cordoned or sick.
    #[serde(rename = "unread", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unopened: bool,
    pub capacity_bytes: Bytes,
    pub promised_bytes: Bytes,
    pub used_bytes: Bytes,
    pub outside_bytes: Bytes,
    pub room_bytes: Bytes,
    pub utilization_percent: Option<u32>,
    #[serde(default)]
    pub temperature_celsius: Option<u32>,
    #[serde(default)]
    pub power_watts: Option<u32>,
    pub outsiders: Vec<Outsider>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReservedStatus {
    /// A user, or `@` and a group.
    pub holder: String,
    /// In Unix seconds. Only a reservation that lies ahead has a start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<u64>,
    pub until: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MaintenanceStatus {
    /// In Unix seconds.
    pub at: u64,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outsider {
    pub pid: u32,
    pub user: String,
    pub command: String,
    pub used_bytes: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutsideStatus {
    pub user: String,
    pub uid: u32,
    pub name: String,
    pub pid: u32,
    pub container: Option<String>,
    pub uuid: GpuUuid,
    pub used_bytes: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseStatus {
    pub id: LeaseId,
    pub state: State,
    pub user: String,
    pub uid: u32,
    pub name: String,
    pub container: Option<String>,
    pub pod: Option<String>,
    pub pid: Option<u32>,
    /// That of its first process, where this user may read it.
    pub command: Option<String>,
    pub job: bool,
    pub limit: LimitKind,
    pub confined: bool,
    pub over_share: bool,
    /// Whether it is capped, and yet clearly over its share.
    #[serde(skip_serializing_if = "Not::not")]
    pub escaped_cap: bool,
    /// The indices of the GPUs that its processes use, and that it does not have.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub other_gpus: BTreeSet<u32>,
    /// Whether it is a job whose command has ended, and that lasts for what that left running.
    #[serde(skip_serializing_if = "Not::not")]
    pub in_background: bool,
    /// Whether root has freed it of its time limit and of the host's rules.
    pub exempt: bool,
    pub age_seconds: u64,
    pub gpus: Vec<ShareStatus>,
    /// The rest are left out where they are unknown, or do not apply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub utilization_percent: Option<u32>,
    /// The most that it has used of any one GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_seconds: Option<u64>,
    /// Of its time limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<WarningStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WarningStatus {
    pub reason: Cause,
    pub detail: String,
    /// `None` if nothing follows the warning.
    pub stop_in_seconds: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShareStatus {
    pub uuid: GpuUuid,
    /// `None` where the driver does not list the GPU.
    pub index: Option<u32>,
    /// The number within that GPU, if it is a MIG device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mig_index: Option<u32>,
    pub share_bytes: Bytes,
    /// Only a share that grows by itself has these two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor_bytes: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling_bytes: Option<Bytes>,
    /// `None` where the GPU could not be read.
    pub used_bytes: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaiterStatus {
    pub id: LeaseId,
    pub place: usize,
    pub user: String,
    pub uid: u32,
    pub name: String,
    pub pid: Option<u32>,
    pub request: BTreeMap<String, String>,
    pub age_seconds: u64,
    /// What stops it, if that is more than a lack of room.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
    /// How many jobs it stands for, which are the first and any that follow it in its sweep.
    #[serde(default = "one_job")]
    pub jobs: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<SweepStatus>,
}

fn one_job() -> usize {
    1
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweepStatus {
    /// That of its first job.
    pub id: LeaseId,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RestingStatus {
    pub id: LeaseId,
    pub user: String,
    pub uid: u32,
    pub name: String,
    pub seconds_left: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserStatus {
    pub user: String,
    pub uid: u32,
    /// In GPUs' worth, as the quota is. It includes what the user runs with no lease.
    pub held: f64,
    pub quota: Option<f64>,
    pub leases: usize,
    pub waiters: usize,
}

impl Status {
    /// Drops what is other users'. The GPUs' figures and the places in the queue stay as they are.
    pub fn keep_only(&mut self, uid: u32) {
        self.leases.retain(|lease| lease.uid == uid);
        self.outside.retain(|outsider| outsider.uid == uid);
        self.waiters.retain(|waiter| waiter.uid == uid);
        self.resting.retain(|resting| resting.uid == uid);
        self.users.retain(|user| user.uid == uid);
    }
}

impl LeaseStatus {
    /// Of all its GPUs together.
    pub fn share(&self) -> Bytes {
        self.gpus.iter().map(|part| part.share_bytes).sum()
    }

    pub fn used(&self) -> Option<Bytes> {
        self.gpus.iter().map(|part| part.used_bytes).sum()
    }
}

/// What `status` and `doctor` say of a GPU in `Status::vanished`.
pub fn describe_vanished(uuid: &GpuUuid) -> String {
    format!(
        "{} is missing: a lease holds it, but the driver no longer lists it",
        excerpt(&uuid.0)
    )
}
