//! How far a node is from having room for a pod.

use super::demand::Demand;
use crate::model::units::Bytes;
use crate::placement::{Card, Claimant, Occupancy, fits};

/// What must end before the pod fits. The nearest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Nothing,
    /// Pods that end by themselves.
    Jobs,
    Services,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Distance {
    pub obstacle: Obstacle,
    shortfall: Bytes,
}

impl Distance {
    /// `None` if the pod would not fit even once everything on the node had ended.
    pub fn of(demand: &Demand, occupancy: &Occupancy, jobs: &[Claimant]) -> Option<Self> {
        if !demand.fits(&occupancy.with_each_card(Card::drained)) {
            return None;
        }
        Some(Self {
            obstacle: obstacle(demand, occupancy, jobs),
            shortfall: shortfall(demand, occupancy),
        })
    }
}

fn obstacle(demand: &Demand, occupancy: &Occupancy, jobs: &[Claimant]) -> Obstacle {
    if demand.fits(occupancy) {
        return Obstacle::Nothing;
    }
    if demand.fits(&occupancy.with_each_card(|card| card.without(jobs))) {
        return Obstacle::Jobs;
    }
    Obstacle::Services
}

/// How much of others' shares must end on the node's emptiest GPUs.
fn shortfall(demand: &Demand, occupancy: &Occupancy) -> Bytes {
    let request = &demand.request;
    let mut lacking = Vec::new();
    for card in &occupancy.cards {
        if fits(request, &card.drained(), &occupancy.rules) {
            let capacity = card.gpu.capacity;
            lacking.push(card.promised() + request.share.on(capacity) - capacity);
        }
    }
    lacking.sort();
    let needed = request.count * demand.slots.len();
    lacking.into_iter().take(needed).sum()
}
