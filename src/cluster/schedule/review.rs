//! Goes along the line at intervals: moves the holds, and finds the pods to wake and those to evict.

use super::candidate::Stage;
use super::line::Line;
use super::plan::{Plan, Step};
use super::{Candidate, Schedule};
use crate::cluster::pods::{PodFacts, PodName};
use std::collections::BTreeSet;
use std::mem::take;
use std::time::{Duration, Instant};

/// The scheduler tries every pending pod more often than this, so an older candidate suits no node now.
const FORGET_AFTER: Duration = Duration::from_secs(900);

/// Looking for victims is slow, so it is done again only for this many pods. The scheduler retries the rest.
const MOST_PREEMPTORS: usize = 32;

/// A pod that the API would not evict is left alone for this long, so that other victims are tried.
const SPARED_FOR: Duration = Duration::from_secs(30);

/// The pods that must go to make room for one other.
pub struct Eviction {
    pub preemptor: PodFacts,
    pub node: String,
    pub victims: Vec<PodFacts>,
}

impl Schedule {
    /// Returns the pods that the scheduler should try again, first in line first.
    pub fn review(&mut self) -> Vec<PodName> {
        self.withdraw_overdue();
        self.candidates
            .retain(|_, candidate| candidate.asked_at.elapsed() < FORGET_AFTER);
        self.spared.retain(|_, at| at.elapsed() < SPARED_FOR);
        let thwarted = self.drop_failed_plans();
        self.choose_holds();
        let eased = self.take_eased_nodes();

        let line = Line::of(self);
        let mut in_order = Vec::from_iter(self.candidates.values());
        in_order.sort_by_key(|candidate| candidate.pod.rank());
        let mut due = Vec::new();
        for (place, candidate) in in_order.into_iter().enumerate() {
            let is_due = match candidate.stage {
                Stage::Passing | Stage::Called(_) => false,
                Stage::Unheard => true,
                Stage::Parked if thwarted.contains(&candidate.pod.uid) => true,
                Stage::Parked => {
                    let nodes = offered_among(candidate, &eased);
                    has_new_prospects(&line, candidate, &nodes)
                        || (place < MOST_PREEMPTORS && self.could_preempt(&line, candidate, &nodes))
                }
            };
            if is_due {
                due.push(candidate.pod.uid.clone());
            }
        }
        due.iter().filter_map(|uid| self.call(uid)).collect()
    }

    /// Nobody may be evicted for a plan that would no longer work. Returns the UIDs of the pods that had one.
    fn drop_failed_plans(&mut self) -> Vec<String> {
        let line = Line::of(self);
        let mut failed = Vec::new();
        for (uid, candidate) in &self.candidates {
            if let Some(plan) = &candidate.plan
                && !(candidate.is_in_line() && line.fits_soon(candidate, &plan.node))
            {
                failed.push(uid.clone());
            }
        }
        for uid in &failed {
            if let Some(candidate) = self.candidates.get_mut(uid) {
                candidate.plan = None;
            }
        }
        failed
    }

    /// Every report eases its node, so this also notices a budget that has been loosened.
    fn could_preempt(&self, line: &Line, candidate: &Candidate, nodes: &[String]) -> bool {
        !candidate.has_room_coming()
            && self.may_preempt(candidate)
            && self.best_plan(candidate, line, nodes).is_some()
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
            plan.is_some_and(Plan::is_unstarted)
        });
        let candidate = due.min_by(|a, b| a.pod.rank().cmp(&b.pod.rank()))?;
        let plan = candidate.plan.as_mut()?;
        let victims = plan.victims().to_vec();
        plan.step = Step::Evicting(victims.clone());
        Some(Eviction {
            preemptor: candidate.pod.clone(),
            node: plan.node.clone(),
            victims,
        })
    }

    pub fn spare(&mut self, victim: &PodFacts) {
        self.spared.insert(victim.uid.clone(), Instant::now());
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
            plan.step = Step::Waiting;
        }
    }
}

fn offered_among(candidate: &Candidate, nodes: &BTreeSet<String>) -> Vec<String> {
    let offered = candidate.offered.iter();
    offered
        .filter(|node| nodes.contains(*node))
        .cloned()
        .collect()
}

/// Whether the scheduler would get another answer now that these nodes have eased.
fn has_new_prospects(line: &Line, candidate: &Candidate, nodes: &[String]) -> bool {
    if let Some(plan) = &candidate.plan
        && matches!(plan.step, Step::InDoubt)
    {
        return true;
    }
    let demand = &candidate.demand;
    let mut nodes = nodes.iter();
    if demand.may_use_cpu() {
        return nodes.any(|node| line.fleet.serving(node, demand).is_some());
    }
    nodes.any(|node| line.fit(candidate, node).is_some())
}
