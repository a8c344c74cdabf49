//! Goes along the line at intervals: moves the holds, and finds the pods to wake and those to evict.

use super::candidate::Stage;
use super::line::Line;
use super::{Candidate, Schedule};
use crate::cluster::pods::{PodFacts, PodName};
use std::collections::BTreeSet;
use std::mem::take;
use std::time::{Duration, Instant};

/// The scheduler tries every pending pod more often than this, so an older candidate suits no node now.
const FORGET_AFTER: Duration = Duration::from_secs(900);

/// The pods that must go to make room for one other.
pub struct Eviction {
    pub preemptor: PodFacts,
    pub node: String,
    pub victims: Vec<PodFacts>,
}

impl Schedule {
    /// Returns the pods that the scheduler should try again.
    pub fn review(&mut self) -> Vec<PodName> {
        self.candidates
            .retain(|_, candidate| candidate.asked_at.elapsed() < FORGET_AFTER);
        for candidate in self.candidates.values_mut() {
            if !candidate.is_in_line() {
                candidate.plan = None;
            }
        }
        self.choose_holds();
        let eased = self.take_eased_nodes();
        let has_looser_budgets = take(&mut self.has_looser_budgets);

        let line = Line::of(self);
        let mut due = Vec::new();
        for (uid, candidate) in &self.candidates {
            let is_due = match candidate.stage {
                Stage::Passing | Stage::Called(_) => false,
                Stage::Unheard => true,
                Stage::Parked => {
                    has_new_prospects(&line, candidate, &eased)
                        || (has_looser_budgets && self.fleet.has_lower_pods_than(&candidate.pod))
                }
            };
            if is_due {
                due.push(uid.clone());
            }
        }
        due.iter().filter_map(|uid| self.call(uid)).collect()
    }

    /// A node may have gained room because a pod has ended, or because it is no longer kept for a waiter.
    fn take_eased_nodes(&mut self) -> BTreeSet<String> {
        let mut kept = BTreeSet::new();
        for waiter in self.waiting() {
            for node in waiter.kept_nodes() {
                kept.insert((waiter.pod.uid.clone(), node.clone()));
            }
        }
        let mut eased = take(&mut self.fleet.eased);
        eased.extend(self.kept.difference(&kept).map(|(_, node)| node.clone()));
        self.kept = kept;
        eased
    }

    fn call(&mut self, uid: &str) -> Option<PodName> {
        let candidate = self.candidates.get_mut(uid)?;
        candidate.stage = Stage::Called(Instant::now());
        Some(candidate.pod.name.clone())
    }

    /// The planned evictions of the pod that is first in line for any. `finish_eviction` must follow.
    pub fn start_eviction(&mut self) -> Option<Eviction> {
        let candidates = self.candidates.values_mut();
        let due = candidates.filter(|candidate| {
            let plan = candidate.plan.as_ref();
            plan.is_some_and(|plan| !plan.is_under_way && !plan.victims.is_empty())
        });
        let candidate = due.min_by(|a, b| a.pod.rank().cmp(&b.pod.rank()))?;
        let plan = candidate.plan.as_mut()?;
        plan.is_under_way = true;
        Some(Eviction {
            preemptor: candidate.pod.clone(),
            node: plan.node.clone(),
            victims: plan.victims.clone(),
        })
    }

    /// The first `evicted` of the victims are shutting down. If that is not all of them, the plan has failed.
    pub fn finish_eviction(&mut self, eviction: &Eviction, evicted: usize) {
        for victim in eviction.victims.iter().take(evicted) {
            self.fleet.mark_leaving(&victim.uid);
        }
        let Some(candidate) = self.candidates.get_mut(&eviction.preemptor.uid) else {
            return;
        };
        if evicted < eviction.victims.len() {
            candidate.plan = None;
        } else if let Some(plan) = &mut candidate.plan {
            plan.victims.clear();
            plan.is_under_way = false;
        }
    }
}

/// Whether the scheduler would get another answer now.
fn has_new_prospects(line: &Line, candidate: &Candidate, eased: &BTreeSet<String>) -> bool {
    if let Some(plan) = &candidate.plan
        && !line.fits_soon(candidate, &plan.node)
    {
        return true;
    }
    let demand = &candidate.demand;
    let mut nodes = candidate
        .offered
        .iter()
        .filter(|node| eased.contains(*node));
    if demand.may_use_cpu() {
        return nodes.any(|node| line.fleet.serving(node, demand).is_some());
    }
    nodes.any(|node| line.score(candidate, node).is_some())
}
