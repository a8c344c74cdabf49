//! The extender's and a host's own decisions, on GPUs that exist only in memory.

use super::node_report::{NodeReport, Published};
use super::schedule::{Answer, Schedule};
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::request::Request;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::placement::{Admission, Card, Claimant, Decision, Occupancy, decide};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use std::collections::BTreeMap;

/// Idle GPUs with the default rules.
fn host(model: &str, capacities_mib: &[u64]) -> HostState {
    let mut state = HostState::default();
    state.inventory.count = capacities_mib.len();
    for (index, mib) in (0..).zip(capacities_mib) {
        state.inventory.gpus.push(Gpu {
            index,
            uuid: GpuUuid(format!("GPU-{index:08x}")),
            name: model.to_owned(),
            capacity: Bytes::mib(*mib),
            ..Gpu::default()
        });
    }
    state
}

/// What the agent of an idle node would publish.
pub fn report(model: &str, capacities_mib: &[u64]) -> String {
    serde_json::json!(NodeReport::of(&host(model, capacities_mib))).to_string()
}

#[derive(Default)]
pub struct Extender(Schedule);

impl Extender {
    pub fn add_node(&mut self, node: &Node, model: &str, capacities_mib: &[u64]) {
        let published = Published {
            report: NodeReport::of(&host(model, capacities_mib)),
            stale_at: i64::MAX,
        };
        self.0.fleet.publish(&node.name_any(), Some(published));
        self.0.fleet.loads.observe_node(node);
    }

    /// The nodes among which the scheduler may choose. A pod that is refused is deleted.
    pub fn filter(&mut self, pod: &Pod, offered: Vec<String>) -> Vec<String> {
        match self.0.filter(pod, offered) {
            Answer::Accepted(nodes) => nodes,
            Answer::Refused(_) => {
                self.0.forget(&pod.uid().unwrap_or_default());
                Vec::new()
            }
        }
    }

    /// Books the pod if it was filtered and has a GPU, and takes it in as the watch would then show it.
    pub fn bind(&mut self, mut pod: Pod, node: &str) -> Result<(), String> {
        let uid = pod.uid().unwrap_or_default();
        if self.0.is_candidate(&uid) {
            let annotations = self.0.book(&uid, node).map_err(|error| error.to_string())?;
            pod.annotations_mut().extend(annotations);
        }
        pod.spec.get_or_insert_default().node_name = Some(node.to_owned());
        self.0.observe(&pod);
        Ok(())
    }
}

pub struct Server {
    occupancy: Occupancy,
    /// Of a GPU that has any job, in percent.
    utilization: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Alone,
    BesideAnother,
    Refused,
}

impl Server {
    pub fn new(capacities_mib: &[u64], utilization: u32) -> Self {
        Self {
            occupancy: Occupancy::before_queue(&host("", capacities_mib), None),
            utilization,
        }
    }

    pub fn start(
        &mut self,
        job: &str,
        annotations: &BTreeMap<String, String>,
    ) -> Result<Start, String> {
        let request = Request::from_annotations(annotations).map_err(|error| error.to_string())?;
        let request = request.unwrap_or_default();
        for card in &mut self.occupancy.cards {
            card.gpu.utilization = (!card.claims.is_empty()).then_some(self.utilization);
        }
        let Decision::Grant(placement) = decide(&self.occupancy, &Admission::new(&request)) else {
            return Ok(Start::Refused);
        };
        let is_granted = |card: &&mut Card| {
            placement
                .gpus
                .iter()
                .any(|granted| granted.gpu.uuid == card.gpu.uuid)
        };
        let mut start = Start::Alone;
        for card in self.occupancy.cards.iter_mut().filter(is_granted) {
            if !card.claims.is_empty() {
                start = Start::BesideAnother;
            }
            card.claim(&request, Claimant::Pod(job.to_owned()));
        }
        Ok(start)
    }

    pub fn end(&mut self, job: &str) {
        self.occupancy = self
            .occupancy
            .with_each_card(|card| card.without(&[Claimant::Pod(job.to_owned())]));
    }
}
