//! Every node, with every bound pod's shares on it. All of it comes from the API.

use super::demand::Demand;
use super::load::Loads;
use super::node::{Booking, MOST_KINDS, Node, Progress};
use super::node_report::Published;
use super::pods::{PodFacts, has_ended, node_of};
use super::usual::{Recent, Usual};
use k8s_openapi::api::core::v1::Pod;
use log::debug;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

#[derive(Default)]
pub struct Fleet {
    nodes: HashMap<String, Node>,
    /// The node of each booked pod, by the pod's UID.
    node_of_pod: HashMap<String, String>,
    /// The nodes that may have gained room since this was last taken.
    pub eased: BTreeSet<String>,
    /// The distinct demands of recent pods, the latest first.
    kinds: VecDeque<Arc<Demand>>,
    pub loads: Loads,
    pub recent: Recent,
    usual: Usual,
}

impl Fleet {
    pub fn nodes(&self) -> &HashMap<String, Node> {
        &self.nodes
    }

    pub fn bookings(&self) -> impl Iterator<Item = &Booking> {
        self.nodes
            .values()
            .flat_map(|node| node.bookings().values())
    }

    fn change(&mut self, name: &str) -> &mut Node {
        self.nodes.entry(name.to_owned()).or_default()
    }

    /// `None` withdraws the node's report.
    pub fn publish(&mut self, name: &str, published: Option<Published>) {
        self.change(name).publish(published);
        self.ease(name);
    }

    /// Notes that the node may have gained room, and forgets it once nothing is left of it.
    fn ease(&mut self, name: &str) {
        let node = self.change(name);
        if node.report().is_none() && node.bookings().is_empty() {
            self.nodes.remove(name);
        }
        self.eased.insert(name.to_owned());
    }

    /// Takes in a pod as the API has it. A pod that is not bound yet keeps any booking that it has,
    /// because its binding is under way.
    pub fn observe(&mut self, pod: &Pod) {
        let Some(name) = node_of(pod) else {
            return;
        };
        let facts = PodFacts::of(pod);
        if has_ended(pod) {
            return self.unbook(&facts.uid);
        }
        self.loads.add(&facts, name);
        // Editing a bound pod's annotations does not change what its containers hold.
        if let Some(node) = self.nodes.get_mut(name)
            && node.refresh(&facts)
        {
            return;
        }
        match Demand::of(pod) {
            Ok(Some(demand)) => {
                let demand = Arc::new(demand);
                // The pods that are running teach an extender that has just started.
                if !self.is_booked(&facts.uid) {
                    self.recent.note(demand.clone(), facts.cpus());
                }
                let booking = Booking {
                    pod: facts,
                    choice: demand.assigned(),
                    demand,
                    progress: Progress::Confirmed,
                    last_seen: Instant::now(),
                };
                self.book(name, booking);
            }
            Ok(None) => {}
            Err(error) => debug!("cannot read the request of {}: {error}", facts.name),
        }
    }

    /// Takes in the CPUs of any scheduler's pod.
    pub fn count_load(&mut self, pod: &Pod) {
        let facts = PodFacts::of(pod);
        match node_of(pod) {
            Some(_) if has_ended(pod) => self.loads.remove(&facts.uid),
            Some(node) => self.loads.add(&facts, node),
            None => {}
        }
    }

    pub fn usual(&self) -> &Usual {
        &self.usual
    }

    /// Revises the usual requests, if enough pods have come since the last time.
    pub fn learn(&mut self) {
        if !self.recent.has_news() {
            return;
        }
        let cards = self.nodes.values().flat_map(|node| &node.occupancy().cards);
        let mut capacities = Vec::from_iter(cards.map(|card| card.gpu.capacity));
        capacities.sort();
        let Some(median) = capacities.get(capacities.len() / 2) else {
            return;
        };
        self.usual = self.recent.learn(*median);
        self.nodes.values_mut().for_each(Node::forget_answers);
    }

    pub fn book(&mut self, node: &str, booking: Booking) {
        let uid = &booking.pod.uid;
        if self
            .node_of_pod
            .get(uid)
            .is_some_and(|earlier| earlier != node)
        {
            self.unbook(uid);
        }
        self.loads.add(&booking.pod, node);
        self.node_of_pod.insert(uid.clone(), node.to_owned());
        self.change(node).book(booking);
    }

    pub fn unbook(&mut self, uid: &str) {
        self.loads.remove(uid);
        if let Some(node) = self.node_of_pod.remove(uid) {
            self.change(&node).unbook(uid);
            self.ease(&node);
        }
    }

    /// Frees whatever was set aside for a pod that is not bound.
    pub fn withdraw(&mut self, uid: &str) {
        let node = self
            .node_of_pod
            .get(uid)
            .and_then(|name| self.nodes.get(name));
        let booking = node.and_then(|node| node.bookings().get(uid));
        if booking.is_none_or(|booking| booking.progress == Progress::SetAside) {
            self.unbook(uid);
        }
    }

    /// For a pod that has been evicted, before the watch shows that.
    pub fn mark_leaving(&mut self, uid: &str) {
        if let Some(node) = self.node_of_pod.get(uid).cloned() {
            self.change(&node).mark_leaving(uid);
        }
    }

    pub fn is_booked(&self, uid: &str) -> bool {
        self.node_of_pod.contains_key(uid)
    }

    /// The UIDs of the booked pods that have not been seen since `time`.
    pub fn unseen_since(&self, time: Instant) -> Vec<String> {
        let unseen = self.bookings().filter(|booking| booking.last_seen < time);
        unseen.map(|booking| booking.pod.uid.clone()).collect()
    }

    pub fn has_lower_pods_than(&self, pod: &PodFacts) -> bool {
        let mut bookings = self.bookings();
        bookings.any(|booking| booking.pod.priority < pod.priority)
    }

    /// `None` for a node that cannot serve the pod, however much room it has.
    pub fn serving(&self, name: &str, demand: &Demand) -> Option<&Node> {
        let node = self.nodes.get(name);
        node.filter(|node| node.obstacle(demand).is_none())
    }

    /// Equal demands come back as one `Arc`, by which the nodes know their earlier answers.
    pub fn intern(&mut self, demand: Demand) -> Arc<Demand> {
        if let Some(kind) = self.kinds.iter().find(|kind| ***kind == demand) {
            return kind.clone();
        }
        let kind = Arc::new(demand);
        self.kinds.truncate(MOST_KINDS - 1);
        self.kinds.push_front(kind.clone());
        kind
    }
}
