//! Chooses the node whose GPUs a waiting pod holds.
//!
//! The first in line holds only one node, or a pod that waits long would idle the whole cluster. A later
//! pod holds a node too if it could use none of those that are held, so each pool has its own first.

use super::{Candidate, Schedule};
use crate::cluster::demand::Demand;
use crate::cluster::fleet::Fleet;
use crate::cluster::node::{Node, without};
use crate::model::units::Bytes;
use crate::placement::{Card, fits};
use std::collections::BTreeSet;

/// What must end before a pod fits on a node. The nearest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Nothing,
    /// Pods that end by themselves.
    Jobs,
    Services,
}

impl Schedule {
    /// Gives each hold to the pod whose turn it is.
    pub(super) fn choose_holds(&mut self) {
        let cleared = self.nodes_being_cleared();
        let mut line: Vec<&mut Candidate> = self.candidates.values_mut().collect();
        line.sort_by(|a, b| a.pod.rank().cmp(&b.pod.rank()));
        let mut held_ahead = Vec::new();
        for candidate in line {
            candidate.held = choose(&self.fleet, candidate, &held_ahead, &cleared);
            held_ahead.extend(candidate.held.clone());
        }
    }

    /// Chooses the hold of one pod that has just been refused, so that it need not wait for the next
    /// review.
    pub(super) fn choose_hold(&self, candidate: &mut Candidate) {
        let demand = &candidate.demand;
        let mut offered = candidate.offered.iter();
        candidate.is_servable = offered.any(|name| could_serve(&self.fleet, name, demand));

        let ahead = self.waiting();
        let ahead = ahead.filter(|other| other.pod.rank() < candidate.pod.rank());
        let held_ahead: Vec<String> = ahead.filter_map(|other| other.held.clone()).collect();
        let cleared = self.nodes_being_cleared();
        candidate.held = choose(&self.fleet, candidate, &held_ahead, &cleared);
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

fn choose(
    fleet: &Fleet,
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
    if shared.any(|name| could_serve(fleet, name, demand)) {
        return None;
    }
    let mut usable = Vec::from_iter(&candidate.offered);
    usable.retain(|name| could_serve(fleet, name, demand));
    let nearest = usable.into_iter().min_by_key(|name| {
        let node = &fleet.nodes()[*name];
        // A hold moves only to a node that is really nearer, because moving it gives up what has drained.
        let is_a_move = candidate.held.as_ref() != Some(name);
        // Closing the room that a preemptor has made would waste its victims.
        let is_anothers = is_a_move && cleared.contains(*name);
        (
            is_anothers,
            obstacle(node, demand),
            shortfall(node, demand),
            is_a_move,
        )
    });
    nearest.cloned()
}

/// Whether the pod would fit on the node once everything there had ended.
fn could_serve(fleet: &Fleet, name: &str, demand: &Demand) -> bool {
    let node = fleet.serving(name, demand);
    node.is_some_and(|node| demand.fits(&node.occupancy().with_each_card(Card::drained)))
}

fn obstacle(node: &Node, demand: &Demand) -> Obstacle {
    if demand.fits(node.occupancy()) {
        return Obstacle::Nothing;
    }
    let jobs = node.leaving(|pod| !pod.is_service);
    if demand.fits(&without(node.occupancy(), &jobs)) {
        return Obstacle::Jobs;
    }
    Obstacle::Services
}

/// How much of others' shares must end on the node's emptiest GPUs.
fn shortfall(node: &Node, demand: &Demand) -> Bytes {
    let request = &demand.request;
    let occupancy = node.occupancy();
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
