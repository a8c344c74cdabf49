//! The shipped manifests on a real control plane, with their programs run as processes.

use super::cluster::{Cluster, kubeconfig, kubernetes, pod};
use super::engines::scratch;
use super::{Background, Host, Run, command, items, repo, until, write};
use serde_json::{Value, json};

pub const CLUSTER: &str = env!("CARGO_BIN_EXE_tfgpu-cluster");

/// A pod for the scheduler named tfgpu.
pub fn scheduled(name: &str, request: &str) -> Value {
    pod(name, request, json!({"schedulerName": "tfgpu"}))
}

/// A pod that asks by the extended resource, and by any annotations in `request`.
pub fn by_resource(name: &str, percent: u32, request: &str) -> Value {
    let mut pod = scheduled(name, request);
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {"tfgpu/percent": percent}});
    pod
}

/// A node with no kubelet, so a pod there shuts down only when a test forces it to.
pub fn node(name: &str) -> Value {
    let size = json!({"cpu": "64", "memory": "512Gi", "pods": "250"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"tfgpu": "true"}},
        "status": {"capacity": size, "allocatable": size, "runtimeHandlers": [{"name": "tfgpu"}]},
    })
}

/// The Lease object in which an agent would keep a node's report.
pub fn report_lease(node: &str, report: &str) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": node, "namespace": "tfgpu", "annotations": {"tfgpu.report": report}},
        "spec": {"renewTime": "2999-01-01T00:00:00.000000Z", "leaseDurationSeconds": 45},
    })
}

fn binding_of(pod: &Value) -> [String; 3] {
    let name = &pod["metadata"]["name"];
    let node = &pod["spec"]["nodeName"];
    let assigned = &pod["metadata"]["annotations"]["tfgpu.assigned"];
    [name, node, assigned].map(|field| field.as_str().unwrap_or_default().to_owned())
}

impl Cluster {
    /// Applies the manifests, and signs in as each of their accounts.
    pub fn with_tfgpu(self) -> Self {
        self.kubectl("apply -k")
            .arg(repo("packaging/kubernetes"))
            .ok();
        for account in ["tfgpu-agent", "tfgpu-scheduler"] {
            kubeconfig(
                account,
                self.kubectl("-n tfgpu create token")
                    .arg(account)
                    .ok()
                    .trim(),
            );
        }
        self
    }

    /// Starts the extender and the scheduler for the rest of the test.
    pub fn start_scheduling(&mut self) {
        let daemons = [self.scheduler(str::to_owned), self.extender()];
        self.daemons.extend(daemons);
    }

    fn shipped_arguments(&self, container: usize) -> Vec<String> {
        let deployment = self.get("-n tfgpu deployment tfgpu-scheduler");
        let arguments = &deployment["spec"]["template"]["spec"]["containers"][container]["args"];
        items(arguments)
            .iter()
            .map(|word| word.as_str().unwrap().replace("$(POD_IP)", "127.0.0.1"))
            .collect()
    }

    /// Starts kube-scheduler with the shipped configuration, after `change` has edited it.
    pub fn scheduler(&self, change: impl FnOnce(&str) -> String) -> Background {
        let maps = self.get("-n tfgpu configmaps");
        let shipped = items(&maps["items"])
            .iter()
            .find_map(|map| map["data"]["scheduler-config.yaml"].as_str())
            .unwrap();
        let account = format!(
            "clientConnection:\n  kubeconfig: {}\n",
            scratch("tfgpu-scheduler").display()
        );
        write(
            "/etc/tfgpu-scheduler/scheduler-config.yaml",
            change(&(shipped.to_owned() + &account)),
        );
        kubernetes("kube-scheduler", "-v=2")
            .args(self.shipped_arguments(0))
            .start("")
    }

    pub fn extender(&self) -> Background {
        let extender = command(CLUSTER)
            .args(self.shipped_arguments(1))
            .env("KUBECONFIG", scratch("tfgpu-scheduler"))
            .start("");
        until("the extender serves", || {
            extender.stderr().contains("serving")
        });
        extender
    }

    /// Adds a node that exists only in the API, with a real agent that reads `host`.
    pub fn add_node(&self, name: &str, host: &Host) -> Background {
        self.create(&[node(name)]);
        self.agent(name, host)
    }

    pub fn agent(&self, name: &str, host: &Host) -> Background {
        let account = scratch("tfgpu-agent");
        let agent = host
            .program(CLUSTER, "agent --interval 300ms --node")
            .arg(name)
            .env("KUBECONFIG", account)
            .start("");
        until("it reports", || {
            self.kubectl("-n tfgpu get lease")
                .arg(name)
                .run()
                .status
                .success()
        });
        agent
    }

    pub fn status(&self, flags: &str) -> String {
        command(CLUSTER)
            .arg("status")
            .words(flags)
            .env("KUBECONFIG", &self.admin)
            .ok()
    }

    /// Each bound pod's name, node and `tfgpu.assigned`.
    pub fn bound(&self) -> Vec<[String; 3]> {
        let pods = self.get("pods --field-selector spec.nodeName!=");
        items(&pods["items"]).iter().map(binding_of).collect()
    }

    /// Waits until the pod's events give this reason, and checks that it is not bound.
    #[track_caller]
    pub fn assert_refused(&self, pod: &str, why: &str) {
        until(&format!("{pod}'s events say {why}"), || {
            self.events(pod).contains(why)
        });
        assert!(self.bound().iter().all(|[name, ..]| name != pod));
    }

    /// Creates the pods, and waits until all are bound.
    pub fn place(&self, pods: &[Value]) {
        self.create(pods);
        for pod in pods {
            self.place_of(pod["metadata"]["name"].as_str().unwrap());
        }
    }

    /// The names of the pods that are shutting down.
    pub fn leaving(&self) -> Vec<String> {
        let pods = self.get("pods");
        let all = items(&pods["items"]).iter().map(|pod| &pod["metadata"]);
        all.filter(|metadata| !metadata["deletionTimestamp"].is_null())
            .map(|metadata| metadata["name"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Removes pods, as a kubelet does once they have shut down.
    pub fn end(&self, pods: &str) {
        self.kubectl("delete pods --force").words(pods).ok();
    }

    /// Waits for the pod's node and `tfgpu.assigned`.
    pub fn place_of(&self, pod: &str) -> [String; 2] {
        let find = || self.bound().into_iter().find(|[name, ..]| name == pod);
        until(&format!("{pod} is bound"), || find().is_some());
        let [_, node, assigned] = find().unwrap();
        [node, assigned]
    }
}
