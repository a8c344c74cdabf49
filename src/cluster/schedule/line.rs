//! What the waiting pods leave for a pod that comes after them.
//!
//! As on a host, a waiter that fits counts as promised, and one that does not fit closes the GPUs that
//! it waits for. It does so only on the nodes that are kept for it.

use super::plan::Plan;
use super::{Candidate, Schedule};
use crate::cluster::demand::{Choice, Demand};
use crate::cluster::fit::Fit;
use crate::cluster::fleet::Fleet;
use crate::cluster::node::{Node, without};
use crate::cluster::pods::PodFacts;
use crate::error::Error;
use crate::placement::{Card, Claimant, Hold, Occupancy};
use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

pub struct Line<'a> {
    pub fleet: &'a Fleet,
    /// For each node, the pods for which room is kept there, first in line first.
    kept: HashMap<&'a str, Vec<&'a Candidate>>,
    /// The pods that are about to be evicted.
    pub victims: Vec<&'a PodFacts>,
}

impl<'a> Line<'a> {
    pub fn of(schedule: &'a Schedule) -> Self {
        let mut kept: HashMap<&str, Vec<&Candidate>> = HashMap::new();
        let mut victims = Vec::new();
        for waiter in schedule.waiting() {
            for node in waiter.kept_nodes() {
                kept.entry(node).or_default().push(waiter);
            }
            victims.extend(waiter.plan.iter().flat_map(Plan::victims));
        }
        for waiters in kept.values_mut() {
            waiters.sort_by_key(|waiter| waiter.pod.rank());
        }
        Self {
            fleet: &schedule.fleet,
            kept,
            victims,
        }
    }

    fn ahead_of(&self, candidate: &Candidate, name: &str) -> &[&'a Candidate] {
        let waiters = self.kept.get(name).map_or(&[][..], Vec::as_slice);
        let ahead = waiters.partition_point(|waiter| waiter.pod.rank() < candidate.pod.rank());
        &waiters[..ahead]
    }

    pub fn has_preemptor_ahead(&self, candidate: &Candidate, name: &str) -> bool {
        let mut ahead = self.ahead_of(candidate, name).iter();
        ahead.any(|waiter| waiter.has_room_coming())
    }

    /// The node's pods that are on their way out.
    pub fn leaving(&self, node: &Node) -> Vec<Claimant> {
        node.leaving(|pod| self.victims.iter().any(|victim| victim.uid == pod.uid))
    }

    /// The node's GPUs as the pod finds them now. `None` if the node cannot serve it.
    pub fn now(&self, candidate: &Candidate, name: &str) -> Option<Cow<'a, Occupancy>> {
        let node = self.fleet.serving(name, &candidate.demand)?;
        let mut occupancy = Cow::Borrowed(node.occupancy());
        for waiter in self.ahead_of(candidate, name) {
            keep_room(&waiter.demand, occupancy.to_mut(), &self.leaving(node));
        }
        Some(occupancy)
    }

    /// The node's GPUs once the pods that are on their way out have gone.
    pub fn soon(&self, candidate: &Candidate, name: &str) -> Option<Occupancy> {
        let leaving = self.leaving(self.fleet.nodes().get(name)?);
        Some(without(self.now(candidate, name)?.as_ref(), &leaving))
    }

    pub fn fits_soon(&self, candidate: &Candidate, name: &str) -> bool {
        let soon = self.soon(candidate, name);
        soon.is_some_and(|occupancy| candidate.demand.fits(&occupancy))
    }

    pub fn place(&self, candidate: &Candidate, name: &str) -> Option<Choice> {
        let occupancy = self.now(candidate, name)?;
        candidate.demand.place(&occupancy).ok()
    }

    /// `None` if the pod does not fit.
    pub fn fit(&self, candidate: &Candidate, name: &str) -> Option<Fit> {
        let demand = &candidate.demand;
        let usual = self.fleet.usual();
        let with_no_line = self.fleet.serving(name, demand)?.fit(demand, usual)?;
        if self.ahead_of(candidate, name).is_empty() {
            return Some(with_no_line);
        }
        Fit::of(demand, self.now(candidate, name)?.as_ref(), usual)
    }

    /// Why the pod does not fit on the node, in one line.
    pub fn refusal(&self, candidate: &Candidate, name: &str) -> Error {
        let demand = &candidate.demand;
        let unknown = Node::default();
        let node = self.fleet.nodes().get(name).unwrap_or(&unknown);
        if let Some(obstacle) = node.obstacle(demand) {
            return obstacle;
        }
        if let Some(plan) = &candidate.plan
            && plan.node == name
        {
            return Error::no_room("room is kept for this pod, once other pods have shut down");
        }
        if node.fit(demand, self.fleet.usual()).is_some() {
            return Error::no_room("the room is kept for a pod that is ahead in line");
        }
        node.refusal(demand)
    }
}

fn keep_room(demand: &Demand, occupancy: &mut Occupancy, leaving: &[Claimant]) {
    let choice = match demand.place(occupancy) {
        Ok(choice) => Some(choice),
        Err(_) => demand.place(&without(occupancy, leaving)).ok(),
    };
    match choice {
        Some(choice) => choice.iter().for_each(|gpus| demand.claim(gpus, occupancy)),
        None if demand.may_use_cpu() => {}
        None => keep_cards(demand, occupancy),
    }
}

fn keep_cards(demand: &Demand, occupancy: &mut Occupancy) {
    let drained: Vec<Card> = occupancy.cards.iter().map(Card::drained).collect();
    let hold = Hold {
        request: &demand.request,
        // No message names the pod, because it may be in another team's namespace.
        waiter: Claimant::Unnamed,
        // Pods have no time limit that tfgpu knows of, so none may slip past.
        backfill: Duration::ZERO,
    };
    hold.keep_cards(&mut occupancy.cards, &drained, &occupancy.rules);
}
