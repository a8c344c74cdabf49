//! Builds the status from the host's state, and puts names to its users and processes.

use super::{GpuState, GpuStatus, LeaseStatus, Outsider, ShareStatus, Status, WaiterStatus};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::gpus::Scope;
use crate::host::users::Identity;
use crate::host::{clock, process, users};
use crate::ledger::reader::{self, Reader};
use crate::model::gpu::{GpuProcess, Inventory};
use crate::model::lease::{GpuShare, Lease, State};
use crate::model::rules::Rules;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::placement::{self, Card, Occupancy, Standing};

impl Status {
    /// Lists the leases even if the GPUs cannot be read.
    pub fn read(config: &Config) -> Result<Self> {
        let error = match Reader::new(config).and_then(|reader| reader.read(Scope::status())) {
            Ok(state) => return Ok(Self::of(&state)),
            Err(error) => error,
        };
        let state = reader::with_ledger(config, Inventory::default())?;
        Ok(Self {
            error: Some(error.to_string()),
            ..Self::of(&state)
        })
    }

    pub fn of(state: &HostState) -> Self {
        // A GPU's figures count the leases alone, but what is on offer comes after the queue.
        let leased = Occupancy::before_queue(state, None);
        let mut status = Self::of_gpus(&leased.cards, &state.rules);
        status.set_offer(&Occupancy::new(
            state,
            &Standing::Direct {
                uid: Identity::current().uid(),
            },
        ));
        if !state.inventory.driver_version.is_empty() {
            status.driver = Some(state.inventory.driver_version.clone());
        }
        for (position, entry) in state.snapshot.living.iter().enumerate() {
            let lease = &entry.lease;
            if lease.state != State::Waiting {
                status
                    .vanished
                    .extend(state.vanished(lease).into_iter().cloned());
                status
                    .leases
                    .push(LeaseStatus::of(lease, position, &leased));
            }
        }
        for (place, turn) in (1..).zip(placement::turns(state)) {
            status.waiters.push(WaiterStatus::of(turn.lease, place));
        }
        for file in &state.snapshot.ignored {
            status
                .ignored
                .push(format!("{}.lease: {}", file.id, file.why));
        }
        status
    }

    pub fn of_gpus(cards: &[Card], rules: &Rules) -> Self {
        Self {
            gpus: cards
                .iter()
                .map(|card| GpuStatus::of(card, rules))
                .collect(),
            ..Self::default()
        }
    }

    pub fn set_offer(&mut self, occupancy: &Occupancy) {
        self.largest_share_bytes = occupancy.largest_share();
        self.whole_gpus = occupancy.whole_gpus();
    }
}

impl GpuStatus {
    fn of(card: &Card, rules: &Rules) -> Self {
        let gpu = &card.gpu;
        let (state, reason) = match (&gpu.fault, &card.cordon) {
            (Some(fault), _) => (GpuState::Unusable, Some(fault.reason.clone())),
            (None, Some(reason)) => (GpuState::Cordoned, Some(reason.clone())),
            (None, None) => (GpuState::Ready, None),
        };
        let is_open = state == GpuState::Ready && !card.is_taken(rules);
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
            room_bytes: if is_open {
                card.room(rules)
            } else {
                Bytes::ZERO
            },
            utilization_percent: gpu.utilization,
            outsiders: card.outsiders.iter().map(Outsider::of).collect(),
        }
    }
}

impl Outsider {
    fn of(on_gpu: &GpuProcess) -> Self {
        let described = process::describe(on_gpu.pid);
        Self {
            pid: on_gpu.pid,
            user: described.user,
            command: described.command,
            used_bytes: on_gpu.used,
        }
    }
}

impl LeaseStatus {
    /// `position` is the lease's among the snapshot's living records.
    fn of(lease: &Lease, position: usize, occupancy: &Occupancy) -> Self {
        let gpus: Vec<ShareStatus> = lease
            .gpus
            .iter()
            .map(|part| ShareStatus::of(part, position, occupancy))
            .collect();
        Self {
            id: lease.id.clone(),
            state: lease.state,
            user: users::name(lease.uid),
            uid: lease.uid,
            name: lease.name.clone(),
            container: lease.container.clone(),
            pod: lease.pod.clone(),
            // A pending lease's PID is that of the engine, and not of the workload.
            pid: if lease.state == State::Bound {
                lease.pid
            } else {
                None
            },
            job: lease.job,
            limit: lease.limit,
            confined: lease.confined,
            over_share: gpus.iter().any(|gpu| gpu.overrun() > Bytes::ZERO),
            age_seconds: lease.age(clock::unix_seconds()),
            gpus,
        }
    }
}

impl ShareStatus {
    fn of(part: &GpuShare, position: usize, occupancy: &Occupancy) -> Self {
        let mut status = Self {
            uuid: part.uuid.clone(),
            index: None,
            share_bytes: part.share,
            used_bytes: None,
        };
        let Some(card) = occupancy.card(&part.uuid) else {
            return status;
        };
        status.index = Some(card.gpu.index);
        if let Some(claim) = card
            .claims
            .iter()
            .find(|claim| claim.lease == Some(position))
        {
            // An unreadable record gives no size, and is counted as taking the whole GPU.
            status.share_bytes = claim.share.max(part.share);
            if card.gpu.has_known_capacity() {
                status.used_bytes = Some(claim.used);
            }
        }
        status
    }

    /// The part of the use that exceeds the share.
    pub fn overrun(&self) -> Bytes {
        self.used_bytes.unwrap_or_default() - self.share_bytes
    }
}

impl WaiterStatus {
    fn of(lease: &Lease, place: usize) -> Self {
        Self {
            id: lease.id.clone(),
            place,
            user: users::name(lease.uid),
            uid: lease.uid,
            name: lease.name.clone(),
            pid: lease.pid,
            request: lease.request.clone(),
            age_seconds: lease.age(clock::unix_seconds()),
        }
    }
}
