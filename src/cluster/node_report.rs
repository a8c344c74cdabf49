//! What a node tells the cluster. It is kept in a Kubernetes `Lease` that has the node's name.

use super::wire::{WireCard, WireLink, WireRules};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::model::fault::Fault;
use crate::model::gpu::GpuUuid;
use crate::model::lease::{LeaseId, LimitKind};
use crate::model::rules::Rules;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::{Card, Occupancy, Standing};
use crate::state::reader::Reader;
use crate::state::status::{LeaseStatus, Status, WaiterStatus};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use std::ops::Not;

pub const ANNOTATION: &str = "tfgpu.report";
const VERSION: u64 = 1;
/// An annotation's size is limited, so only this many leases are listed. The claims on the GPUs include
/// all.
const MOST_LEASES: usize = 128;
const MOST_WAITERS: usize = 32;
/// Memory in use changes all the time, so only a change across one of these steps is news.
const EXTRA_STEP_MIB: u64 = 256;
const FREE_STEP_MIB: u64 = 4096;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeReport {
    version: u64,
    /// Why the node can take no GPU pod.
    pub error: Option<String>,
    pub driver: Option<String>,
    rules: WireRules,
    /// The GPUs as a new pod finds them, after the node's own queue.
    cards: Vec<WireCard>,
    links: Vec<WireLink>,
    /// The pod's UID for each lease that a claim can name.
    pods: Vec<Option<String>>,
    /// Leases and waiters are spelt as in `status --json`, whose fields are stable too.
    pub leases: Vec<LeaseStatus>,
    pub waiters: Vec<WaiterStatus>,
    /// A stored report may list its capped leases here, and call them advisory. Only `parse` reads this.
    #[serde(skip_serializing)]
    capped: Vec<LeaseId>,
    /// Whether a pod with no RuntimeClass is known to pass through tfgpu.
    pub is_default_runtime: bool,
    /// Whether the settings of no engine that runs pods name tfgpu's handler.
    #[serde(skip_serializing_if = "Not::not")]
    pub lacks_handler: bool,
}

/// A report as the API has it.
#[derive(Clone, Debug)]
pub struct Published {
    pub report: NodeReport,
    /// In Unix seconds.
    pub stale_at: i64,
}

/// The parts of a report whose change is published at once, without waiting for the heartbeat.
#[derive(PartialEq)]
pub struct Gist {
    error: Option<String>,
    is_default_runtime: bool,
    lacks_handler: bool,
    rules: Rules,
    pods: Vec<Option<String>>,
    cards: Vec<CardGist>,
}

#[derive(PartialEq)]
struct CardGist {
    uuid: GpuUuid,
    fault: Option<Fault>,
    cordon: Option<String>,
    is_awaited: bool,
    can_enforce: bool,
    is_taken: bool,
    promised: Bytes,
    extra_steps: u64,
    free_steps: u64,
}

impl NodeReport {
    pub fn failed(why: impl Into<String>) -> Self {
        Self {
            version: VERSION,
            error: Some(why.into()),
            ..Self::default()
        }
    }

    /// Turns any stored report of this format into today's value. `None` for another format.
    pub fn parse(text: &str, node: &str) -> Option<Self> {
        let parsed = serde_json::from_str::<Self>(text);
        let mut report = parsed.or_log(format_args!("read the report of {node}"))?;
        if report.version != VERSION {
            return None;
        }
        let capped = std::mem::take(&mut report.capped);
        for lease in &mut report.leases {
            if capped.contains(&lease.id) {
                lease.limit = LimitKind::Capped;
            }
        }
        Some(report)
    }

    pub fn read(config: &Config) -> Result<Self> {
        let reader = Reader::new(config)?;
        let scope = Scope {
            links: true,
            ..Scope::watch(MayChange::OwnFilesAndNodes)
        };
        let state = reader.read(scope)?;
        // Without the driver's shared parts every start would fail, however much room there is.
        reader
            .gpus
            .shared_parts(config, &state.inventory.driver_version)?;
        Ok(Self::of(&state))
    }

    pub fn of(state: &HostState) -> Self {
        let mut status = Status::of(state);
        status.leases.truncate(MOST_LEASES);
        status.waiters.truncate(MOST_WAITERS);
        let occupancy = Occupancy::after_queue(state, &Standing::Last);
        let records = &state.snapshot.living;
        let cards = occupancy
            .cards
            .into_iter()
            .map(|card| WireCard::of(card, records));
        Self {
            version: VERSION,
            driver: status.driver,
            rules: occupancy.rules.into(),
            cards: cards.collect(),
            links: occupancy.links.into_iter().map(Into::into).collect(),
            pods: records
                .iter()
                .map(|entry| entry.lease.pod.clone())
                .collect(),
            leases: status.leases,
            waiters: status.waiters,
            ..Self::default()
        }
    }

    /// The node's GPUs as a pod would find them.
    pub fn occupancy(&self) -> Occupancy {
        let cards = self
            .cards
            .iter()
            .map(|card| card.to_card(&self.pods))
            .collect();
        let links = self.links.iter().copied().map(Into::into).collect();
        Occupancy::of_cards(cards, links, self.rules.into())
    }

    pub fn gist(&self) -> Gist {
        let Occupancy { cards, rules, .. } = self.occupancy();
        Gist {
            error: self.error.clone(),
            is_default_runtime: self.is_default_runtime,
            lacks_handler: self.lacks_handler,
            rules,
            pods: self.pods.clone(),
            cards: cards
                .iter()
                .map(|card| CardGist::of(card, &rules))
                .collect(),
        }
    }
}

impl CardGist {
    fn of(card: &Card, rules: &Rules) -> Self {
        Self {
            uuid: card.gpu.uuid.clone(),
            fault: card.gpu.fault.clone(),
            cordon: card.why_closed(),
            is_awaited: card.awaited_by.is_some(),
            can_enforce: card.gpu.can_enforce(),
            is_taken: card.is_taken(rules),
            promised: card.promised(),
            extra_steps: card.extra(rules).whole_mib().div_ceil(EXTRA_STEP_MIB),
            free_steps: card.gpu.free().whole_mib().div_ceil(FREE_STEP_MIB),
        }
    }
}

impl Published {
    /// `None` for a Kubernetes `Lease` that no agent wrote.
    pub fn of(lease: &Lease) -> Option<Self> {
        let text = lease.annotations().get(ANNOTATION)?;
        let report = NodeReport::parse(text, &lease.name_any()).unwrap_or_else(|| {
            NodeReport::failed("its report is of another format: upgrade the scheduler")
        });
        let spec = lease.spec.as_ref()?;
        let renewed = spec.renew_time.as_ref()?.0.as_second();
        let stale_at = renewed + i64::from(spec.lease_duration_seconds?);
        Some(Self { report, stale_at })
    }
}
