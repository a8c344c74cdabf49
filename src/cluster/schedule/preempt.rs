//! Makes room for a pod by ending pods of lower priority.
//!
//! The scheduler looks for victims only where its own filters fail, as on a node that is short of CPU. It
//! proposes them, and tfgpu adds those that the GPUs need. Where only GPU room is lacking, the scheduler
//! finds nobody, so tfgpu plans the evictions itself.

use super::candidate::Plan;
use super::line::Line;
use super::victims::{self, Evictable};
use super::{Candidate, Schedule};
use crate::cluster::node::{Booking, Node, without};
use crate::cluster::pods::PodFacts;
use crate::model::units::Bytes;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The victims that the scheduler proposes, by node, as its protocol spells them.
pub type Proposals = BTreeMap<String, Proposal>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    #[serde(rename = "Pods")]
    pods: Vec<Victim>,
    #[serde(rename = "NumPDBViolations")]
    broken_budgets: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Victim {
    #[serde(rename = "UID")]
    uid: String,
}

impl Proposal {
    fn names(&self, pod: &PodFacts) -> bool {
        self.pods.iter().any(|victim| victim.uid == pod.uid)
    }
}

impl Schedule {
    /// Decides how to make room for a pod that none of the offered nodes has room for now.
    pub(super) fn plan_for(&self, candidate: &mut Candidate, line: &Line) {
        if candidate
            .plan
            .as_ref()
            .is_some_and(|plan| plan.is_under_way)
        {
            return;
        }
        // Room that has been made for it already is the first choice.
        let earlier = candidate.plan.take().map(|plan| plan.node);
        for node in earlier.iter().chain(&candidate.nominated) {
            if !line.fits_soon(candidate, node) {
                continue;
            }
            if candidate.offered.contains(node) {
                candidate.plan = Some(Plan::new(node, Vec::new()));
                return;
            }
            // The scheduler's own victims there still hold their CPUs.
            if candidate.nominated.contains(node) {
                return;
            }
        }
        if candidate.demand.may_use_cpu() || !self.fleet.has_lower_pods_than(&candidate.pod) {
            return;
        }
        let plans = candidate.offered.iter().filter_map(|node| {
            let victims = self.victims_on(node, candidate, line, None)?;
            Some(Plan::new(node, victims))
        });
        candidate.plan = plans.min_by_key(Plan::cost);
    }

    /// Keeps the proposals after which the pod would fit, each with any more victims that its GPUs need.
    pub fn preempt(&mut self, pod: &Pod, proposals: Proposals) -> Proposals {
        let mut candidate = match self.take_candidate(pod) {
            Ok(Some(candidate)) => candidate,
            Ok(None) => return proposals,
            Err(_) => return Proposals::new(),
        };
        let mut kept = self.complete(&candidate, proposals);
        let fewest = kept.values().map(|proposal| proposal.pods.len()).min();
        kept.retain(|_, proposal| Some(proposal.pods.len()) == fewest);

        // Only one of the two may go ahead: tfgpu's own plan, or the scheduler's.
        if let Some(plan) = &candidate.plan
            && (plan.is_under_way || Some(plan.victims.len()) <= fewest)
        {
            kept.clear();
        }
        if !kept.is_empty() {
            candidate.plan = None;
            candidate.held = None;
            candidate.nominated = kept.keys().cloned().collect();
        }
        self.put_back(candidate);
        kept
    }

    fn complete(&self, candidate: &Candidate, mut proposals: Proposals) -> Proposals {
        proposals.retain(|_, proposal| proposal.broken_budgets == 0);
        let line = Line::of(self);
        let mut completed = Proposals::new();
        for (node, proposal) in &proposals {
            if let Some(more) = self.victims_on(node, candidate, &line, Some(proposal)) {
                let mut proposal = proposal.clone();
                let more = more.into_iter().map(|pod| Victim { uid: pod.uid });
                proposal.pods.extend(more);
                completed.insert(node.clone(), proposal);
            }
        }
        if completed.is_empty() && candidate.demand.may_use_cpu() {
            proposals.retain(|node, _| self.fleet.serving(node, &candidate.demand).is_some());
            return proposals;
        }
        completed
    }

    /// The fewest pods that must go from the node, besides those that are leaving or `proposed`.
    fn victims_on(
        &self,
        name: &str,
        candidate: &Candidate,
        line: &Line,
        proposed: Option<&Proposal>,
    ) -> Option<Vec<PodFacts>> {
        let node = self.fleet.nodes().get(name)?;
        let is_proposed = |pod: &PodFacts| proposed.is_some_and(|proposal| proposal.names(pod));
        let occupancy = without(&line.soon(candidate, name)?, &node.leaving(is_proposed));
        if candidate.demand.fits(&occupancy) {
            return Some(Vec::new());
        }
        // A pod that can run on the CPU does that, and takes nobody's GPU.
        if candidate.demand.may_use_cpu() {
            return None;
        }
        let bookings: Vec<&Booking> = node.bookings().values().collect();
        let mut going = line.victims.clone();
        going.extend(
            bookings
                .iter()
                .map(|booking| &booking.pod)
                .filter(|pod| is_proposed(pod)),
        );
        let evictable = self.evictable(node, &candidate.pod, &going)?;
        let positions = victims::fewest(&candidate.demand, &occupancy, &evictable)?;
        Some(
            positions
                .into_iter()
                .map(|at| bookings[at].pod.clone())
                .collect(),
        )
    }

    /// The node's pods of lower priority. The lowest come first, then the smallest, then the youngest.
    fn evictable(
        &self,
        node: &Node,
        preemptor: &PodFacts,
        going: &[&PodFacts],
    ) -> Option<Vec<Evictable>> {
        let budgets = self.budgets.as_ref()?;
        let mut lower = Vec::from_iter(node.bookings().values().enumerate());
        lower.retain(|(_, booking)| booking.pod.priority < preemptor.priority);
        lower.sort_by_cached_key(|(_, booking)| {
            let cards = node.occupancy().cards.iter();
            let size: Bytes = cards.map(|card| booking.share_of(&card.gpu)).sum();
            (booking.pod.priority, size, Reverse(booking.pod.created))
        });
        let evictable = lower.into_iter().map(|(position, booking)| Evictable {
            position,
            protection: budgets.protection_of(&booking.pod, going),
        });
        Some(evictable.collect())
    }
}

impl Plan {
    fn new(node: &str, victims: Vec<PodFacts>) -> Self {
        Self {
            node: node.to_owned(),
            victims,
            is_under_way: false,
        }
    }

    /// Fewer victims are better, and then those of lower priority.
    fn cost(&self) -> (usize, Option<i32>) {
        let priorities = self.victims.iter().map(|pod| pod.priority);
        (self.victims.len(), priorities.max())
    }
}
