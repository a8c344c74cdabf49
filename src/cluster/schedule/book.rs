//! Takes a pod's room on the node that the scheduler has chosen.

use super::candidate::{Offer, RETURN_TIME};
use super::line::Line;
use super::{Candidate, Schedule};
use crate::cluster::demand::{Choice, Demand};
use crate::cluster::node::{Booking, Progress};
use crate::error::{Error, Result};
use k8s_openapi::api::core::v1::Pod;
use std::collections::BTreeMap;
use std::time::Instant;

impl Schedule {
    pub fn is_candidate(&self, uid: &str) -> bool {
        self.candidates.contains_key(uid)
    }

    /// For a pod that this extender has not filtered. Returns whether it asks for a GPU.
    pub fn introduce(&mut self, pod: &Pod) -> Result<bool> {
        if Demand::of(pod)?.is_none() {
            return Ok(false);
        }
        if let Some(candidate) = self.take_candidate(pod)? {
            self.put_back(candidate);
        }
        Ok(true)
    }

    /// The scheduler filters the next pods before it binds this one. They would all be sent to the same
    /// room, and all but one of their bindings would fail.
    pub(super) fn set_aside(&mut self, candidate: &mut Candidate, node: &str) {
        if !self.fleet.is_booked(&candidate.pod.uid)
            && let Some(choice) = Line::of(self).place(candidate, node)
        {
            candidate.is_set_aside = true;
            self.fleet
                .book(node, booking(candidate, choice, Progress::SetAside));
        }
    }

    /// A pod may never come to its binding, as when its volume cannot be made.
    pub(super) fn withdraw_overdue(&mut self) {
        self.fleet.loads.give_up_after(RETURN_TIME);
        for (uid, candidate) in &mut self.candidates {
            if candidate.is_set_aside && candidate.asked_at.elapsed() >= RETURN_TIME {
                candidate.is_set_aside = false;
                self.fleet.withdraw(uid);
            }
        }
    }

    /// Returns the annotations that the binding must write.
    pub fn book(&mut self, uid: &str, node: &str) -> Result<BTreeMap<String, String>> {
        if let Some(candidate) = self.candidates.get_mut(uid) {
            candidate.is_set_aside = false;
            self.fleet.withdraw(uid);
        }
        if self.fleet.is_booked(uid) {
            return Err(Error::host(
                "an earlier binding of this pod is not settled yet",
            ));
        }
        let Some(candidate) = self.candidates.get(uid) else {
            return Err(Error::host("the pod has changed since it was filtered"));
        };
        let choice = choose(&Line::of(self), candidate, node)?;
        let annotations = candidate.demand.annotations(&choice);
        let booking = booking(candidate, choice, Progress::Binding);
        if candidate.held.as_deref() == Some(node) {
            self.held_since.restart(node);
        }
        self.candidates.remove(uid);
        self.fleet.book(node, booking);
        Ok(annotations)
    }
}

fn booking(candidate: &Candidate, choice: Choice, progress: Progress) -> Booking {
    Booking {
        pod: candidate.pod.clone(),
        demand: candidate.demand.clone(),
        choice,
        progress,
        last_seen: Instant::now(),
    }
}

fn choose(line: &Line, candidate: &Candidate, node: &str) -> Result<Choice> {
    if let Some(choice) = line.place(candidate, node) {
        return Ok(choice);
    }
    if must_use_cpu(line, candidate, node) {
        return Ok(candidate.demand.on_cpu());
    }
    Err(line.refusal(candidate, node))
}

/// Room may have appeared on another node since the filtering. The binding then fails, as it does when
/// the other nodes are not known, and the scheduler starts again.
fn must_use_cpu(line: &Line, candidate: &Candidate, node: &str) -> bool {
    let demand = &candidate.demand;
    if !demand.may_use_cpu() || line.fleet.serving(node, demand).is_none() {
        return false;
    }
    let mut offered = candidate.offered.iter();
    candidate.offer == Offer::Full && offered.all(|other| line.fit(candidate, other).is_none())
}
