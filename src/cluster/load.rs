//! What runs on each node apart from its GPUs: the CPUs that the pods of every scheduler have asked for,
//! and the replicas of each service.

use super::pods::{self, PodFacts};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Loads {
    nodes: HashMap<String, Load>,
    /// By the pod's UID.
    tenants: HashMap<String, Tenant>,
    /// For each service, how many of its replicas each node has.
    replicas: HashMap<String, HashMap<String, usize>>,
}

#[derive(Clone, Copy, Default)]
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
        if self.of(name).requested == 0 {
            self.nodes.remove(name);
        }
    }

    pub fn add(&mut self, pod: &PodFacts, node: &str) {
        self.remove(&pod.uid);
        self.nodes.entry(node.to_owned()).or_default().requested += pod.millicpus;
        if let Some(service) = &pod.service {
            let counts = self.replicas.entry(service.clone()).or_default();
            *counts.entry(node.to_owned()).or_default() += 1;
        }
        let tenant = Tenant {
            node: node.to_owned(),
            millicpus: pod.millicpus,
            service: pod.service.clone(),
        };
        self.tenants.insert(pod.uid.clone(), tenant);
    }

    pub fn remove(&mut self, uid: &str) {
        let Some(tenant) = self.tenants.remove(uid) else {
            return;
        };
        if let Some(load) = self.nodes.get_mut(&tenant.node) {
            load.requested -= tenant.millicpus;
        }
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
        let mut gone = Vec::from_iter(self.tenants.keys().cloned());
        gone.retain(|uid| !uids.contains(uid));
        for uid in gone {
            self.remove(&uid);
        }
    }
}
