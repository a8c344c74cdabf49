//! The GPUs and rules of a node report, as format 1 spells them.
//!
//! A report is stored in the cluster and outlasts an upgrade, so these types stay as they are when the
//! internal ones change.

use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, GpuUuid, Link, Mig};
use crate::model::request::Policy;
use crate::model::rules::{ContextReserve, Rules};
use crate::model::snapshot::Entry;
use crate::model::units::Bytes;
use crate::placement::{Card, Claim, Claimant};
use serde::{Deserialize, Serialize};
use std::ops::Not;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WireRules {
    policy: Policy,
    min_free: Bytes,
    idle_below: Bytes,
    /// The reserve of the smallest share.
    context_reserve: Bytes,
    #[serde(default, skip_serializing_if = "Not::not")]
    #[serde(rename = "require_cap")]
    must_enforce: bool,
    #[serde(default, skip_serializing_if = "is_zero")]
    keep_whole: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WireCard {
    gpu: WireGpu,
    claims: Vec<WireClaim>,
    outside: Bytes,
    lingering: Bytes,
    #[serde(skip_serializing_if = "Not::not")]
    outside_context: bool,
    cordon: Option<String>,
    held_for: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct WireGpu {
    index: u32,
    uuid: String,
    name: String,
    minor: u32,
    pci: Option<String>,
    capacity: Bytes,
    used: Bytes,
    utilization: Option<u32>,
    exclusive: bool,
    persistent: Option<bool>,
    /// Whether the driver or the capping library would hold a pod to its share.
    #[serde(rename = "cappable")]
    can_enforce: bool,
    fault: Option<WireFault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mig: Option<WireMig>,
    #[serde(skip_serializing_if = "Not::not")]
    unopened: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct WireMig {
    parent: String,
    index: u32,
    siblings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct WireFault {
    reason: String,
    remedy: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct WireClaim {
    /// A position in the report's `pods`.
    holder: Option<usize>,
    share: Bytes,
    used: Bytes,
    whole: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WireLink {
    indices: [u32; 2],
    distance: u8,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

impl Default for WireRules {
    fn default() -> Self {
        Rules::default().into()
    }
}

impl From<Rules> for WireRules {
    fn from(rules: Rules) -> Self {
        Self {
            policy: rules.policy,
            min_free: rules.min_free,
            idle_below: rules.idle_below,
            context_reserve: rules.context_reserve.least(),
            must_enforce: rules.must_enforce,
            keep_whole: rules.keep_whole,
        }
    }
}

impl From<WireRules> for Rules {
    fn from(wire: WireRules) -> Self {
        Self {
            policy: wire.policy,
            min_free: wire.min_free,
            idle_below: wire.idle_below,
            context_reserve: ContextReserve::Fixed(wire.context_reserve),
            must_enforce: wire.must_enforce,
            keep_whole: wire.keep_whole,
            always_tight: true,
        }
    }
}

/// A report names a claimant by its position among the node's living records.
impl WireCard {
    pub fn of(card: Card, records: &[Entry]) -> Self {
        let position = |claimant: &Claimant| {
            let id = claimant.lease()?;
            records.iter().position(|entry| entry.lease.id == *id)
        };
        let claims = card.claims.iter().map(|claim| WireClaim {
            holder: position(&claim.claimant),
            share: claim.share,
            used: claim.used,
            whole: claim.whole,
        });
        Self {
            // No pod can use a reserved GPU, so a reservation is reported as a cordon.
            cordon: card.why_closed(),
            claims: claims.collect(),
            held_for: card.awaited_by.as_ref().and_then(position),
            gpu: card.gpu.into(),
            outside: card.outside,
            lingering: card.lingering,
            outside_context: card.outside_context,
        }
    }

    /// `pods` has the UID of each of those records that is a pod's.
    pub fn to_card(&self, pods: &[Option<String>]) -> Card {
        let pod_at = |position: Option<usize>| pods.get(position?)?.clone();
        let claims = self.claims.iter().map(|claim| Claim {
            claimant: pod_at(claim.holder).map_or(Claimant::Unnamed, Claimant::Pod),
            share: claim.share,
            used: claim.used,
            whole: claim.whole,
        });
        Card {
            gpu: self.gpu.clone().into(),
            claims: claims.collect(),
            outside: self.outside,
            lingering: self.lingering,
            outside_context: self.outside_context,
            cordon: self.cordon.clone(),
            awaited_by: self.held_for.map(|_| Claimant::Unnamed),
            ..Card::default()
        }
    }
}

impl From<Gpu> for WireGpu {
    fn from(gpu: Gpu) -> Self {
        Self {
            can_enforce: gpu.can_enforce(),
            index: gpu.index,
            uuid: gpu.uuid.0,
            name: gpu.name,
            minor: gpu.minor,
            pci: gpu.pci,
            capacity: gpu.capacity,
            used: gpu.used,
            utilization: gpu.utilization,
            exclusive: gpu.exclusive,
            persistent: gpu.persistent,
            unopened: gpu.unopened,
            mig: gpu.mig.map(WireMig::from),
            fault: gpu
                .fault
                .map(|Fault { reason, remedy }| WireFault { reason, remedy }),
        }
    }
}

impl From<WireGpu> for Gpu {
    fn from(wire: WireGpu) -> Self {
        Self {
            index: wire.index,
            uuid: GpuUuid(wire.uuid),
            name: wire.name,
            minor: wire.minor,
            pci: wire.pci,
            capacity: wire.capacity,
            used: wire.used,
            utilization: wire.utilization,
            exclusive: wire.exclusive,
            persistent: wire.persistent,
            hard_limit_ready: wire.can_enforce,
            unopened: wire.unopened,
            mig: wire.mig.map(Mig::from),
            fault: wire
                .fault
                .map(|fault| Fault::new(fault.reason, fault.remedy)),
            ..Self::default()
        }
    }
}

impl From<Mig> for WireMig {
    fn from(mig: Mig) -> Self {
        Self {
            parent: mig.parent.0,
            index: mig.index,
            siblings: mig.siblings.into_iter().map(|uuid| uuid.0).collect(),
        }
    }
}

impl From<WireMig> for Mig {
    fn from(wire: WireMig) -> Self {
        Self {
            parent: GpuUuid(wire.parent),
            index: wire.index,
            siblings: wire.siblings.into_iter().map(GpuUuid).collect(),
            ..Self::default()
        }
    }
}

impl From<Link> for WireLink {
    fn from(Link { indices, distance }: Link) -> Self {
        Self { indices, distance }
    }
}

impl From<WireLink> for Link {
    fn from(WireLink { indices, distance }: WireLink) -> Self {
        Self { indices, distance }
    }
}
