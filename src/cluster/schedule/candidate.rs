//! A pod that is not bound yet. It is remembered because it may have to wait, and because the call to
//! bind does not describe it.

use super::plan::{Plan, Step};
use crate::cluster::demand::Demand;
use crate::cluster::pods::PodFacts;
use k8s_openapi::api::core::v1::Pod;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The scheduler backs off for at most 10 s. A pod that takes longer than this to come back lacks
/// something other than GPUs, so none are kept for it.
pub const RETURN_TIME: Duration = Duration::from_secs(30);

pub struct Candidate {
    pub pod: PodFacts,
    pub(super) demand: Arc<Demand>,
    pub(super) stage: Stage,
    /// When the scheduler last asked about the pod.
    pub(super) asked_at: Instant,
    /// The nodes that suited the pod then in every other way.
    pub(super) offered: Vec<String>,
    pub(super) offer: Offer,
    /// Whether the pod would fit on one of the offered nodes, if that node were empty.
    pub(super) is_servable: bool,
    /// Where the scheduler has preempted for the pod. There are several only until the scheduler has
    /// chosen.
    pub(super) nominated: Vec<String>,
    pub(super) plan: Option<Plan>,
    /// The node whose GPUs the pod holds as the first in line.
    pub(super) held: Option<String>,
    /// Whether the pod has a booking that awaits its binding.
    pub(super) is_set_aside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The pod has not had to wait.
    Passing,
    /// The pod was pending before this extender started.
    Unheard,
    /// No node had room for the pod.
    Parked,
    /// The pod has waited, and since this time the scheduler should be placing it.
    Called(Instant),
}

/// The scheduler first offers a nominated node alone, and all the nodes only if that one is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offer {
    /// Other nodes may suit the pod too.
    Partial,
    /// The next call will have all the nodes, even if it looks the same.
    PartialAndRefused,
    Full,
}

impl Candidate {
    pub(super) fn new(pod: PodFacts, demand: Arc<Demand>) -> Self {
        Self {
            pod,
            demand,
            stage: Stage::Passing,
            asked_at: Instant::now(),
            offered: Vec::new(),
            is_servable: false,
            nominated: Vec::new(),
            offer: Offer::Partial,
            plan: None,
            held: None,
            is_set_aside: false,
        }
    }

    pub(super) fn renewed(self, pod: PodFacts, demand: Arc<Demand>) -> Self {
        Self {
            pod,
            demand,
            asked_at: Instant::now(),
            is_set_aside: false,
            ..self
        }
    }

    /// A pending pod's annotations can be edited.
    pub(super) fn asks_the_same_as(&self, pod: &Pod) -> bool {
        let Ok(Some(demand)) = Demand::of(pod) else {
            return false;
        };
        demand.request.typed == self.demand.request.typed && demand.slots == self.demand.slots
    }

    pub(super) fn is_in_line(&self) -> bool {
        // Its room would count twice.
        if self.is_set_aside {
            return false;
        }
        // The scheduler does not ask about a nominated pod until its victims have freed their CPUs too.
        if !self.nominated.is_empty() {
            return true;
        }
        match self.stage {
            Stage::Passing | Stage::Unheard => false,
            Stage::Parked => true,
            Stage::Called(at) => at.elapsed() < RETURN_TIME,
        }
    }

    /// Whether pods have been or will be preempted for this pod.
    pub(super) fn has_room_coming(&self) -> bool {
        self.plan.is_some() || !self.nominated.is_empty()
    }

    pub(super) fn has_made_room_on(&self, node: &str) -> bool {
        match &self.plan {
            Some(plan) => plan.node == node && matches!(plan.step, Step::Waiting | Step::InDoubt),
            None => self.nominated.iter().any(|nominated| nominated == node),
        }
    }

    /// The nodes on which room is kept for the pod, while it is in line.
    pub fn kept_nodes(&self) -> BTreeSet<&String> {
        let planned = self.plan.iter().map(|plan| &plan.node);
        planned.chain(&self.nominated).chain(&self.held).collect()
    }
}
