//! The scheduler's extender: filter, prioritize and bind, over HTTP on loopback.
//!
//! Filtering is only advice. Binding places again and books the room in one step, so it cannot overbook.

use super::demand::Demand;
use super::fleet::{Fleet, Hold, node_of};
use super::{log, watch};
use crate::error::{Context, Error, Result};
use axum::extract::{DefaultBodyLimit, State as Extract};
use axum::{Json, Router, routing::post};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long the API gets to show a binding that an earlier extender sent as it died.
const SETTLING: Duration = Duration::from_secs(2);
/// By then the API server has given up on a request that it never answered.
const UNANSWERED: Duration = Duration::from_secs(70);
/// The scheduler tries every pending pod more often than this.
const FORGOTTEN: Duration = Duration::from_secs(900);
const TICK: Duration = Duration::from_millis(500);

/// A pod that is not bound yet. The call to bind names it without describing it.
pub struct Candidate {
    pub namespace: String,
    pub name: String,
    pub demand: Demand,
    /// No node had room when it was last filtered.
    pub parked: bool,
    /// The nodes that it was offered then. Empty is any.
    pub offered: Vec<String>,
    pub filtered: Instant,
}

impl Candidate {
    pub fn new(pod: &Pod, demand: Demand) -> Self {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        Self {
            namespace,
            name,
            demand,
            parked: false,
            offered: Vec::new(),
            filtered: Instant::now(),
        }
    }
}

#[derive(Default)]
pub struct State {
    pub fleet: Fleet,
    /// By UID.
    pub candidates: HashMap<String, Candidate>,
    /// Whether the reports, and the pods, have been read once.
    pub listed: [bool; 2],
}

impl State {
    pub fn forget(&mut self, uid: &str) {
        self.fleet.release(uid);
        self.candidates.remove(uid);
    }
}

pub struct Shared {
    pub client: kube::Client,
    state: Mutex<State>,
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub async fn run(client: kube::Client, namespace: &str, port: u16) -> Result<()> {
    let shared = Arc::new(Shared {
        client,
        state: Mutex::default(),
    });
    // Bound first: calls that come early wait in the backlog, and a second extender fails at once.
    let listening = &format!("listen on 127.0.0.1:{port}");
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .await
        .context(listening)?;
    let routes = Router::new()
        .route("/filter", post(filter))
        .route("/prioritize", post(prioritize))
        .route("/bind", post(bind));
    let serve = async {
        while shared.state().listed != [true; 2] {
            tokio::time::sleep(TICK / 10).await;
        }
        tokio::time::sleep(SETTLING).await;
        log(format_args!("serving on 127.0.0.1:{port}"));
        let routes = routes
            .layer(DefaultBodyLimit::max(16 << 20))
            .with_state(shared.clone());
        tokio::select! {
            outcome = axum::serve(listener, routes).into_future() => outcome.context(listening),
            never = wake_parked(&shared) => match never {},
        }
    };
    tokio::select! {
        outcome = serve => outcome,
        () = watch::reports(&shared, namespace) => Err(Error::host("the watch of the reports ended")),
        () = watch::pods(&shared) => Err(Error::host("the watch of the pods ended")),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Offer {
    pod: Pod,
    node_names: Vec<String>,
}

async fn filter(
    Extract(shared): Extract<Arc<Shared>>,
    Json(Offer { pod, node_names }): Json<Offer>,
) -> Json<Value> {
    // As unresolvable, because preemption knows nothing of shares and would evict pods to no end.
    let refuse = |why: &dyn Fn(&str) -> String| {
        let reasons: BTreeMap<_, _> = node_names
            .iter()
            .map(|node| (node, Error::no_room(why(node)).to_string()))
            .collect();
        Json(json!({"NodeNames": [], "FailedAndUnresolvableNodes": reasons}))
    };
    let demand = match Demand::of(&pod) {
        Ok(Some(demand)) => demand,
        Ok(None) => return Json(json!({"NodeNames": node_names})),
        Err(error) => return refuse(&|_| error.message()),
    };
    let mut state = shared.state();
    let fleet = &mut state.fleet;
    let mut fitting: Vec<&String> = fleet
        .scores(&node_names, &demand)
        .into_iter()
        .map(|(node, _)| node)
        .collect();
    let parked = fitting.is_empty();
    if parked && demand.request.cpu_fallback {
        fitting.extend(node_names.iter().filter(|node| fleet.is_serving(node)));
    }
    let answer = if fitting.is_empty() {
        refuse(&|node| fleet.refusal(node, &demand))
    } else {
        Json(json!({"NodeNames": fitting}))
    };
    let offered = if parked { node_names } else { Vec::new() };
    state.candidates.insert(
        pod.uid().unwrap_or_default(),
        Candidate {
            parked,
            offered,
            ..Candidate::new(&pod, demand)
        },
    );
    answer
}

async fn prioritize(
    Extract(shared): Extract<Arc<Shared>>,
    Json(offer): Json<Offer>,
) -> Json<Value> {
    let demand = Demand::of(&offer.pod).ok().flatten();
    let scores = demand
        .map(|demand| shared.state().fleet.scores(&offer.node_names, &demand))
        .unwrap_or_default();
    // Only differences count, and a node that is left out scores 0.
    let least = scores.iter().map(|(_, score)| *score).min().unwrap_or(0);
    let above = scores.into_iter().filter(|(_, score)| *score > least);
    Json(
        above
            .map(|(node, score)| json!({"Host": node, "Score": score - least}))
            .collect(),
    )
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Binding {
    pod_name: String,
    pod_namespace: String,
    #[serde(rename = "PodUID")]
    pod_uid: String,
    node: String,
}

async fn bind(Extract(shared): Extract<Arc<Shared>>, Json(binding): Json<Binding>) -> Json<Value> {
    // In a task of its own, so that a scheduler that hangs up cannot leave it half done.
    let outcome = tokio::spawn(try_bind(shared, binding))
        .await
        .context("bind")
        .flatten();
    Json(json!({"Error": outcome.err().map(|error| error.to_string()).unwrap_or_default()}))
}

async fn try_bind(
    shared: Arc<Shared>,
    Binding {
        pod_name,
        pod_namespace,
        pod_uid: uid,
        node,
    }: Binding,
) -> Result<()> {
    let pods = Api::<Pod>::namespaced(shared.client.clone(), &pod_namespace);
    let known = shared
        .state()
        .candidates
        .get(&uid)
        .map(|candidate| (candidate.demand.clone(), candidate.parked));
    let demand = match known {
        Some(known) => Some(known),
        None => Demand::of(&pods.get(&pod_name).await.context("read the pod")?)?
            .map(|demand| (demand, false)),
    };
    let mut annotations = BTreeMap::new();
    if let Some((demand, parked)) = demand {
        let fleet = &mut shared.state().fleet;
        if fleet.is_held(&uid) {
            return Err(Error::host(
                "an earlier binding of this pod is not settled yet",
            ));
        }
        let on_cpu = || {
            (parked && demand.request.cpu_fallback).then(|| vec![Vec::new(); demand.slots.len()])
        };
        let choice = fleet
            .place(&node, &demand)
            .or_else(on_cpu)
            .ok_or_else(|| Error::no_room(fleet.refusal(&node, &demand)))?;
        annotations.insert("tfgpu.assigned", demand.assignment(&choice));
        fleet.hold(
            &node,
            &uid,
            Hold {
                name: format!("{pod_namespace}/{pod_name}"),
                demand,
                choice,
                since: Instant::now(),
            },
        );
    }
    // The API server sets the node and the annotation together, so no bound pod lacks its record.
    let body = json!({
        "apiVersion": "v1", "kind": "Binding", "target": {"kind": "Node", "name": node},
        "metadata": {"name": pod_name, "uid": uid, "annotations": annotations},
    });
    let outcome = pods
        .create_subresource::<_, Value>("binding", &pod_name, &PostParams::default(), &body)
        .await;
    if let Err(error) = &outcome {
        let refused =
            matches!(error, kube::Error::Api(status) if status.code < 500 && status.code != 409);
        tokio::spawn(settle(
            shared,
            pods,
            pod_name,
            uid,
            if refused { Duration::ZERO } else { UNANSWERED },
        ));
    }
    outcome.map(drop).context("bind the pod")
}

/// A binding that failed may have gone through all the same, so its room is held until the pod itself says.
async fn settle(shared: Arc<Shared>, pods: Api<Pod>, name: String, uid: String, wait: Duration) {
    tokio::time::sleep(wait).await;
    loop {
        match pods.get_opt(&name).await {
            Ok(Some(pod)) if pod.uid().as_ref() == Some(&uid) && node_of(&pod).is_some() => {
                return;
            }
            Ok(_) => return shared.state().fleet.release(&uid),
            Err(_) => tokio::time::sleep(TICK).await,
        }
    }
}

/// The scheduler tries a refused pod again when the pod changes, but knows nothing of a node's report.
async fn wake_parked(shared: &Shared) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(TICK).await;
        let mut woken = Vec::new();
        {
            let State {
                fleet, candidates, ..
            } = &mut *shared.state();
            let eased = std::mem::take(&mut fleet.eased);
            candidates.retain(|_, candidate| candidate.filtered.elapsed() < FORGOTTEN);
            for candidate in candidates
                .values_mut()
                .filter(|candidate| candidate.parked && !eased.is_empty())
            {
                let fits = |node: &String| {
                    eased.contains(node) && fleet.place(node, &candidate.demand).is_some()
                };
                if candidate.offered.iter().any(fits)
                    || (candidate.offered.is_empty() && eased.iter().any(fits))
                {
                    candidate.parked = false;
                    woken.push((candidate.namespace.clone(), candidate.name.clone()));
                }
            }
        }
        for (namespace, name) in woken {
            // Through the status, which a scheduler may patch. The key is not one of a request's.
            let patch = json!({"metadata": {"annotations": {"tfgpu-scheduler/woken": k8s_openapi::jiff::Timestamp::now().to_string()}}});
            let pods = Api::<Pod>::namespaced(shared.client.clone(), &namespace);
            if let Err(error) = pods
                .patch_status(&name, &PatchParams::default(), &Patch::Merge(patch))
                .await
            {
                log(format_args!("cannot wake {namespace}/{name}: {error}"));
            }
        }
    }
}
