//! What a pod would do to the GPUs of a node on which it fits.

use super::demand::Demand;
use super::usual::{self, Usual};
use crate::model::request::Policy;
use crate::model::units::Bytes;
use crate::placement::Occupancy;

/// The figures are in GPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    /// The pod's own, or else the node's.
    pub policy: Policy,
    /// The part of the chosen GPUs that is room now.
    pub emptiness: f64,
    /// The node's room, without the pod and with it.
    pub room: f64,
    pub room_after: f64,
    /// How much more room is then in pieces that the usual requests cannot use. It may be negative.
    pub fragments: f64,
}

impl Fit {
    /// `None` if the pod does not fit.
    pub fn of(demand: &Demand, occupancy: &Occupancy, usual: &Usual) -> Option<Self> {
        let choice = demand.place(occupancy).ok()?;
        let mut after = occupancy.clone();
        for gpus in &choice {
            demand.claim(gpus, &mut after);
        }
        let uuids = choice.concat();
        let mut chosen = Vec::from_iter(&occupancy.cards);
        chosen.retain(|card| uuids.contains(&card.gpu.uuid));
        let rules = &occupancy.rules;
        let room: Bytes = chosen.iter().map(|card| card.room(rules)).sum();
        Some(Self {
            policy: demand.request.policy.unwrap_or(rules.policy),
            emptiness: room.over(chosen.iter().map(|card| card.gpu.capacity).sum()),
            room: usual::room(occupancy),
            room_after: usual::room(&after),
            fragments: usual.fragmented(&after) - usual.fragmented(occupancy),
        })
    }

    /// For a pod that takes none of the node's `room`, though it may take the CPUs that go with it.
    pub fn with_no_gpu(room: f64) -> Self {
        Self {
            policy: Policy::Auto,
            emptiness: 0.0,
            room,
            room_after: room,
            fragments: 0.0,
        }
    }
}
