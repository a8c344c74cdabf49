//! The extender's decisions: where a pod may go, who waits for what, and who must make room.
//!
//! Nothing here talks to the API. Filtering sets room aside, for the sake of the next pod's choice. Booking
//! decides again and takes the room in one step, so it cannot overbook.

mod book;
mod budgets;
mod candidate;
mod filter;
mod hold;
mod line;
mod plan;
mod planner;
mod preempt;
mod rating;
mod review;
#[cfg(test)]
pub mod tests;
mod victims;

pub use budgets::Budgets;
pub use candidate::Candidate;
pub use filter::Answer;
pub use preempt::Proposals;
pub use review::Eviction;

use super::demand::Demand;
use super::fleet::Fleet;
use super::pods::{self, PodFacts};
use crate::engines::RUNTIME_NAME;
use crate::error::{Error, Result};
use crate::text::excerpt;
use candidate::Stage;
use hold::HeldSince;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Instant;

#[derive(Default)]
pub struct Schedule {
    pub fleet: Fleet,
    /// The pods that are not bound yet, by UID.
    candidates: HashMap<String, Candidate>,
    /// `None` until the disruption budgets are known. No pod is evicted before then.
    budgets: Option<Budgets>,
    /// The handler of each RuntimeClass, by its name.
    pub handlers: HashMap<String, String>,
    /// Where room was kept at the last review, as each pod's UID and node.
    kept: BTreeSet<(String, String)>,
    held_since: HeldSince,
    /// When the API last refused to evict each pod, by its UID.
    spared: HashMap<String, Instant>,
}

impl Schedule {
    /// Takes in a pod as the API has it.
    pub fn observe(&mut self, pod: &Pod) {
        self.fleet.observe(pod);
        let uid = pod.uid().unwrap_or_default();
        let Some(candidate) = self.candidates.get_mut(&uid) else {
            return;
        };
        let is_pending = pods::node_of(pod).is_none() && pod.metadata.deletion_timestamp.is_none();
        if is_pending && candidate.asks_the_same_as(pod) {
            candidate.nominated = Vec::from_iter(pods::nominated_node(pod));
        } else {
            self.candidates.remove(&uid);
            self.fleet.withdraw(&uid);
        }
    }

    /// For a pod that an earlier extender may have refused. The scheduler would not try it again for minutes.
    pub fn adopt(&mut self, pod: &Pod) {
        let uid = pod.uid().unwrap_or_default();
        if pods::node_of(pod).is_some() || self.candidates.contains_key(&uid) {
            return;
        }
        // A request that cannot be read is refused when the scheduler asks.
        if let Ok(Some(mut candidate)) = self.take_candidate(pod) {
            candidate.stage = Stage::Unheard;
            self.put_back(candidate);
        }
    }

    pub fn forget(&mut self, uid: &str) {
        self.fleet.unbook(uid);
        self.candidates.remove(uid);
    }

    /// Forgets the pods that a listing lacks, but not those that have come since it `started`.
    pub fn forget_unlisted(&mut self, listed: &HashSet<String>, started: Instant) {
        for uid in self.fleet.unseen_since(started) {
            if !listed.contains(&uid) {
                self.fleet.unbook(&uid);
            }
        }
        self.fleet.loads.keep_only(listed);
        self.candidates
            .retain(|uid, candidate| listed.contains(uid) || candidate.asked_at >= started);
    }

    pub fn set_budgets(&mut self, budgets: Budgets) {
        self.budgets = Some(budgets);
    }

    /// The pods that have been refused and still wait.
    pub fn waiting(&self) -> impl Iterator<Item = &Candidate> {
        self.candidates.values().filter(|pod| pod.is_in_line())
    }

    /// Takes the pod out of the line while it is decided on. `None` for a pod that asks for no GPU.
    fn take_candidate(&mut self, pod: &Pod) -> Result<Option<Candidate>> {
        let facts = PodFacts::of(pod);
        let earlier = self.candidates.remove(&facts.uid);
        self.fleet.withdraw(&facts.uid);
        let Some(demand) = Demand::of(pod)? else {
            return Ok(None);
        };
        self.check_handler(pod)?;
        let demand = self.fleet.intern(demand);
        let mut candidate = match earlier {
            Some(earlier) => earlier.renewed(facts, demand),
            None => {
                self.fleet.recent.note(demand.clone(), facts.cpus());
                Candidate::new(facts, demand)
            }
        };
        candidate.nominated = Vec::from_iter(pods::nominated_node(pod));
        Ok(Some(candidate))
    }

    fn put_back(&mut self, candidate: Candidate) {
        self.candidates.insert(candidate.pod.uid.clone(), candidate);
    }

    fn check_handler(&self, pod: &Pod) -> Result<()> {
        let Some(class) = pods::runtime_class(pod) else {
            return Ok(());
        };
        let handler = self.handlers.get(class);
        if class == RUNTIME_NAME || handler.is_none_or(|handler| handler == RUNTIME_NAME) {
            return Ok(());
        }
        Err(Error::request(format!(
            "the pod would run without its GPU, because the RuntimeClass {} is not tfgpu's",
            excerpt(class)
        ))
        .with_remedy("set runtimeClassName: tfgpu"))
    }
}
