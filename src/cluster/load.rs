//! What runs on each node apart from its GPUs: the CPUs that the pods of every scheduler have asked for,
//! and the replicas of each service.

use super::pods::{self, PodFacts};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

#[derive(Default)]
pub struct Loads {
    nodes: HashMap<String, Load>,
    /// By the pod's UID.
    tenants: HashMap<String, Tenant>,
    /// For each service, how many of its replicas each node has.
    replicas: HashMap<String, HashMap<String, usize>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Load {
    /// In thousandths of a CPU. `None` until the API has shown the node.
    allocatable: Option<u64>,
    requested: u64,
    /// Whether a taint asks pods to stay away if they can.
    pub is_shunned: bool,
}

struct Tenant {
    node: String,
    millicpus: u64,
    service: Option<String>,
    /// When the pod was sent to the node, until the API shows it there.
    expected_since: Option<Instant>,
}

impl Load {
    pub fn free_cpus(&self) -> Option<f64> {
        Some(self.allocatable?.saturating_sub(self.requested) as f64 / 1000.0)
    }
}

impl Loads {
    pub fn of(&self, node: &str) -> Load {
        self.nodes.get(node).copied().unwrap_or_default()
    }

    /// How many other replicas of the pod's service each node has. Nodes with none are left out.
    pub fn replicas_of(&self, pod: &PodFacts) -> Option<&HashMap<String, usize>> {
        self.replicas.get(pod.service.as_ref()?)
    }

    pub fn observe_node(&mut self, node: &Node) {
        let allocatable = node
            .status
            .as_ref()
            .and_then(|status| status.allocatable.as_ref());
        let mut taints = node
            .spec
            .iter()
            .flat_map(|spec| spec.taints.iter().flatten());
        let load = self.nodes.entry(node.name_any()).or_default();
        load.allocatable = allocatable.and_then(pods::millicpus);
        load.is_shunned = taints.any(|taint| taint.effect == "PreferNoSchedule");
    }

    /// Its pods still count until they are deleted too, because the node may register again.
    pub fn forget_node(&mut self, name: &str) {
        if let Some(load) = self.nodes.get_mut(name) {
            load.allocatable = None;
            load.is_shunned = false;
        }
        self.drop_if_blank(name);
    }

    fn drop_if_blank(&mut self, name: &str) {
        if self.of(name) == Load::default() {
            self.nodes.remove(name);
        }
    }

    pub fn add(&mut self, pod: &PodFacts, node: &str) {
        self.remove(&pod.uid);
        self.nodes.entry(node.to_owned()).or_default().requested += pod.millicpus;
        // A replica that is shutting down no longer keeps its service on that node.
        let service = match pod.gone_by {
            Some(_) => None,
            None => pod.service.clone(),
        };
        if let Some(service) = &service {
            let counts = self.replicas.entry(service.clone()).or_default();
            *counts.entry(node.to_owned()).or_default() += 1;
        }
        let tenant = Tenant {
            node: node.to_owned(),
            millicpus: pod.millicpus,
            service,
            expected_since: None,
        };
        self.tenants.insert(pod.uid.clone(), tenant);
    }

    /// Counts a pod that has been sent to the node, and may never be bound there.
    pub fn expect(&mut self, pod: &PodFacts, node: &str) {
        self.add(pod, node);
        if let Some(tenant) = self.tenants.get_mut(&pod.uid) {
            tenant.expected_since = Some(Instant::now());
        }
    }

    pub fn give_up_after(&mut self, patience: Duration) {
        self.remove_each(|_, tenant| {
            tenant
                .expected_since
                .is_some_and(|at| at.elapsed() >= patience)
        });
    }

    pub fn remove(&mut self, uid: &str) {
        let Some(tenant) = self.tenants.remove(uid) else {
            return;
        };
        if let Some(load) = self.nodes.get_mut(&tenant.node) {
            load.requested -= tenant.millicpus;
        }
        self.drop_if_blank(&tenant.node);
        if let Some(service) = &tenant.service
            && let Some(counts) = self.replicas.get_mut(service)
        {
            counts.entry(tenant.node).and_modify(|count| *count -= 1);
            counts.retain(|_, count| *count > 0);
            if counts.is_empty() {
                self.replicas.remove(service);
            }
        }
    }

    pub fn keep_only(&mut self, uids: &HashSet<String>) {
        self.remove_each(|uid, _| !uids.contains(uid));
    }

    fn remove_each(&mut self, is_gone: impl Fn(&String, &Tenant) -> bool) {
        let gone = self
            .tenants
            .iter()
            .filter(|(uid, tenant)| is_gone(uid, tenant));
        for uid in Vec::from_iter(gone.map(|(uid, _)| uid.clone())) {
            self.remove(&uid);
        }
    }
}
