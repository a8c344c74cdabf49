//! Evicts the pods that must make room. The API server itself checks their disruption budgets.

use super::state::Shared;
use crate::cluster::pods::PodFacts;
use crate::cluster::schedule::Eviction;
use crate::error::{Context, Result};
use crate::host::logging::{self, OrLog};
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use kube::api::{Api, PostParams};
use kube::runtime::events::{Event, EventType, Recorder};
use serde_json::{Value, json};

const NOT_FOUND: u16 = 404;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    DryRun,
    Real,
}

pub async fn all_that_are_planned(shared: &Shared) {
    while let Some(eviction) = next(shared) {
        let mut evicted = 0;
        if let Err(error) = carry_out(shared, &eviction, &mut evicted).await {
            logging::notice(error);
        }
        let mut state = shared.state();
        state.counts.evictions += evicted;
        state.schedule.finish_eviction(&eviction, evicted);
    }
}

fn next(shared: &Shared) -> Option<Eviction> {
    shared.state().schedule.start_eviction()
}

async fn carry_out(shared: &Shared, eviction: &Eviction, evicted: &mut usize) -> Result<()> {
    // If one of them may not go, the others would go for nothing.
    for victim in &eviction.victims {
        evict(shared, victim, Mode::DryRun).await?;
    }
    for victim in &eviction.victims {
        evict(shared, victim, Mode::Real).await?;
        *evicted += 1;
        announce(shared, eviction, victim).await;
    }
    Ok(())
}

async fn evict(shared: &Shared, victim: &PodFacts, mode: Mode) -> Result<()> {
    let pods = Api::<Pod>::namespaced(shared.client.clone(), &victim.name.namespace);
    let name = &victim.name.name;
    // A StatefulSet's next pod has the same name.
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
        "deleteOptions": {"preconditions": {"uid": victim.uid}},
    });
    let options = PostParams {
        dry_run: mode == Mode::DryRun,
        ..PostParams::default()
    };
    let outcome = pods.create_subresource::<_, Value>("eviction", name, &options, &body);
    match outcome.await {
        Err(kube::Error::Api(status)) if status.code == NOT_FOUND => Ok(()),
        Err(error) => {
            shared.state().schedule.spare(victim);
            Err(error).context(format!("evict {}", victim.name))
        }
        Ok(_) => Ok(()),
    }
}

/// Like the scheduler's own, the event gives only the preemptor's UID, as it may be another team's pod.
async fn announce(shared: &Shared, eviction: &Eviction, victim: &PodFacts) {
    let Eviction {
        preemptor, node, ..
    } = eviction;
    logging::notice(format!(
        "evicted {} from {node} for {}",
        victim.name, preemptor.name
    ));
    let event = Event {
        type_: EventType::Normal,
        reason: "Preempted".into(),
        note: Some(format!(
            "Preempted by pod {} on node {node}, which has a higher priority and needs its GPU room",
            preemptor.uid
        )),
        action: "Preempting".into(),
        secondary: None,
    };
    let regarding = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Pod".into()),
        namespace: Some(victim.name.namespace.clone()),
        name: Some(victim.name.name.clone()),
        uid: Some(victim.uid.clone()),
        ..ObjectReference::default()
    };
    let recorder = Recorder::new(shared.client.clone(), "tfgpu".into());
    let published = recorder.publish(&event, &regarding).await;
    published.or_log("record a preemption");
}
