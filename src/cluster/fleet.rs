//! Every node's cards with every bound pod's shares on them. All of it comes from the API.

use super::demand::{Choice, Demand};
use super::node_report::Report;
use crate::model::request::Policy;
use crate::model::units::Bytes;
use crate::placement::Card;
use crate::placement::refusal::{Case, Names};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

/// A pod's shares, held from its binding until it ends, whatever its containers do meanwhile.
#[derive(Clone, Debug)]
pub struct Hold {
    /// `namespace/pod`
    pub name: String,
    pub demand: Demand,
    pub choice: Choice,
    pub since: Instant,
}

#[derive(Debug, Default)]
pub struct Node {
    pub report: Report,
    /// In Unix seconds. 0 is no report.
    stale_at: i64,
    /// By pod UID.
    pub holds: BTreeMap<String, Hold>,
    /// The report's, with the holds in place of their pods' leases.
    pub cards: Vec<Card>,
    /// The last demand that was scored here, by its number, and its score.
    scored: Option<(u64, Option<usize>)>,
}

impl Node {
    fn merge(&mut self) {
        self.scored = None;
        self.cards.clone_from(&self.report.cards);
        for card in &mut self.cards {
            let held_here = |holder: usize| {
                let hold = self
                    .report
                    .pods
                    .get(holder)
                    .and_then(|uid| self.holds.get(uid.as_ref()?));
                hold.is_some_and(|hold| {
                    hold.choice
                        .iter()
                        .flatten()
                        .any(|uuid| *uuid == card.gpu.uuid)
                })
            };
            let replaced = card.claims.extract_if(.., |claim| held_here(claim.holder));
            card.outside = card.outside + replaced.map(|claim| claim.used - claim.share).sum();
        }
        for hold in self.holds.values() {
            hold.choice
                .iter()
                .for_each(|gpus| hold.demand.claim(gpus, &mut self.cards));
        }
    }

    /// Why it takes no GPU pod at all.
    pub fn trouble(&self, now: i64) -> Option<&str> {
        match self.stale_at {
            0 => Some(NO_REPORT),
            end if now >= end => Some("the node's report is stale: check its tfgpu-agent"),
            _ => self.report.error.as_deref(),
        }
    }

    fn place(&self, demand: &Demand) -> Option<Choice> {
        demand
            .place(&self.cards, &self.report.links, &self.report.rules)
            .ok()
    }

    /// From 0 to 10, by the room of the cards that the pod would get.
    fn score(&self, demand: &Demand) -> Option<usize> {
        let (rules, choice) = (&self.report.rules, self.place(demand)?);
        let cards = || {
            self.cards
                .iter()
                .filter(|card| choice.iter().any(|gpus| gpus.contains(&card.gpu.uuid)))
        };
        let room: Bytes = cards().map(|card| card.room(rules)).sum();
        let part = room.over(cards().map(|card| card.gpu.capacity).sum());
        let tenths = (1..=10u8)
            .filter(|tenth| part * 10.0 >= f64::from(*tenth))
            .count();
        Some(
            if demand.request.policy.unwrap_or(rules.policy) == Policy::Spread {
                tenths
            } else {
                10 - tenths
            },
        )
    }
}

const NO_REPORT: &str = "no tfgpu-agent reports on the node";

#[derive(Default)]
pub struct Fleet {
    pub nodes: HashMap<String, Node>,
    /// Each held pod's node.
    homes: HashMap<String, String>,
    /// Nodes that may have gained room.
    pub eased: BTreeSet<String>,
    /// The last demand that was scored, and its number.
    asked: (Option<Demand>, u64),
}

/// The node that a pod is bound to.
pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn now() -> i64 {
    crate::host::clock::unix_seconds().cast_signed()
}

impl Fleet {
    /// `None` withdraws the node's report.
    pub fn publish(&mut self, name: &str, published: Option<(Report, i64)>) {
        let node = self.nodes.entry(name.to_owned()).or_default();
        (node.report, node.stale_at) = published.unwrap_or_default();
        node.merge();
        self.eased.insert(name.to_owned());
        if node.stale_at == 0 && node.holds.is_empty() {
            self.nodes.remove(name);
        }
    }

    /// Takes in a pod as the API has it. One that is not bound yet keeps the hold of a binding under way.
    pub fn observe(&mut self, pod: &Pod) {
        let (Some(uid), Some(node)) = (pod.uid(), node_of(pod)) else {
            return;
        };
        if matches!(
            pod.status
                .as_ref()
                .and_then(|status| status.phase.as_deref()),
            Some("Succeeded" | "Failed")
        ) {
            self.release(&uid);
        } else if let Ok(Some(demand)) = Demand::of(pod) {
            let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
            self.hold(
                node,
                &uid,
                Hold {
                    name,
                    choice: demand.assigned(),
                    demand,
                    since: Instant::now(),
                },
            );
        }
    }

    pub fn hold(&mut self, name: &str, uid: &str, hold: Hold) {
        if self.homes.get(uid).is_some_and(|home| home != name) {
            self.release(uid);
        }
        self.homes.insert(uid.to_owned(), name.to_owned());
        let node = self.nodes.entry(name.to_owned()).or_default();
        node.holds.insert(uid.to_owned(), hold);
        node.merge();
    }

    pub fn release(&mut self, uid: &str) {
        let Some(name) = self.homes.remove(uid) else {
            return;
        };
        if let Some(node) = self.nodes.get_mut(&name) {
            node.holds.remove(uid);
            node.merge();
        }
        self.eased.insert(name);
    }

    pub fn is_held(&self, uid: &str) -> bool {
        self.homes.contains_key(uid)
    }

    /// The pods whose hold has not been heard of since `time`.
    pub fn held_before(&self, time: Instant) -> Vec<String> {
        let holds = self.nodes.values().flat_map(|node| &node.holds);
        holds
            .filter(|(_, hold)| hold.since < time)
            .map(|(uid, _)| uid.clone())
            .collect()
    }

    pub fn is_serving(&self, name: &str) -> bool {
        self.nodes
            .get(name)
            .is_some_and(|node| node.trouble(now()).is_none())
    }

    pub fn place(&self, name: &str, demand: &Demand) -> Option<Choice> {
        self.nodes
            .get(name)
            .filter(|node| node.trouble(now()).is_none())?
            .place(demand)
    }

    /// The nodes that the pod fits on, each with its score. Pods come in runs of one kind, and between
    /// two of them few nodes change, so the others are not judged again.
    pub fn scores<'a>(&mut self, names: &'a [String], demand: &Demand) -> Vec<(&'a String, usize)> {
        if self.asked.0.as_ref() != Some(demand) {
            self.asked = (Some(demand.clone()), self.asked.1 + 1);
        }
        let (number, now) = (self.asked.1, now());
        let score = |name: &'a String| {
            let node = self
                .nodes
                .get_mut(name)
                .filter(|node| node.trouble(now).is_none())?;
            let scored = node
                .scored
                .filter(|(of, _)| *of == number)
                .unwrap_or_else(|| (number, node.score(demand)));
            Some((name, node.scored.insert(scored).1?))
        };
        names.iter().filter_map(score).collect()
    }

    /// Why the pod does not fit on the node, in one line.
    pub fn refusal(&self, name: &str, demand: &Demand) -> String {
        let Some(node) = self.nodes.get(name) else {
            return NO_REPORT.into();
        };
        let (request, rules) = (&demand.request, &node.report.rules);
        match (
            node.trouble(now()),
            demand.place(&node.cards, &node.report.links, rules),
        ) {
            (Some(why), _) => why.into(),
            (None, Ok(_)) => "room has just appeared".into(),
            (None, Err(cards)) => {
                let names = Names {
                    holder: &|_| Default::default(),
                    outsider: &|_| String::new(),
                };
                let whole = Case {
                    request,
                    cards: &cards,
                    rules,
                    names,
                }
                .error()
                .message();
                let each = if demand.slots.len() > 1 {
                    format!(
                        " ({} containers each take a share: see tfgpu.containers)",
                        demand.slots.len()
                    )
                } else {
                    String::new()
                };
                format!("{}{each}", whole.lines().next().unwrap_or_default())
            }
        }
    }
}
