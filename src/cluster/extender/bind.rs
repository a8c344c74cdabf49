//! Books a pod's room, and binds the pod to its node.

use super::state::Shared;
use crate::cluster::pods::node_of;
use crate::error::{Context, Result};
use crate::host::logging::OrLog;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, PostParams};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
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
    let annotations = book(&shared, &pods, &binding).await?;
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

/// Returns the annotations to write. A pod that asks for no GPU gets none.
async fn book(
    shared: &Shared,
    pods: &Api<Pod>,
    binding: &Binding,
) -> Result<BTreeMap<String, String>> {
    if !shared.state().schedule.is_candidate(&binding.pod_uid) {
        let pod = pods.get(&binding.pod_name).await.context("read the pod")?;
        let asks_for_gpu = shared.state().schedule.introduce(&pod)?;
        if !asks_for_gpu {
            return Ok(BTreeMap::new());
        }
    }
    shared
        .state()
        .schedule
        .book(&binding.pod_uid, &binding.node)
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
        let answer = pods.get_opt(&binding.pod_name).await;
        if let Some(pod) = answer.or_log("read a pod whose binding failed") {
            break pod;
        }
        sleep(RETRY).await;
    };
    let is_bound = pod
        .is_some_and(|pod| pod.uid().as_ref() == Some(&binding.pod_uid) && node_of(&pod).is_some());
    if !is_bound {
        shared.state().schedule.fleet.unbook(&binding.pod_uid);
    }
}
