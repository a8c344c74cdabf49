//! Keeps the extender's state in step with the API.
//!
//! A watch starts by listing everything, and lists again after it has lost its place. Whatever such a
//! listing lacks was deleted unseen.

use super::state::{Shared, State};
use crate::cluster::node_report::Published;
use crate::cluster::pods::is_ours;
use crate::cluster::schedule::Budgets;
use crate::host::logging;
use futures_util::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Instant;

/// Returns only if a watch ends, and names what it followed.
pub async fn everything(shared: &Shared, namespace: &str) -> &'static str {
    tokio::select! {
        () = reports(shared, namespace) => "the reports",
        () = pods(shared) => "the pods",
        () = nodes(shared) => "the nodes",
        () = follow_all(shared, take_budgets) => "the disruption budgets",
        () = follow_all(shared, take_runtime_classes) => "the RuntimeClasses",
    }
}

async fn reports(shared: &Shared, namespace: &str) {
    let api = Api::namespaced(shared.client.clone(), namespace);
    let mut unlisted = HashSet::new();
    follow(api, |event| {
        take_report(&mut shared.state(), event, &mut unlisted);
    })
    .await;
}

async fn pods(shared: &Shared) {
    let api = Api::all(shared.client.clone());
    let mut listing = PodListing::start();
    follow(api, |event| {
        take_pod(&mut shared.state(), event, &mut listing);
    })
    .await;
}

async fn nodes(shared: &Shared) {
    follow(Api::<Node>::all(shared.client.clone()), |event| {
        let mut state = shared.state();
        let loads = &mut state.schedule.fleet.loads;
        match event {
            Event::Init => {}
            Event::InitApply(node) | Event::Apply(node) => loads.observe_node(&node),
            Event::Delete(node) => loads.forget_node(&node.name_any()),
            Event::InitDone => state.has_listed_nodes = true,
        }
    })
    .await;
}

/// For a kind of which there are few. `take` gets all of them after each change.
async fn follow_all<K>(shared: &Shared, take: fn(&mut State, &[Arc<K>]))
where
    K: Resource<DynamicType = ()> + Clone + Debug + Send + DeserializeOwned + 'static,
{
    let (store, mut writer) = reflector::store();
    let api = Api::all(shared.client.clone());
    follow(api, |event| {
        writer.apply_watcher_event(&event);
        if !matches!(event, Event::Init | Event::InitApply(_)) {
            take(&mut shared.state(), &store.state());
        }
    })
    .await;
}

fn take_budgets(state: &mut State, budgets: &[Arc<PodDisruptionBudget>]) {
    let budgets = Budgets::of(budgets.iter().map(Arc::as_ref));
    state.schedule.set_budgets(budgets);
}

fn take_runtime_classes(state: &mut State, classes: &[Arc<RuntimeClass>]) {
    let handlers = classes
        .iter()
        .map(|class| (class.name_any(), class.handler.clone()));
    state.schedule.handlers = handlers.collect();
}

async fn follow<K>(api: Api<K>, mut take: impl FnMut(Event<K>))
where
    K: Resource + Clone + Debug + Send + DeserializeOwned + 'static,
{
    let mut events = std::pin::pin!(watcher(api, watcher::Config::default()).default_backoff());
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
        Event::Init => *unlisted = state.schedule.fleet.nodes().keys().cloned().collect(),
        Event::InitApply(lease) | Event::Apply(lease) => {
            unlisted.remove(&lease.name_any());
            state
                .schedule
                .fleet
                .publish(&lease.name_any(), Published::of(&lease));
        }
        Event::Delete(lease) => state.schedule.fleet.publish(&lease.name_any(), None),
        Event::InitDone => {
            for node in unlisted.drain() {
                state.schedule.fleet.publish(&node, None);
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
    let schedule = &mut state.schedule;
    match event {
        Event::Init => *listing = PodListing::start(),
        Event::InitApply(pod) if !is_ours(&pod) => {
            listing.uids.extend(pod.uid());
            schedule.fleet.count_load(&pod);
        }
        Event::Apply(pod) if !is_ours(&pod) => schedule.fleet.count_load(&pod),
        Event::InitApply(pod) => {
            listing.uids.extend(pod.uid());
            schedule.observe(&pod);
            schedule.adopt(&pod);
        }
        Event::Apply(pod) => schedule.observe(&pod),
        Event::Delete(pod) => schedule.forget(&pod.uid().unwrap_or_default()),
        Event::InitDone => {
            schedule.forget_unlisted(&listing.uids, listing.started);
            state.has_listed_pods = true;
        }
    }
}
