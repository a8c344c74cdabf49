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
struct Offer {
    pod: Pod,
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

async fn filter(State(shared): State<Arc<Shared>>, Json(offer): Json<Offer>) -> Json<Filtered> {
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

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Scored {
    host: String,
    score: u32,
}

async fn prioritize(
    State(shared): State<Arc<Shared>>,
    Json(offer): Json<Offer>,
) -> Json<Vec<Scored>> {
    let scores = shared
        .state()
        .schedule
        .scores(&offer.pod, &offer.node_names);
    let scored = scores.into_iter().map(|(node, score)| Scored {
        host: node.clone(),
        score,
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
