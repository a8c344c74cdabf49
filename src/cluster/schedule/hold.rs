//! Chooses the node whose GPUs a waiting pod holds.
//!
//! The first in line holds only one node, or a pod that waits long would idle the whole cluster. A later
//! pod holds a node too if it could use none of those that are held, so each pool has its own first.

use super::{Candidate, Schedule};
use crate::cluster::demand::Demand;
use crate::cluster::distance::{Distance, Obstacle};
use crate::cluster::fleet::Fleet;
use crate::host::clock;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A service does not end by itself, so a pod holds a node that has one in the way only until it is this
/// old. That is time enough for a rollout or a scaling down that is under way.
const PATIENCE_WITH_SERVICES_SECONDS: i64 = 600;
/// A job too may never end. A node that has been held this long in vain takes pods for as long again.
const LONGEST_HOLD: Duration = Duration::from_secs(24 * 3600);

/// Since when each node has been held without making room. It is counted by node, or the waiting pods
/// would keep one idle in turn.
#[derive(Default)]
pub struct HeldSince(pub(super) HashMap<String, Instant>);

impl HeldSince {
    fn is_resting(&self, node: &str) -> bool {
        self.0
            .get(node)
            .is_some_and(|at| at.elapsed() >= LONGEST_HOLD)
    }

    fn update(&mut self, held: Vec<String>) {
        let rest = LONGEST_HOLD..2 * LONGEST_HOLD;
        self.0.retain(|node, at| {
            rest.contains(&at.elapsed()) || (at.elapsed() < LONGEST_HOLD && held.contains(node))
        });
        for node in held {
            self.0.entry(node).or_insert_with(Instant::now);
        }
    }

    /// For a node that has made room for the pod that held it.
    pub fn restart(&mut self, node: &str) {
        self.0.remove(node);
    }
}

impl Schedule {
    /// Gives each hold to the pod whose turn it is.
    pub(super) fn choose_holds(&mut self) {
        let cleared = self.nodes_being_cleared();
        let mut line: Vec<&mut Candidate> = self.candidates.values_mut().collect();
        line.sort_by(|a, b| a.pod.rank().cmp(&b.pod.rank()));
        let mut held_ahead = Vec::new();
        for candidate in line {
            candidate.held = choose(
                &self.fleet,
                &self.held_since,
                candidate,
                &held_ahead,
                &cleared,
            );
            held_ahead.extend(candidate.held.clone());
        }
        self.held_since.update(held_ahead);
    }

    /// Chooses the hold of one pod that has just been refused, so that it need not wait for the next
    /// review.
    pub(super) fn choose_hold(&self, candidate: &mut Candidate) {
        let demand = &candidate.demand;
        let mut offered = candidate.offered.iter();
        candidate.is_servable = offered.any(|name| distance(&self.fleet, name, demand).is_some());

        let ahead = self.waiting();
        let ahead = ahead.filter(|other| other.pod.rank() < candidate.pod.rank());
        let held_ahead: Vec<String> = ahead.filter_map(|other| other.held.clone()).collect();
        let cleared = self.nodes_being_cleared();
        candidate.held = choose(
            &self.fleet,
            &self.held_since,
            candidate,
            &held_ahead,
            &cleared,
        );
    }

    /// Where room is being made for a preemptor.
    fn nodes_being_cleared(&self) -> BTreeSet<String> {
        let preemptors = self.waiting().filter(|pod| pod.has_room_coming());
        preemptors
            .flat_map(Candidate::kept_nodes)
            .cloned()
            .collect()
    }
}

/// Whether a node may still be kept idle for the pod, with this in its way.
fn may_wait(candidate: &Candidate, obstacle: Obstacle, is_resting: bool) -> bool {
    let age = clock::unix_seconds().cast_signed() - candidate.pod.created;
    match obstacle {
        Obstacle::Nothing => true,
        Obstacle::Jobs => !is_resting,
        Obstacle::Services => !is_resting && age < PATIENCE_WITH_SERVICES_SECONDS,
    }
}

fn choose(
    fleet: &Fleet,
    held_since: &HeldSince,
    candidate: &Candidate,
    held_ahead: &[String],
    cleared: &BTreeSet<String>,
) -> Option<String> {
    let demand = &candidate.demand;
    let needs_hold = candidate.is_servable && !candidate.has_room_coming() && !demand.may_use_cpu();
    if !needs_hold || !candidate.is_in_line() {
        return None;
    }
    let mut shared = held_ahead
        .iter()
        .filter(|name| candidate.offered.contains(name));
    if shared.any(|name| distance(fleet, name, demand).is_some()) {
        return None;
    }
    let offered = candidate.offered.iter();
    let usable = offered.filter_map(|name| Some((name, distance(fleet, name, demand)?)));
    let hopeful = usable.filter(|(name, distance)| {
        may_wait(candidate, distance.obstacle, held_since.is_resting(name))
    });
    let nearest = hopeful.min_by_key(|(name, distance)| {
        // A hold moves only to a node that is really nearer, because moving it gives up what has drained.
        let is_a_move = candidate.held.as_ref() != Some(name);
        // Closing the room that a preemptor has made would waste its victims.
        let is_anothers = is_a_move && cleared.contains(*name);
        (is_anothers, *distance, is_a_move)
    });
    nearest.map(|(name, _)| name.clone())
}

/// `None` unless the pod would fit on the node once everything there had ended.
fn distance(fleet: &Fleet, name: &str, demand: &Arc<Demand>) -> Option<Distance> {
    fleet.serving(name, demand)?.distance(demand)
}
