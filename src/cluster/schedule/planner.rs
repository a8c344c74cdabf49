//! tfgpu's own preemption, for a pod that lacks only GPU room. The scheduler finds no victims for such
//! a pod.

use super::line::Line;
use super::plan::{Plan, Step};
use super::victims::{self, Evictable};
use super::{Candidate, Schedule};
use crate::cluster::node::{Booking, Node, Progress, without};
use crate::cluster::pods::PodFacts;
use crate::model::units::Bytes;
use crate::placement::Claimant;
use std::cmp::Reverse;

impl Schedule {
    /// Decides how to make room for a pod that none of the offered nodes has room for now.
    pub(super) fn plan_for(&self, candidate: &mut Candidate, line: &Line) {
        let earlier = candidate.plan.take();
        candidate.plan = earlier.and_then(|plan| carried_on(plan, candidate, line));
        if candidate.plan.is_some() {
            return;
        }
        if let Some(node) = candidate.nominated.first()
            && line.fits_soon(candidate, node)
        {
            // The scheduler drops its nomination once only GPU room is lacking, so a plan takes over then.
            if candidate.offered.contains(node) {
                candidate.plan = Some(Plan {
                    node: node.clone(),
                    step: Step::Waiting,
                });
            }
            return;
        }
        if self.may_preempt(candidate) {
            candidate.plan = self.best_plan(candidate, line, &candidate.offered);
        }
    }

    /// A pod that can run on the CPU does that, and takes nobody's GPU.
    pub(super) fn may_preempt(&self, candidate: &Candidate) -> bool {
        candidate.pod.may_preempt
            && !candidate.demand.may_use_cpu()
            && self.fleet.has_lower_pods_than(&candidate.pod)
    }

    /// The fewest victims are best, and then those of the lowest priority.
    pub(super) fn best_plan(
        &self,
        candidate: &Candidate,
        line: &Line,
        nodes: &[String],
    ) -> Option<Plan> {
        let options = nodes.iter().filter_map(|node| {
            let victims = self.victims_on(node, candidate, line, &[])?;
            Some((node, victims))
        });
        let (node, victims) = options.min_by_key(|(node, victims)| {
            let highest = victims.iter().map(|pod| pod.priority).max();
            (
                victims.len(),
                highest,
                line.has_preemptor_ahead(candidate, node),
            )
        })?;
        let node = node.clone();
        if victims.is_empty() {
            let step = Step::Waiting;
            return Some(Plan { node, step });
        }
        // Only once that other pod is bound will the scheduler say whether the node still suits this one.
        if line.has_preemptor_ahead(candidate, &node) {
            return None;
        }
        let step = Step::Chosen(victims);
        Some(Plan { node, step })
    }

    /// The fewest pods that must go from the node, besides those that are leaving and those with these
    /// UIDs.
    pub(super) fn victims_on(
        &self,
        name: &str,
        candidate: &Candidate,
        line: &Line,
        besides: &[&str],
    ) -> Option<Vec<PodFacts>> {
        let node = self.fleet.nodes().get(name)?;
        let goes_anyway = |pod: &PodFacts| besides.contains(&pod.uid.as_str());
        let occupancy = without(&line.soon(candidate, name)?, &node.leaving(goes_anyway));
        if candidate.demand.fits(&occupancy) {
            return Some(Vec::new());
        }
        if candidate.demand.may_use_cpu() {
            return None;
        }
        let pods = node.bookings().values().map(|booking| &booking.pod);
        let mut going = line.victims.clone();
        going.extend(pods.filter(|pod| goes_anyway(pod)));
        let evictable = self.evictable(node, &candidate.pod, &going)?;
        let chosen = victims::fewest(&candidate.demand, &occupancy, &evictable)?;
        let booking_of = |victim: &Claimant| {
            node.bookings()
                .values()
                .find(|booking| booking.claimant() == *victim)
        };
        let bookings = chosen.iter().filter_map(booking_of);
        Some(bookings.map(|booking| booking.pod.clone()).collect())
    }

    /// The node's pods of lower priority. The lowest come first, then the smallest, then the youngest.
    fn evictable(
        &self,
        node: &Node,
        preemptor: &PodFacts,
        going: &[&PodFacts],
    ) -> Option<Vec<Evictable>> {
        let budgets = self.budgets.as_ref()?;
        let mut lower = Vec::from_iter(node.bookings().values());
        // A pod whose room is only set aside may never be bound, and would be deleted for nothing.
        lower.retain(|Booking { pod, progress, .. }| {
            pod.priority < preemptor.priority
                && pod.gone_by.is_none()
                && !self.spared.contains_key(&pod.uid)
                && *progress != Progress::SetAside
        });
        lower.sort_by_cached_key(|booking| {
            let cards = node.occupancy().cards.iter();
            let size: Bytes = cards.map(|card| booking.share_of(&card.gpu)).sum();
            (booking.pod.priority, size, Reverse(booking.pod.created))
        });
        let evictable = lower.into_iter().map(|booking| Evictable {
            claimant: booking.claimant(),
            protection: budgets.protection_of(&booking.pod, going),
        });
        Some(evictable.collect())
    }
}

/// Room that has been made already is not given up while the pod can still have it.
fn carried_on(plan: Plan, candidate: &Candidate, line: &Line) -> Option<Plan> {
    let step = match plan.step {
        Step::Evicting(_) => return Some(plan),
        Step::Chosen(_) => return None,
        _ if !line.fits_soon(candidate, &plan.node) => return None,
        _ if candidate.offered.contains(&plan.node) => Step::Waiting,
        Step::Waiting => Step::InDoubt,
        Step::InDoubt => return None,
    };
    Some(Plan { step, ..plan })
}
