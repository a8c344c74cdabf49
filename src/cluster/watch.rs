//! Keeps the extender's state in step with the API.
//!
//! A watch starts by listing everything, and lists again after it has lost its place. Whatever such a
//! listing lacks was deleted unseen.

use super::demand::Demand;
use super::fleet::node_of;
use super::node_report::Published;
use super::state::{Candidate, Prospect, Shared, State};
use crate::host::logging;
use futures_util::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Instant;

/// Other schedulers' pods count through their node's report.
pub const OUR_PODS: &str = "spec.schedulerName=tfgpu";

pub async fn reports(shared: &Shared, namespace: &str) {
    let api = Api::namespaced(shared.client.clone(), namespace);
    let mut unlisted = HashSet::new();
    follow(api, watcher::Config::default(), |event| {
        take_report(&mut shared.state(), event, &mut unlisted);
    })
    .await;
}

pub async fn pods(shared: &Shared) {
    let api = Api::all(shared.client.clone());
    let mut listing = PodListing::start();
    follow(api, watcher::Config::default().fields(OUR_PODS), |event| {
        take_pod(&mut shared.state(), event, &mut listing);
    })
    .await;
}

async fn follow<K>(api: Api<K>, config: watcher::Config, mut take: impl FnMut(Event<K>))
where
    K: Resource + Clone + Debug + Send + DeserializeOwned + 'static,
{
    let mut events = std::pin::pin!(watcher(api, config).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => take(event),
            Err(error) => logging::notice(format!(
                "cannot follow the API, and will try again: {error}"
            )),
        }
    }
}

/// `unlisted` has the nodes that the listing under way has not reached.
fn take_report(state: &mut State, event: Event<Lease>, unlisted: &mut HashSet<String>) {
    match event {
        Event::Init => *unlisted = state.fleet.nodes().keys().cloned().collect(),
        Event::InitApply(lease) | Event::Apply(lease) => {
            unlisted.remove(&lease.name_any());
            state
                .fleet
                .publish(&lease.name_any(), Published::of(&lease));
        }
        Event::Delete(lease) => state.fleet.publish(&lease.name_any(), None),
        Event::InitDone => {
            for node in unlisted.drain() {
                state.fleet.publish(&node, None);
            }
            state.has_listed_reports = true;
        }
    }
}

struct PodListing {
    started: Instant,
    uids: HashSet<String>,
}

impl PodListing {
    fn start() -> Self {
        Self {
            started: Instant::now(),
            uids: HashSet::new(),
        }
    }
}

fn take_pod(state: &mut State, event: Event<Pod>, listing: &mut PodListing) {
    match event {
        Event::Init => *listing = PodListing::start(),
        Event::InitApply(pod) => {
            listing.uids.extend(pod.uid());
            observe(state, &pod);
            park_if_pending(state, &pod);
        }
        Event::Apply(pod) => observe(state, &pod),
        Event::Delete(pod) => state.forget(&pod.uid().unwrap_or_default()),
        Event::InitDone => {
            for uid in state.fleet.unseen_since(listing.started) {
                if !listing.uids.contains(&uid) {
                    state.forget(&uid);
                }
            }
            state.has_listed_pods = true;
        }
    }
}

fn observe(state: &mut State, pod: &Pod) {
    state.fleet.observe(pod);
    if let (Some(uid), Some(_)) = (pod.uid(), node_of(pod)) {
        state.candidates.remove(&uid);
    }
}

/// An earlier extender may have refused the pod, and the scheduler would not try it again for minutes.
fn park_if_pending(state: &mut State, pod: &Pod) {
    if node_of(pod).is_none()
        && let Some(uid) = pod.uid()
        && let Ok(Some(demand)) = Demand::of(pod)
    {
        let candidate = Candidate::new(pod, demand, Prospect::ParkedEarlier);
        state.candidates.entry(uid).or_insert(candidate);
    }
}
