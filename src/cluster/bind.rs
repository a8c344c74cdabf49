//! Books a pod's room, and binds the pod to its node.

use super::demand::Demand;
use super::fleet::node_of;
use super::node::Booking;
use super::state::{Candidate, Shared};
use crate::error::{Context, Error, Result};
use crate::host::logging::OrLog;
use crate::model::request::{Assignment, Fallback, Key};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, PostParams};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// By then, the API server has given up on a request that it never answered.
const UNANSWERED: Duration = Duration::from_secs(70);
const RETRY: Duration = Duration::from_millis(500);
const CONFLICT: u16 = 409;
const FIRST_SERVER_ERROR: u16 = 500;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Binding {
    pod_name: String,
    pod_namespace: String,
    #[serde(rename = "PodUID")]
    pod_uid: String,
    node: String,
}

pub async fn bind(shared: Arc<Shared>, binding: Binding) -> Result<()> {
    let pods = Api::<Pod>::namespaced(shared.client.clone(), &binding.pod_namespace);
    let mut annotations = BTreeMap::new();
    if let Some(demand) = demand_of(&shared, &pods, &binding).await? {
        let assignment = book(&shared, &binding, demand)?;
        annotations.insert(Key::Assigned.to_string(), assignment.to_string());
    }
    // The API server sets the node and the annotation together, so no bound pod lacks its assignment.
    let body = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "target": {"kind": "Node", "name": binding.node},
        "metadata": {"name": binding.pod_name, "uid": binding.pod_uid, "annotations": annotations},
    });
    let options = PostParams::default();
    let outcome = pods
        .create_subresource::<_, Value>("binding", &binding.pod_name, &options, &body)
        .await;
    if let Err(error) = &outcome {
        let delay = if is_certain_refusal(error) {
            Duration::ZERO
        } else {
            UNANSWERED
        };
        tokio::spawn(settle(shared, pods, binding, delay));
    }
    outcome.map(drop).context("bind the pod")
}

/// `None` for a pod that asks for no GPU.
async fn demand_of(shared: &Shared, pods: &Api<Pod>, binding: &Binding) -> Result<Option<Demand>> {
    if let Some(candidate) = shared.state().candidates.get(&binding.pod_uid) {
        return Ok(Some(candidate.demand.clone()));
    }
    Demand::of(&pods.get(&binding.pod_name).await.context("read the pod")?)
}

fn book(shared: &Shared, binding: &Binding, demand: Demand) -> Result<Assignment> {
    let Binding { pod_uid, node, .. } = binding;
    let mut state = shared.state();
    if state.fleet.is_booked(pod_uid) {
        return Err(Error::host(
            "an earlier binding of this pod is not settled yet",
        ));
    }
    // If only this node has filled up since the filtering, another may still have room.
    let no_node_had_room = state
        .candidates
        .get(pod_uid)
        .is_some_and(Candidate::is_parked);
    let demand = state.fleet.interpret(demand);
    let choice = match state.fleet.place(node, &demand) {
        Some(choice) => choice,
        None if no_node_had_room && demand.request.fallback == Fallback::Cpu => demand.on_cpu(),
        None => return Err(state.fleet.refusal(node, &demand)),
    };
    let assignment = demand.assignment(&choice);
    let booking = Booking {
        name: format!("{}/{}", binding.pod_namespace, binding.pod_name),
        demand,
        choice,
        last_seen: Instant::now(),
    };
    state.fleet.book(node, pod_uid, booking);
    Ok(assignment)
}

fn is_certain_refusal(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => status.code < FIRST_SERVER_ERROR && status.code != CONFLICT,
        _ => false,
    }
}

/// A binding that failed may have gone through all the same. So its room stays booked until the pod
/// itself shows that it is not bound.
async fn settle(shared: Arc<Shared>, pods: Api<Pod>, binding: Binding, delay: Duration) {
    sleep(delay).await;
    let pod = loop {
        match pods
            .get_opt(&binding.pod_name)
            .await
            .or_log("read a pod whose binding failed")
        {
            Some(pod) => break pod,
            None => sleep(RETRY).await,
        }
    };
    let is_bound = pod
        .is_some_and(|pod| pod.uid().as_ref() == Some(&binding.pod_uid) && node_of(&pod).is_some());
    if !is_bound {
        shared.state().fleet.unbook(&binding.pod_uid);
    }
}
