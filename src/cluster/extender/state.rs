//! What the extender's handlers and its watches share.

use crate::cluster::schedule::Schedule;
use std::sync::{Mutex, MutexGuard, PoisonError};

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
    pub schedule: Schedule,
    pub counts: Counts,
    pub has_listed_reports: bool,
    pub has_listed_pods: bool,
    pub has_listed_nodes: bool,
}

/// What has happened since this extender started.
#[derive(Default)]
pub struct Counts {
    pub bindings: usize,
    pub failed_bindings: usize,
    pub refusals: usize,
    pub evictions: usize,
}

impl State {
    /// Whether the reports, the pods and the nodes have all been listed. Serving any earlier could give away
    /// room that is booked.
    pub fn is_complete(&self) -> bool {
        self.has_listed_reports && self.has_listed_pods && self.has_listed_nodes
    }
}
