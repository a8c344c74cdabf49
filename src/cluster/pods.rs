//! What the scheduling needs to know about a pod, apart from its request.

use crate::host::clock;
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

/// The GPUs of other schedulers' pods count through their node's report.
pub const OUR_PODS: &str = "spec.schedulerName=tfgpu";
/// No node has this many, and sums of them cannot overflow.
const MOST_MILLICPUS: u64 = 1 << 32;
/// Counted from the end of a pod's grace period.
const STUCK_AFTER_SECONDS: i64 = 120;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug)]
pub struct PodFacts {
    pub uid: String,
    pub name: PodName,
    pub labels: BTreeMap<String, String>,
    pub priority: i32,
    /// In Unix seconds.
    pub created: i64,
    /// Whether the pod is restarted for ever, and so will not end by itself.
    pub is_service: bool,
    /// For a pod that has been deleted or evicted, the end of its grace period, in Unix seconds.
    pub gone_by: Option<i64>,
    pub may_preempt: bool,
    /// Whether the pod's spec prefers some of the nodes that it allows.
    pub has_preferences: bool,
    /// What the pod requests, in thousandths of a CPU.
    pub millicpus: u64,
    /// For a replica of a service, the UID of its controller.
    pub service: Option<String>,
}

/// A pod's place in line. The least goes first: the highest priority, and within it the oldest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank<'a>(Reverse<i32>, i64, &'a PodName);

impl PodFacts {
    pub fn of(pod: &Pod) -> Self {
        let spec = pod.spec.as_ref();
        let restart_policy = spec.and_then(|spec| spec.restart_policy.as_deref());
        let preemption_policy = spec.and_then(|spec| spec.preemption_policy.as_deref());
        let created = pod.creation_timestamp();
        let deleted = pod.metadata.deletion_timestamp.as_ref();
        let is_service = !matches!(restart_policy, Some("Never" | "OnFailure"));
        let mut owners = pod.owner_references().iter();
        let controller = owners.find(|owner| is_service && owner.controller == Some(true));
        Self {
            uid: pod.uid().unwrap_or_default(),
            name: PodName {
                namespace: pod.namespace().unwrap_or_default(),
                name: pod.name_any(),
            },
            labels: pod.labels().clone(),
            priority: spec.and_then(|spec| spec.priority).unwrap_or(0),
            created: created.map_or(0, |time| time.0.as_second()),
            is_service,
            gone_by: deleted.map(|time| time.0.as_second()),
            may_preempt: preemption_policy != Some("Never"),
            has_preferences: spec.is_some_and(has_preferences),
            millicpus: spec.map_or(0, requested_millicpus),
            service: controller.map(|owner| owner.uid.clone()),
        }
    }

    /// Whether the pod is shutting down. Nobody counts on the room of a pod that is stuck doing so.
    pub fn is_leaving(&self) -> bool {
        let now = clock::unix_seconds().cast_signed();
        self.gone_by
            .is_some_and(|time| now - STUCK_AFTER_SECONDS < time)
    }

    pub fn cpus(&self) -> f64 {
        self.millicpus as f64 / 1000.0
    }

    pub fn rank(&self) -> Rank<'_> {
        Rank(Reverse(self.priority), self.created, &self.name)
    }
}

/// Rules that must hold do not count, because the scheduler offers only the nodes on which they do.
fn has_preferences(spec: &PodSpec) -> bool {
    let mut spreads = spec.topology_spread_constraints.iter().flatten();
    if spreads.any(|spread| spread.when_unsatisfiable == "ScheduleAnyway") {
        return true;
    }
    let Some(affinity) = &spec.affinity else {
        return false;
    };
    let mut nodes = affinity.node_affinity.iter();
    let mut friends = affinity.pod_affinity.iter();
    let mut foes = affinity.pod_anti_affinity.iter();
    nodes.any(|rules| {
        rules
            .preferred_during_scheduling_ignored_during_execution
            .is_some()
    }) || friends.any(|rules| {
        rules
            .preferred_during_scheduling_ignored_during_execution
            .is_some()
    }) || foes.any(|rules| {
        rules
            .preferred_during_scheduling_ignored_during_execution
            .is_some()
    })
}

/// As the scheduler counts: an init container runs beside only the sidecars that are before it.
fn requested_millicpus(spec: &PodSpec) -> u64 {
    let of = |container: &Container| {
        let requests = container
            .resources
            .as_ref()
            .and_then(|all| all.requests.as_ref());
        requests.and_then(millicpus).unwrap_or(0)
    };
    let mut sidecars = 0;
    let mut peak = 0;
    for init in spec.init_containers.iter().flatten() {
        peak = peak.max(sidecars + of(init));
        if is_sidecar(init) {
            sidecars += of(init);
        }
    }
    let running = sidecars + spec.containers.iter().map(of).sum::<u64>();
    running.max(peak) + spec.overhead.as_ref().and_then(millicpus).unwrap_or(0)
}

/// The CPUs among some resources. The API server writes them as `500m`, `2`, `1k` or `1e3`.
pub fn millicpus(resources: &BTreeMap<String, Quantity>) -> Option<u64> {
    let text = resources
        .get("cpu")?
        .0
        .replace('m', "e-3")
        .replace('k', "e3");
    let thousandths = format!("{:.0}", text.parse::<f64>().ok()? * 1000.0);
    Some(thousandths.parse::<u64>().ok()?.min(MOST_MILLICPUS))
}

pub fn is_sidecar(init: &Container) -> bool {
    init.restart_policy.as_deref() == Some("Always")
}

pub fn is_ours(pod: &Pod) -> bool {
    let scheduler = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.scheduler_name.as_deref());
    scheduler == Some("tfgpu")
}

/// The node that a pod is bound to.
pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// The node on which the scheduler has preempted others for this pod.
pub fn nominated_node(pod: &Pod) -> Option<String> {
    let node = pod.status.as_ref()?.nominated_node_name.clone();
    node.filter(|name| !name.is_empty())
}

pub fn runtime_class(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.runtime_class_name.as_deref()
}

pub fn has_ended(pod: &Pod) -> bool {
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
}
