//! Vets the scheduler's preemption. It proposes victims where its own filters fail, as on a node that is
//! short of CPU, and knows nothing of the GPUs there.

use super::line::Line;
use super::plan::Step;
use super::{Candidate, Schedule};
use crate::cluster::pods::PodFacts;
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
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

/// A proposal after which the pod would fit on the node's GPUs too.
struct Vetted {
    node: String,
    answer: Proposal,
    /// How many pods go in all, at most.
    cost: usize,
}

impl Schedule {
    /// Keeps the cheapest of the proposals after which the pod would fit, with the victims that its GPUs need.
    pub fn preempt(&mut self, pod: &Pod, proposals: Proposals) -> Proposals {
        let mut candidate = match self.take_candidate(pod) {
            Ok(Some(candidate)) => candidate,
            Ok(None) => return proposals,
            Err(_) => return Proposals::new(),
        };
        let best = best(self.vet_all(&candidate, proposals), &candidate);
        let kept: Proposals = best
            .into_iter()
            .map(|vetted| (vetted.node, vetted.answer))
            .collect();
        if !kept.is_empty() {
            candidate.plan = None;
            candidate.held = None;
            candidate.nominated = kept.keys().cloned().collect();
        }
        self.put_back(candidate);
        kept
    }

    fn vet_all(&self, candidate: &Candidate, mut proposals: Proposals) -> Vec<Vetted> {
        proposals.retain(|node, proposal| {
            proposal.broken_budgets == 0 && self.fleet.serving(node, &candidate.demand).is_some()
        });
        let line = Line::of(self);
        let vetted: Vec<Vetted> = proposals
            .iter()
            .filter_map(|(node, proposal)| self.vet(candidate, &line, node, proposal))
            .collect();
        if !vetted.is_empty() || !candidate.demand.may_use_cpu() {
            return vetted;
        }
        let on_cpu = proposals.into_iter().map(|(node, answer)| Vetted {
            node,
            cost: answer.pods.len(),
            answer,
        });
        on_cpu.collect()
    }

    fn vet(
        &self,
        candidate: &Candidate,
        line: &Line,
        node: &str,
        proposal: &Proposal,
    ) -> Option<Vetted> {
        let proposed: Vec<&str> = proposal.pods.iter().map(|pod| pod.uid.as_str()).collect();
        let more = self.victims_on(node, candidate, line, &proposed)?;
        let mut answer = proposal.clone();
        answer.pods.extend(more.iter().map(Victim::of));
        let cost = answer.pods.len();
        // The GPUs' victims may free enough CPUs too. If they do not, the scheduler proposes the rest later.
        if !more.is_empty()
            && let Some(alone) = self.victims_on(node, candidate, line, &[])
            && alone.len() < cost
        {
            answer.pods = alone.iter().map(Victim::of).collect();
        }
        let node = node.to_owned();
        Some(Vetted { node, answer, cost })
    }
}

impl Victim {
    fn of(pod: &PodFacts) -> Self {
        let uid = pod.uid.clone();
        Self { uid }
    }
}

/// The scheduler chooses among these. There are none if tfgpu's own plan should go ahead instead.
fn best(mut options: Vec<Vetted>, candidate: &Candidate) -> Vec<Vetted> {
    // A node where pods have already gone for this one comes before any other.
    if options
        .iter()
        .any(|option| candidate.has_made_room_on(&option.node))
    {
        options.retain(|option| candidate.has_made_room_on(&option.node));
        return options;
    }
    let Some(least) = options.iter().map(|option| option.cost).min() else {
        return options;
    };
    let own_plan_is_better = match candidate.plan.as_ref().map(|plan| &plan.step) {
        None | Some(Step::InDoubt) => false,
        Some(Step::Chosen(victims)) => victims.len() <= least,
        Some(Step::Evicting(_) | Step::Waiting) => true,
    };
    if own_plan_is_better {
        return Vec::new();
    }
    options.retain(|option| option.cost == least);
    options
}
