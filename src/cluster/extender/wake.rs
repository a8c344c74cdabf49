//! Has the scheduler try a refused pod again.
//!
//! The scheduler knows nothing of the nodes' reports, but it retries a pod when the pod changes. So
//! tfgpu changes one of the pod's annotations.

use super::state::Shared;
use crate::cluster::pods::PodName;
use crate::host::logging;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;

/// This annotation does not start with `tfgpu.`, so it is not part of the pod's request.
const WOKEN: &str = "tfgpu-scheduler/woken";

pub async fn pod(shared: &Shared, pod: &PodName) {
    let patch =
        Patch::Merge(json!({"metadata": {"annotations": {WOKEN: Timestamp::now().to_string()}}}));
    let pods = Api::<Pod>::namespaced(shared.client.clone(), &pod.namespace);
    // A scheduler may patch a pod only through its status.
    if let Err(error) = pods
        .patch_status(&pod.name, &PatchParams::default(), &patch)
        .await
    {
        logging::notice(format!("cannot wake {pod}: {error}"));
    }
}
