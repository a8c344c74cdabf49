//! What the extender's handlers and its watches share.

use super::demand::Demand;
use super::fleet::Fleet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub struct Shared {
    pub client: kube::Client,
    state: Mutex<State>,
}

impl Shared {
    pub fn new(client: kube::Client) -> Self {
        let state = Mutex::default();
        Self { client, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub struct State {
    pub fleet: Fleet,
    /// By the pod's UID.
    pub candidates: HashMap<String, Candidate>,
    pub has_listed_reports: bool,
    pub has_listed_pods: bool,
}

impl State {
    /// Whether the reports and the pods have both been listed. Serving any earlier could give away
    /// room that is booked.
    pub fn is_complete(&self) -> bool {
        self.has_listed_reports && self.has_listed_pods
    }

    pub fn forget(&mut self, uid: &str) {
        self.fleet.unbook(uid);
        self.candidates.remove(uid);
    }
}

/// A pod that is not bound yet. It is remembered because the call to bind does not describe it.
pub struct Candidate {
    pub namespace: String,
    pub name: String,
    pub demand: Demand,
    pub prospect: Prospect,
    pub filtered_at: Instant,
}

/// How a pod's last filtering went.
pub enum Prospect {
    /// Some node had room.
    Open,
    /// None of these nodes, which the scheduler offered, had room.
    ParkedOn(Vec<String>),
    /// It was pending before this extender started, so the nodes that suit it are not known.
    ParkedEarlier,
}

impl Candidate {
    pub fn new(pod: &Pod, demand: Demand, prospect: Prospect) -> Self {
        Self {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            demand,
            prospect,
            filtered_at: Instant::now(),
        }
    }

    pub fn is_parked(&self) -> bool {
        !matches!(self.prospect, Prospect::Open)
    }
}
