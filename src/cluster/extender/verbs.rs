//! The four calls that the scheduler makes, as its protocol spells them.

use super::bind::{self, Binding};
use super::state::Shared;
use crate::cluster::schedule::{Answer, Proposals};
use crate::error::{Context, Error};
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_BODY_BYTES: usize = 16 << 20;

pub fn routes(shared: &Arc<Shared>) -> Router {
    Router::new()
        .route("/filter", post(filter))
        .route("/prioritize", post(prioritize))
        .route("/preempt", post(preempt))
        .route("/bind", post(bind))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(shared.clone())
}

/// The scheduler uses a reason as a format string in events, but not in conditions, so no escape suits both.
fn reason(error: &Error) -> String {
    error.for_user().replace('%', " percent")
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Offer<P> {
    pod: P,
    node_names: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Filtered {
    node_names: Vec<String>,
    /// Every refusal is unresolvable, because the scheduler's own search for victims knows nothing of
    /// shares.
    failed_and_unresolvable_nodes: BTreeMap<String, String>,
}

async fn filter(
    State(shared): State<Arc<Shared>>,
    Json(offer): Json<Offer<Pod>>,
) -> Json<Filtered> {
    let mut state = shared.state();
    let mut filtered = Filtered::default();
    match state.schedule.filter(&offer.pod, offer.node_names) {
        Answer::Accepted(nodes) => filtered.node_names = nodes,
        Answer::Refused(nodes) => {
            state.counts.refusals += 1;
            let reasons = nodes.into_iter().map(|(node, why)| (node, reason(&why)));
            filtered.failed_and_unresolvable_nodes = reasons.collect();
        }
    }
    Json(filtered)
}

/// A pod that has just been filtered is known by its UID.
#[derive(Deserialize)]
struct KnownPod {
    metadata: KnownMetadata,
}

#[derive(Deserialize)]
struct KnownMetadata {
    uid: String,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Scored {
    host: String,
    score: u8,
}

async fn prioritize(
    State(shared): State<Arc<Shared>>,
    Json(offer): Json<Offer<KnownPod>>,
) -> Json<Vec<Scored>> {
    let uid = &offer.pod.metadata.uid;
    let scores = shared.state().schedule.scores(uid, &offer.node_names);
    // Only differences count, and a node that is left out scores 0, so the lowest are left out.
    let lowest = scores.iter().map(|(_, score)| *score).min().unwrap_or(0);
    let higher = scores.into_iter().filter(|(_, score)| *score > lowest);
    let scored = higher.map(|(node, score)| Scored {
        host: node.clone(),
        score: score - lowest,
    });
    Json(scored.collect())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Preemption {
    pod: Pod,
    node_name_to_meta_victims: Proposals,
}

async fn preempt(State(shared): State<Arc<Shared>>, Json(asked): Json<Preemption>) -> Json<Value> {
    let proposals = asked.node_name_to_meta_victims;
    let kept = shared.state().schedule.preempt(&asked.pod, proposals);
    Json(json!({"NodeNameToMetaVictims": kept}))
}

async fn bind(State(shared): State<Arc<Shared>>, Json(binding): Json<Binding>) -> Json<Value> {
    // The binding runs in a task of its own, so that a scheduler that hangs up cannot leave it half done.
    let outcome = tokio::spawn(bind::bind(shared.clone(), binding)).await;
    let counts = &mut shared.state().counts;
    match outcome.context("bind").flatten() {
        Ok(()) => {
            counts.bindings += 1;
            Json(json!({"Error": ""}))
        }
        Err(error) => {
            counts.failed_bindings += 1;
            Json(json!({"Error": reason(&error)}))
        }
    }
}
