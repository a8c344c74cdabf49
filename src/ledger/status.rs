//! The host's state as one value. Its fields are those of `status --json`.

use super::{Holding, Lease, LeaseId, Ledger, Limit, State};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::gpus::Hardware;
use crate::host::nvml::query::Scope;
use crate::host::users::{Identity as Me, name as user_name};
use crate::model::gpu::{GpuUuid, Inventory};
use crate::model::units::Bytes;
use crate::placement::occupancy::{Books, Reading, process_names};
use crate::placement::{Card, Rules};
use crate::text::excerpt;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub driver: Option<String>,
    /// Why the GPUs could not be read. Leases are listed all the same.
    pub error: Option<String>,
    pub largest_share_bytes: Bytes,
    pub whole_gpus: usize,
    pub gpus: Vec<GpuStatus>,
    /// GPUs that a lease holds and that the driver no longer lists.
    pub vanished: BTreeSet<GpuUuid>,
    pub leases: Vec<LeaseStatus>,
    pub waiters: Vec<WaiterStatus>,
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
    pub uuid: GpuUuid,
    pub name: String,
    pub state: GpuState,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    pub exclusive: bool,
    pub capacity_bytes: Bytes,
    pub promised_bytes: Bytes,
    pub used_bytes: Bytes,
    pub outside_bytes: Bytes,
    pub room_bytes: Bytes,
    pub utilization_percent: Option<u32>,
    pub outsiders: Vec<Outsider>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outsider {
    pub pid: u32,
    pub user: String,
    pub command: String,
    pub used_bytes: Option<Bytes>,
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
    pub job: bool,
    pub limit: Limit,
    pub confined: bool,
    pub over_share: bool,
    pub age_seconds: u64,
    pub gpus: Vec<HoldingStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldingStatus {
    pub uuid: GpuUuid,
    /// `None` where the driver does not list the GPU.
    pub index: Option<u32>,
    pub share_bytes: Bytes,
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
}

/// What `status` and `doctor` say of a GPU in `Status::vanished`.
pub fn describe_vanished(uuid: &GpuUuid) -> String {
    format!(
        "{} is missing: a lease holds it, but the driver no longer lists it",
        excerpt(&uuid.0)
    )
}

impl Status {
    /// Takes no lock and changes no lease.
    pub fn read(config: &Config) -> Result<Self> {
        Self::with(
            config,
            Hardware::find(config).and_then(|found| found.inventory(config, Scope::default())),
        )
    }

    pub fn with(config: &Config, inventory: Result<Inventory>) -> Result<Self> {
        let ledger = Ledger::at(&config.state_dir);
        let snapshot = ledger.snapshot()?;
        let error = inventory.as_ref().err().map(|error| error.message());
        let reading = Reading::new(config, inventory.unwrap_or_default(), &snapshot)?;
        let books = Books::new(&reading, &snapshot, config.rules(), None);
        let ignored = snapshot
            .ignored
            .iter()
            .map(|(id, why)| format!("{id}.lease: {why}"))
            .collect();
        Ok(Self {
            error,
            ignored,
            ..Self::of(books, &ledger.me)
        })
    }

    pub fn of(books: Books, me: &Me) -> Self {
        let leases = books.leases.iter().map(|entry| &*entry.lease).enumerate();
        let (waiting, holding): (Vec<_>, Vec<_>) =
            leases.partition(|(_, lease)| lease.state == State::Waiting);
        let waiter = |(place, (_, lease)): (usize, (usize, &Lease))| WaiterStatus {
            id: lease.id.clone(),
            place,
            user: user_name(lease.uid),
            uid: lease.uid,
            name: lease.name.clone(),
            pid: lease.pid,
            request: lease.request.clone(),
            age_seconds: lease.age(),
        };
        let mut status = Self {
            driver: Some(books.reading.inventory.driver_version.clone())
                .filter(|version| !version.is_empty()),
            gpus: books
                .cards
                .iter()
                .map(|card| GpuStatus::of(card, &books.rules, me))
                .collect(),
            vanished: holding
                .iter()
                .flat_map(|(_, lease)| books.reading.vanished(lease))
                .cloned()
                .collect(),
            leases: holding
                .into_iter()
                .map(|(holder, lease)| LeaseStatus::of(holder, lease, &books))
                .collect(),
            waiters: (1..).zip(waiting).map(waiter).collect(),
            ..Self::default()
        };
        // What is on offer to a newcomer, who comes after the queue.
        let Books { cards, rules, .. } = books.after_waiters(u64::MAX);
        status.offer(&cards, &rules);
        status
    }

    pub fn offer(&mut self, cards: &[Card], rules: &Rules) {
        self.largest_share_bytes = cards
            .iter()
            .map(|card| card.on_offer(rules))
            .max()
            .unwrap_or_default();
        let is_idle = |card: &&Card| card.claims.is_empty() && card.extra(rules) == Bytes::ZERO;
        self.whole_gpus = cards
            .iter()
            .filter(is_idle)
            .filter(|card| card.on_offer(rules) > Bytes::ZERO)
            .count();
    }
}

impl GpuStatus {
    pub fn of(card: &Card, rules: &Rules, me: &Me) -> Self {
        let gpu = &card.gpu;
        let (state, reason) = match (&gpu.fault, &card.cordon) {
            (Some(fault), _) => (GpuState::Unusable, Some(fault.reason.clone())),
            (None, Some(reason)) => (GpuState::Cordoned, Some(reason.clone())),
            (None, None) => (GpuState::Ready, None),
        };
        let outsider = |process: &crate::model::gpu::GpuProcess| {
            let (user, command) = process_names(process.pid, me);
            Outsider {
                pid: process.pid,
                user,
                command,
                used_bytes: process.used,
            }
        };
        Self {
            index: gpu.index,
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            state,
            reason,
            remedy: gpu.fault.as_ref().map(|fault| fault.remedy.clone()),
            exclusive: gpu.exclusive,
            capacity_bytes: gpu.capacity,
            promised_bytes: card.promised(),
            used_bytes: gpu.used,
            outside_bytes: card.outside,
            room_bytes: if state == GpuState::Ready && !card.is_taken(rules) {
                card.room(rules)
            } else {
                Bytes::ZERO
            },
            utilization_percent: gpu.utilization,
            outsiders: card.outsiders.iter().map(outsider).collect(),
        }
    }
}

impl LeaseStatus {
    fn of(holder: usize, lease: &Lease, books: &Books) -> Self {
        let holding = |holding: &Holding| {
            let card = books
                .cards
                .iter()
                .find(|card| card.gpu.uuid == holding.uuid);
            let claim =
                card.and_then(|card| card.claims.iter().find(|claim| claim.holder == holder));
            let was_read = card.is_some_and(|card| card.gpu.capacity > Bytes::ZERO);
            HoldingStatus {
                uuid: holding.uuid.clone(),
                index: card.map(|card| card.gpu.index),
                share_bytes: claim
                    .map_or(Bytes::ZERO, |claim| claim.share)
                    .max(holding.share),
                used_bytes: if was_read {
                    claim.map(|claim| claim.used)
                } else {
                    None
                },
            }
        };
        let gpus: Vec<HoldingStatus> = lease.gpus.iter().map(holding).collect();
        Self {
            id: lease.id.clone(),
            state: lease.state,
            user: user_name(lease.uid),
            uid: lease.uid,
            name: lease.name.clone(),
            container: lease.container.clone(),
            pod: lease.pod.clone(),
            pid: lease.pid.filter(|_| lease.state == State::Bound),
            job: lease.job,
            limit: lease.limit,
            confined: lease.confined,
            over_share: gpus
                .iter()
                .any(|gpu| gpu.used_bytes > Some(gpu.share_bytes)),
            age_seconds: lease.age(),
            gpus,
        }
    }
}
