//! Every node, with every bound pod's shares on it. All of it comes from the API.

use super::demand::{Choice, Demand};
use super::node::{Booking, Node};
use super::node_report::Published;
use crate::error::Error;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use log::debug;
use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

#[derive(Default)]
pub struct Fleet {
    nodes: HashMap<String, Node>,
    /// The node of each booked pod, by the pod's UID.
    node_of_pod: HashMap<String, String>,
    /// The nodes that may have gained room since this was last taken.
    pub eased: BTreeSet<String>,
    /// Pods come in runs of one kind, and few nodes change between two of them. So the scores for the
    /// last demand are kept, by node, until that node changes.
    scored_demand: Option<Demand>,
    scores: HashMap<String, Option<u8>>,
}

/// The node that a pod is bound to.
pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

fn has_ended(pod: &Pod) -> bool {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}

impl Fleet {
    pub fn nodes(&self) -> &HashMap<String, Node> {
        &self.nodes
    }

    fn change(&mut self, name: &str) -> &mut Node {
        self.scores.remove(name);
        self.nodes.entry(name.to_owned()).or_default()
    }

    /// `None` withdraws the node's report.
    pub fn publish(&mut self, name: &str, published: Option<Published>) {
        let node = self.change(name);
        node.publish(published);
        if node.report().is_none() && node.bookings().is_empty() {
            self.nodes.remove(name);
        }
        self.eased.insert(name.to_owned());
    }

    /// Takes in a pod as the API has it. A pod that is not bound yet keeps any booking that it has,
    /// because its binding is under way.
    pub fn observe(&mut self, pod: &Pod) {
        let (Some(uid), Some(node)) = (pod.uid(), node_of(pod)) else {
            return;
        };
        if has_ended(pod) {
            return self.unbook(&uid);
        }
        let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
        match Demand::of(pod) {
            Ok(Some(demand)) => self.book(
                node,
                &uid,
                Booking {
                    name,
                    choice: demand.assigned(),
                    demand,
                    last_seen: Instant::now(),
                },
            ),
            Ok(None) => {}
            Err(error) => debug!("cannot read the request of {name}: {error}"),
        }
    }

    pub fn book(&mut self, node: &str, uid: &str, booking: Booking) {
        if self
            .node_of_pod
            .get(uid)
            .is_some_and(|earlier| earlier != node)
        {
            self.unbook(uid);
        }
        self.node_of_pod.insert(uid.to_owned(), node.to_owned());
        self.change(node).book(uid, booking);
    }

    pub fn unbook(&mut self, uid: &str) {
        if let Some(node) = self.node_of_pod.remove(uid) {
            self.change(&node).unbook(uid);
            self.eased.insert(node);
        }
    }

    pub fn is_booked(&self, uid: &str) -> bool {
        self.node_of_pod.contains_key(uid)
    }

    /// The UIDs of the booked pods that have not been seen since `time`.
    pub fn unseen_since(&self, time: Instant) -> Vec<String> {
        self.nodes
            .values()
            .flat_map(Node::bookings)
            .filter(|(_, booking)| booking.last_seen < time)
            .map(|(uid, _)| uid.clone())
            .collect()
    }

    /// `None` for a node that takes no GPU pod at all.
    pub fn serving(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).filter(|node| node.trouble().is_none())
    }

    /// Lets `tfgpu.model=A10` mean only the A10, even on a node that has none, if any node has one.
    pub fn interpret(&self, mut demand: Demand) -> Demand {
        if let Some(models) = &mut demand.request.model {
            let first_cards = self
                .nodes
                .values()
                .filter_map(|node| node.occupancy().cards.first());
            first_cards.for_each(|card| models.consider(&card.models_on_host));
        }
        demand
    }

    pub fn place(&self, name: &str, demand: &Demand) -> Option<Choice> {
        self.serving(name)?.place(demand)
    }

    /// The nodes that the pod fits on, each with its score.
    pub fn scores<'a>(&mut self, names: &'a [String], demand: &Demand) -> Vec<(&'a String, u8)> {
        if self.scored_demand.as_ref() != Some(demand) {
            self.scored_demand = Some(demand.clone());
            self.scores.clear();
        }
        names
            .iter()
            .filter_map(|name| Some((name, self.score(name, demand)?)))
            .collect()
    }

    fn score(&mut self, name: &str, demand: &Demand) -> Option<u8> {
        let node = self.serving(name)?;
        if let Some(score) = self.scores.get(name) {
            return *score;
        }
        let score = node.score(demand);
        self.scores.insert(name.to_owned(), score);
        score
    }

    /// Why the pod does not fit on the node, in one line.
    pub fn refusal(&self, name: &str, demand: &Demand) -> Error {
        match self.nodes.get(name) {
            Some(node) => node.refusal(demand),
            None => Node::default().refusal(demand),
        }
    }
}
