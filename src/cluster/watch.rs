//! Keeps the extender's state in step with the API.

use super::demand::Demand;
use super::extender::{Candidate, Shared, State};
use super::fleet::node_of;
use super::log;
use super::node_report::Report;
use futures_util::StreamExt;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::runtime::{WatchStreamExt, watcher, watcher::Event};
use kube::{Api, ResourceExt};
use std::collections::HashSet;
use std::time::Instant;

/// Other schedulers' pods count through their node's report.
pub const OUR_PODS: &str = "spec.schedulerName=tfgpu";

async fn follow<K>(
    api: Api<K>,
    config: watcher::Config,
    shared: &Shared,
    mut take: impl FnMut(&mut State, Event<K>),
) where
    K: kube::Resource + Clone + std::fmt::Debug + Send + serde::de::DeserializeOwned + 'static,
{
    let mut events = std::pin::pin!(watcher(api, config).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => take(&mut shared.state(), event),
            Err(error) => log(format_args!(
                "cannot follow the API, and will try again: {error}"
            )),
        }
    }
}

pub async fn reports(shared: &Shared, namespace: &str) {
    let mut unlisted = HashSet::new();
    let take = |state: &mut State, event: Event<Lease>| match event {
        Event::Init => unlisted = state.fleet.nodes.keys().cloned().collect(),
        Event::InitApply(lease) | Event::Apply(lease) => {
            unlisted.remove(&lease.name_any());
            state
                .fleet
                .publish(&lease.name_any(), Report::published(&lease));
        }
        Event::Delete(lease) => state.fleet.publish(&lease.name_any(), None),
        Event::InitDone => {
            unlisted
                .drain()
                .for_each(|node| state.fleet.publish(&node, None));
            state.listed[0] = true;
        }
    };
    follow(
        Api::namespaced(shared.client.clone(), namespace),
        watcher::Config::default(),
        shared,
        take,
    )
    .await;
}

pub async fn pods(shared: &Shared) {
    let (mut listing, mut seen) = (Instant::now(), HashSet::new());
    let take = |state: &mut State, event: Event<Pod>| match event {
        Event::Init => (listing, seen) = (Instant::now(), HashSet::new()),
        Event::InitApply(pod) => {
            seen.extend(pod.uid());
            observe(state, &pod);
            // An earlier extender may have refused it, and the scheduler would not try it again for minutes.
            if let (None, Some(uid), Ok(Some(demand))) =
                (node_of(&pod), pod.uid(), Demand::of(&pod))
            {
                state.candidates.entry(uid).or_insert(Candidate {
                    parked: true,
                    ..Candidate::new(&pod, demand)
                });
            }
        }
        Event::Apply(pod) => observe(state, &pod),
        Event::Delete(pod) => state.forget(&pod.uid().unwrap_or_default()),
        Event::InitDone => {
            let gone = state
                .fleet
                .held_before(listing)
                .into_iter()
                .filter(|uid| !seen.contains(uid));
            gone.for_each(|uid| state.forget(&uid));
            state.listed[1] = true;
        }
    };
    follow(
        Api::all(shared.client.clone()),
        watcher::Config::default().fields(OUR_PODS),
        shared,
        take,
    )
    .await;
}

fn observe(state: &mut State, pod: &Pod) {
    state.fleet.observe(pod);
    if let Some(uid) = pod.uid().filter(|_| node_of(pod).is_some()) {
        state.candidates.remove(&uid);
    }
}
