//! What the scheduling needs to know about a pod, apart from its request.

use crate::host::clock;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

/// Other schedulers' pods count through their node's report.
pub const OUR_PODS: &str = "spec.schedulerName=tfgpu";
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
    /// Whether the pod's spec may rank the nodes by something other than their room.
    pub has_preferences: bool,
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
        Self {
            uid: pod.uid().unwrap_or_default(),
            name: PodName {
                namespace: pod.namespace().unwrap_or_default(),
                name: pod.name_any(),
            },
            labels: pod.labels().clone(),
            priority: spec.and_then(|spec| spec.priority).unwrap_or(0),
            created: created.map_or(0, |time| time.0.as_second()),
            is_service: !matches!(restart_policy, Some("Never" | "OnFailure")),
            gone_by: deleted.map(|time| time.0.as_second()),
            may_preempt: preemption_policy != Some("Never"),
            has_preferences: spec.is_some_and(|spec| {
                spec.affinity.is_some() || spec.topology_spread_constraints.is_some()
            }),
        }
    }

    /// Whether the pod is shutting down. Nobody counts on the room of a pod that is stuck doing so.
    pub fn is_leaving(&self) -> bool {
        let now = clock::unix_seconds().cast_signed();
        self.gone_by
            .is_some_and(|time| now - STUCK_AFTER_SECONDS < time)
    }

    pub fn rank(&self) -> Rank<'_> {
        Rank(Reverse(self.priority), self.created, &self.name)
    }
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
