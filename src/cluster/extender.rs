//! The scheduler's extender: filter, prioritize and bind, over HTTP on loopback.
//!
//! Filtering is only advice. Binding decides again and books the room in one step, so it cannot overbook.

use super::bind::{self, Binding};
use super::demand::Demand;
use super::state::{Candidate, Prospect, Shared};
use super::{wake, watch};
use crate::error::{Context, Error, Result};
use crate::host::logging;
use crate::model::request::Fallback;
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::time::sleep;

/// How long the API gets to show a binding that an earlier extender sent as it died.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const STARTUP_POLL: Duration = Duration::from_millis(50);
const MAX_BODY_BYTES: usize = 16 << 20;

pub async fn run(client: kube::Client, namespace: &str, port: u16) -> Result<()> {
    let shared = Arc::new(Shared::new(client));
    // The port is taken first, so that early calls wait in its backlog and a second extender fails at once.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.context(format!("listen on 127.0.0.1:{port}"))?;
    tokio::select! {
        outcome = serve(&shared, listener, port) => outcome,
        () = watch::reports(&shared, namespace) => Err(Error::host("the watch of the reports ended")),
        () = watch::pods(&shared) => Err(Error::host("the watch of the pods ended")),
    }
}

async fn serve(shared: &Arc<Shared>, listener: TcpListener, port: u16) -> Result<()> {
    while !shared.state().is_complete() {
        sleep(STARTUP_POLL).await;
    }
    sleep(SETTLING_TIME).await;
    logging::notice(format!("serving on 127.0.0.1:{port}"));
    let routes = Router::new()
        .route("/filter", post(filter))
        .route("/prioritize", post(prioritize))
        .route("/bind", post(bind))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(shared.clone());
    tokio::select! {
        outcome = axum::serve(listener, routes).into_future() => outcome.context("serve the scheduler"),
        never = wake::parked_pods(shared) => match never {},
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ExtenderArgs {
    pod: Pod,
    node_names: Vec<String>,
}

async fn filter(State(shared): State<Arc<Shared>>, Json(args): Json<ExtenderArgs>) -> Json<Value> {
    let ExtenderArgs { pod, node_names } = args;
    let demand = match Demand::of(&pod) {
        Ok(Some(demand)) => demand,
        Ok(None) => return Json(json!({"NodeNames": node_names})),
        Err(error) => return refuse(&node_names, |_| error.clone()),
    };
    let mut state = shared.state();
    let fleet = &mut state.fleet;
    let demand = fleet.interpret(demand);
    let scores = fleet.scores(&node_names, &demand);
    let mut accepted: Vec<&String> = scores.into_iter().map(|(node, _)| node).collect();
    let mut prospect = Prospect::Open;
    if accepted.is_empty() {
        prospect = Prospect::ParkedOn(node_names.clone());
        if demand.request.fallback == Fallback::Cpu {
            accepted.extend(
                node_names
                    .iter()
                    .filter(|node| fleet.serving(node).is_some()),
            );
        }
    }
    let answer = if accepted.is_empty() {
        refuse(&node_names, |node| fleet.refusal(node, &demand))
    } else {
        Json(json!({"NodeNames": accepted}))
    };
    let candidate = Candidate::new(&pod, demand, prospect);
    state
        .candidates
        .insert(pod.uid().unwrap_or_default(), candidate);
    answer
}

/// The nodes are refused as unresolvable, because preemption knows nothing of shares, and would evict
/// pods for nothing.
fn refuse(nodes: &[String], why: impl Fn(&str) -> Error) -> Json<Value> {
    let reasons: BTreeMap<&String, String> = nodes
        .iter()
        .map(|node| (node, why(node).for_user()))
        .collect();
    Json(json!({"NodeNames": [], "FailedAndUnresolvableNodes": reasons}))
}

async fn prioritize(
    State(shared): State<Arc<Shared>>,
    Json(args): Json<ExtenderArgs>,
) -> Json<Vec<Value>> {
    // A request that cannot be read was refused by `filter`.
    let Ok(Some(demand)) = Demand::of(&args.pod) else {
        return Json(Vec::new());
    };
    let fleet = &mut shared.state().fleet;
    let scores = fleet.scores(&args.node_names, &fleet.interpret(demand));
    // Only differences count, and a node that is left out scores 0, so the lowest are left out.
    let lowest = scores.iter().map(|(_, score)| *score).min().unwrap_or(0);
    let higher = scores.into_iter().filter(|(_, score)| *score > lowest);
    Json(
        higher
            .map(|(node, score)| json!({"Host": node, "Score": score - lowest}))
            .collect(),
    )
}

async fn bind(State(shared): State<Arc<Shared>>, Json(binding): Json<Binding>) -> Json<Value> {
    // It runs in a task of its own, so that a scheduler that hangs up cannot leave it half done.
    let outcome = tokio::spawn(bind::bind(shared, binding)).await;
    match outcome.context("bind").flatten() {
        Ok(()) => Json(json!({"Error": ""})),
        Err(error) => Json(json!({"Error": error.for_user()})),
    }
}
