//! The extender's metrics, in Prometheus's text format.

use super::state::{Shared, State};
use crate::host::clock;
use axum::routing::get;
use axum::{Router, extract};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

pub fn routes(shared: &Arc<Shared>) -> Router {
    Router::new()
        .route("/metrics", get(page))
        .with_state(shared.clone())
}

async fn page(extract::State(shared): extract::State<Arc<Shared>>) -> String {
    render(&shared.state())
}

fn render(state: &State) -> String {
    let schedule = &state.schedule;
    let counts = &state.counts;
    let nodes = schedule.fleet.nodes();
    let serving = nodes
        .values()
        .filter(|node| node.trouble().is_none())
        .count();
    let kept: BTreeSet<&String> = schedule
        .waiting()
        .flat_map(|pod| pod.kept_nodes())
        .collect();
    let now = clock::unix_seconds().cast_signed();
    let oldest = schedule.waiting().map(|waiter| waiter.pod.created).min();
    let longest_wait = oldest.map_or(0, |created| (now - created).max(0));
    [
        gauge("serving_nodes", "Nodes that can take GPU pods.", serving),
        gauge(
            "troubled_nodes",
            "Nodes whose report is stale, lost or an error.",
            nodes.len() - serving,
        ),
        gauge(
            "kept_nodes",
            "Nodes where room is kept for a waiting pod.",
            kept.len(),
        ),
        gauge(
            "booked_pods",
            "Pods that hold shares.",
            schedule.fleet.bookings().count(),
        ),
        gauge(
            "waiting_pods",
            "Pods that wait for GPU room.",
            schedule.waiting().count(),
        ),
        gauge(
            "longest_wait_seconds",
            "The age of the oldest waiting pod.",
            longest_wait,
        ),
        counter("bindings_total", "Pods bound.", counts.bindings),
        counter(
            "failed_bindings_total",
            "Bindings that failed.",
            counts.failed_bindings,
        ),
        counter(
            "refusals_total",
            "Times that no node could take a pod.",
            counts.refusals,
        ),
        counter(
            "evictions_total",
            "Pods that the extender evicted.",
            counts.evictions,
        ),
    ]
    .concat()
}

fn gauge(name: &str, help: &str, value: impl Display) -> String {
    metric("gauge", name, help, value)
}

fn counter(name: &str, help: &str, value: usize) -> String {
    metric("counter", name, help, value)
}

fn metric(kind: &str, name: &str, help: &str, value: impl Display) -> String {
    let name = format!("tfgpu_extender_{name}");
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {value}\n")
}
