//! Builds the status from the host's state, and puts names to its users and processes.

use super::{
    GpuState, GpuStatus, LeaseStatus, MaintenanceStatus, OutsideStatus, Outsider, ReservedStatus,
    RestingStatus, ShareStatus, Status, SweepStatus, UserStatus, WaiterStatus,
};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::host::{clock, process, users};
use crate::ledger::liveness;
use crate::model::closure::Reserved;
use crate::model::gpu::{GpuLabel, GpuProcess};
use crate::model::lease::{GpuShare, Lease, LimitKind, State};
use crate::model::rules::Rules;
use crate::model::snapshot::{Liveness, Resting};
use crate::model::state::{HostState, Owner};
use crate::model::units::Bytes;
use crate::nvidia::gpus::Scope;
use crate::placement::{self, Card, Occupancy, Outlook, Standing, Turn};
use crate::state::{reader, usage};
use std::collections::{BTreeMap, BTreeSet};

impl Status {
    /// Lists the leases even if the GPUs cannot be read.
    pub fn read(config: &Config, scope: Scope) -> Result<Self> {
        let (mut state, error) = reader::despite_driver(config, scope)?;
        let holders = state.holdings().map(|lease| lease.uid).collect();
        reader::admit(&mut state, config, &holders);
        let mut status = Self::with_users(&state, config);
        status.error = error.map(|error| error.to_string());
        status.add_monitors_view(&state, config);
        Ok(status)
    }

    fn with_users(state: &HostState, config: &Config) -> Self {
        let me = Identity::current().uid();
        let mut uids: BTreeSet<u32> = state.holdings().map(|lease| lease.uid).collect();
        if config.quota_of(me).is_some() {
            uids.insert(me);
        }
        Self {
            uid: me,
            users: uids
                .into_iter()
                .map(|uid| UserStatus::of(uid, state, config))
                .collect(),
            outside: state
                .outsiders
                .iter()
                .flat_map(|outsider| OutsideStatus::of(&outsider.lease))
                .collect(),
            ..Self::of(state)
        }
    }

    pub fn of(state: &HostState) -> Self {
        // A GPU's figures count the leases alone, but what is on offer comes after the queue.
        let leased = Occupancy::before_queue(state, None);
        let mut status = Self::of_gpus(&leased.cards, &state.rules);
        status.set_offer(&Occupancy::after_queue(
            state,
            &Standing::Direct {
                uid: Identity::current().uid(),
            },
        ));
        if !state.inventory.driver_version.is_empty() {
            status.driver = Some(state.inventory.driver_version.clone());
        }
        for entry in &state.snapshot.living {
            let lease = &entry.lease;
            if lease.state != State::Waiting {
                status
                    .vanished
                    .extend(state.vanished(lease).into_iter().cloned());
                status.leases.push(LeaseStatus::of(lease, &leased));
            }
        }
        status.add_other_gpus(&leased, state);
        status.waiters = WaiterStatus::of_queue(state);
        status.resting = state
            .snapshot
            .resting
            .iter()
            .map(RestingStatus::of)
            .collect();
        for file in &state.snapshot.ignored {
            status
                .ignored
                .push(format!("{}.lease: {}", file.id, file.why));
        }
        status
    }

    /// A lease's process counts as an outsider on a GPU that the lease does not have.
    fn add_other_gpus(&mut self, leased: &Occupancy, state: &HostState) {
        for card in &leased.cards {
            let mut elsewhere = Vec::from_iter(&state.snapshot.living);
            elsewhere.retain(|entry| {
                entry.lease.state == State::Bound && card.claim_of(&entry.lease.id).is_none()
            });
            for outsider in &card.outsiders {
                if let Owner::Lease(id) = usage::owner(outsider.pid, &elsewhere)
                    && let Some(lease) = self.leases.iter_mut().find(|lease| lease.id == id)
                {
                    lease.other_gpus.insert(card.gpu.index);
                }
            }
        }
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
    pub fn label(&self) -> GpuLabel {
        GpuLabel {
            index: self.index,
            mig_index: self.mig_index,
        }
    }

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
            mig_index: gpu.label().mig_index,
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
            state,
            reason,
            remedy: gpu.fault.as_ref().map(|fault| fault.remedy.clone()),
            warning: gpu.warning.as_ref().map(|fault| fault.reason.clone()),
            reserved: card.reserved.as_ref().map(ReservedStatus::of),
            next_reserved: card.next_reserved.as_ref().map(ReservedStatus::of),
            maintenance: card
                .maintenance
                .as_ref()
                .map(|maintenance| MaintenanceStatus {
                    at: maintenance.at,
                    reason: maintenance.reason.clone(),
                }),
            exclusive: gpu.exclusive,
            is_unopened: gpu.unopened,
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
            temperature_celsius: gpu.celsius,
            power_watts: gpu.watts,
            outsiders: card.outsiders.iter().map(Outsider::of).collect(),
        }
    }
}

impl ReservedStatus {
    fn of(reserved: &Reserved) -> Self {
        Self {
            holder: reserved.holder.to_string(),
            from: (!reserved.has_begun()).then_some(reserved.from),
            until: reserved.until,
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

impl OutsideStatus {
    fn of(lease: &Lease) -> impl Iterator<Item = Self> {
        lease.gpus.iter().map(|gpu| Self {
            user: users::name(lease.uid),
            uid: lease.uid,
            name: lease.name.clone(),
            pid: lease.pid.unwrap_or_default(),
            container: lease.container.clone(),
            uuid: gpu.uuid.clone(),
            used_bytes: gpu.share,
        })
    }
}

impl LeaseStatus {
    fn of(lease: &Lease, occupancy: &Occupancy) -> Self {
        let gpus: Vec<ShareStatus> = lease
            .gpus
            .iter()
            .map(|part| ShareStatus::of(part, lease, occupancy))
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
            job: lease.holder().is_run(),
            limit: lease.limit,
            confined: lease.confined,
            in_background: lease.holder().is_run()
                && liveness::of_process(lease, Identity::current()) == Liveness::Dead,
            over_share: gpus.iter().any(|gpu| gpu.overrun() > Bytes::ZERO),
            escaped_cap: lease.limit == LimitKind::Capped
                && gpus
                    .iter()
                    .any(|gpu| gpu.overrun() > occupancy.rules.idle_below),
            age_seconds: lease.age(clock::unix_seconds()),
            gpus,
            ..Self::default()
        }
    }
}

impl ShareStatus {
    pub fn label(&self) -> Option<GpuLabel> {
        Some(GpuLabel {
            index: self.index?,
            mig_index: self.mig_index,
        })
    }

    fn of(part: &GpuShare, lease: &Lease, occupancy: &Occupancy) -> Self {
        let mut status = Self {
            uuid: part.uuid.clone(),
            index: None,
            mig_index: None,
            share_bytes: part.share,
            floor_bytes: part.range.map(|range| range.floor),
            ceiling_bytes: part.range.map(|range| range.ceiling),
            used_bytes: None,
        };
        let Some(card) = occupancy.card(&part.uuid) else {
            return status;
        };
        status.index = Some(card.gpu.index);
        status.mig_index = card.gpu.label().mig_index;
        if let Some(claim) = card.claim_of(&lease.id) {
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
    fn of_queue(state: &HostState) -> Vec<Self> {
        // A lookup can be slow, and one user may have a thousand waiters.
        let mut names = BTreeMap::new();
        let mut waiters = Vec::new();
        for (place, Turn { lease, outlook }) in (1..).zip(placement::turns(state)) {
            let user = names
                .entry(lease.uid)
                .or_insert_with(|| users::name(lease.uid));
            waiters.push(Self {
                id: lease.id.clone(),
                place,
                user: user.clone(),
                uid: lease.uid,
                name: lease.name.clone(),
                pid: lease.pid,
                request: lease.request.clone(),
                age_seconds: lease.age(clock::unix_seconds()),
                obstacle: obstacle(outlook).map(String::from),
                jobs: lease.waiting_jobs(),
                sweep: SweepStatus::of(lease),
            });
        }
        waiters
    }
}

impl SweepStatus {
    fn of(lease: &Lease) -> Option<Self> {
        let submitted = lease.submitted.as_ref()?;
        if submitted.sweep_name == lease.name {
            return None;
        }
        Some(Self {
            id: submitted.sweep.clone(),
            name: submitted.sweep_name.clone(),
        })
    }
}

fn obstacle(outlook: Outlook) -> Option<&'static str> {
    match outlook {
        Outlook::Ready | Outlook::Draining | Outlook::Behind => None,
        Outlook::OverQuota => Some("waiting for quota"),
        Outlook::Unservable => Some("no GPU is usable"),
        Outlook::Absent => Some("not answering"),
    }
}

impl RestingStatus {
    fn of(resting: &Resting) -> Self {
        let lease = &resting.entry.lease;
        Self {
            id: lease.id.clone(),
            user: users::name(lease.uid),
            uid: lease.uid,
            name: lease.name.clone(),
            seconds_left: resting.left.as_secs(),
        }
    }
}

impl UserStatus {
    fn of(uid: u32, state: &HostState, config: &Config) -> Self {
        let mut user = Self {
            user: users::name(uid),
            uid,
            held: state
                .holdings()
                .filter(|lease| lease.uid == uid)
                .fold(0.0, |sum, lease| sum + state.worth_of(lease)),
            quota: config.quota_of(uid),
            leases: 0,
            waiters: 0,
        };
        let living = state.snapshot.living.iter().map(|entry| &entry.lease);
        for lease in living.filter(|lease| lease.uid == uid) {
            match lease.state {
                State::Waiting => user.waiters += lease.waiting_jobs(),
                State::Pending | State::Bound => user.leases += 1,
            }
        }
        user
    }
}
