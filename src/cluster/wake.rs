//! Has the scheduler try a refused pod again once there is room for it.
//!
//! The scheduler knows nothing of the nodes' reports, but it retries a pod when the pod changes. So
//! tfgpu changes one of the pod's annotations.

use super::fleet::Fleet;
use super::state::{Candidate, Prospect, Shared, State};
use crate::host::logging;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(500);
/// The scheduler tries every pending pod more often than this, so an older candidate has gone.
const FORGET_AFTER: Duration = Duration::from_secs(900);
/// It does not start with `tfgpu.`, so it is not part of the pod's request.
const WOKEN: &str = "tfgpu-scheduler/woken";

struct PodName {
    namespace: String,
    name: String,
}

pub async fn parked_pods(shared: &Shared) -> Infallible {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let pods = unpark(&mut shared.state());
        for pod in pods {
            touch(shared, &pod).await;
        }
    }
}

/// Returns the parked pods that fit now.
fn unpark(state: &mut State) -> Vec<PodName> {
    let eased = std::mem::take(&mut state.fleet.eased);
    state
        .candidates
        .retain(|_, candidate| candidate.filtered_at.elapsed() < FORGET_AFTER);
    let mut unparked = Vec::new();
    for candidate in state.candidates.values_mut() {
        if !eased.is_empty() && fits_now(candidate, &eased, &state.fleet) {
            candidate.prospect = Prospect::Open;
            unparked.push(PodName {
                namespace: candidate.namespace.clone(),
                name: candidate.name.clone(),
            });
        }
    }
    unparked
}

fn fits_now(candidate: &Candidate, eased: &BTreeSet<String>, fleet: &Fleet) -> bool {
    let nodes: Vec<&String> = match &candidate.prospect {
        Prospect::Open => return false,
        Prospect::ParkedOn(offered) => offered
            .iter()
            .filter(|node| eased.contains(*node))
            .collect(),
        Prospect::ParkedEarlier => eased.iter().collect(),
    };
    nodes
        .iter()
        .any(|node| fleet.place(node, &candidate.demand).is_some())
}

async fn touch(shared: &Shared, PodName { namespace, name }: &PodName) {
    let patch =
        Patch::Merge(json!({"metadata": {"annotations": {WOKEN: Timestamp::now().to_string()}}}));
    let pods = Api::<Pod>::namespaced(shared.client.clone(), namespace);
    // A scheduler may patch a pod only through its status.
    if let Err(error) = pods
        .patch_status(name, &PatchParams::default(), &patch)
        .await
    {
        logging::notice(format!("cannot wake {namespace}/{name}: {error}"));
    }
}
