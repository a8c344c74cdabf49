//! Real Kubernetes, for an isolated test: the control plane, and on request one real node.

use super::docker::with_docker_tools;
use super::engines::{IMAGE, Podman, scratch};
use super::{Background, Run, command, items, json, read, repo, tool, until, write};
use serde_json::{Value, json};
use std::{path::PathBuf, process::Command};

pub const NODE: &str = "node1";
/// The kubelet and the API server refuse loopback as a node's address.
const ADDRESS: &str = "10.99.0.1";
/// Where pods look for the API server. It answers there itself, as no kube-proxy runs.
const SERVICE_ADDRESS: &str = "10.98.0.1";

pub struct Cluster {
    pub daemons: Vec<Background>,
    pub admin: PathBuf,
}

pub fn kubernetes(program: &str, words: &str) -> Command {
    let mut command = Command::new(tool(&format!("kubernetes/bin/{program}")));
    command.current_dir(scratch("")).words(words);
    command
}

pub fn helm(words: &str) -> Command {
    let mut command = Command::new(tool("helm/bin/helm"));
    command.current_dir(repo("")).words(words);
    command
}

/// Writes a kubeconfig for the holder of `token`.
pub fn kubeconfig(name: &str, token: &str) -> PathBuf {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {
            "server": format!("https://{ADDRESS}"), "certificate-authority": scratch("certs/apiserver.crt"),
        }}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    write(scratch(name), config.to_string());
    scratch(name)
}

impl Cluster {
    /// No controller runs, so the admission plugins that need one are off.
    pub fn control_plane() -> Self {
        Self::start("--disable-admission-plugins ServiceAccount,TaintNodesByCondition")
    }

    /// With every controller, and with MutatingAdmissionPolicy.
    #[cfg(feature = "cluster")]
    pub fn complete() -> Self {
        Self::start(
            "--feature-gates MutatingAdmissionPolicy=true --runtime-config admissionregistration.k8s.io/v1beta1=true",
        )
        .with_controllers("*")
    }

    fn start(flags: &str) -> Self {
        let network = format!(
            "link add near type veth peer name far\naddress add {ADDRESS}/24 dev near\nlink set near up\n\
             link set far up\nroute add default dev near\naddress add {SERVICE_ADDRESS}/32 dev lo\n"
        );
        command("ip -batch -").feed(&network).ok();
        write(scratch("tokens"), "test-admin,admin,admin,system:masters\n");
        command("openssl genrsa -out")
            .arg(scratch("accounts.key"))
            .ok();
        let server = format!(
            "--etcd-servers http://127.0.0.1:2379 --advertise-address {ADDRESS} --secure-port 443 --cert-dir certs --token-auth-file tokens \
             --allow-privileged --authorization-mode RBAC --service-cluster-ip-range 10.98.0.0/24 --service-account-issuer https://test \
             --service-account-key-file accounts.key --service-account-signing-key-file accounts.key {flags}"
        );
        let daemons = [
            kubernetes("etcd", "--data-dir etcd --unsafe-no-fsync"),
            kubernetes("kube-apiserver", &server),
        ];
        let cluster = Self {
            daemons: daemons.map(|mut daemon| daemon.start("")).into(),
            admin: kubeconfig("admin", "test-admin"),
        };
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            until("the API server answers", || {
                cluster
                    .kubectl("get --raw")
                    .arg(path)
                    .run()
                    .status
                    .success()
            });
        }
        cluster
    }

    #[cfg(feature = "cluster")]
    pub fn with_controllers(mut self, names: &str) -> Self {
        let flags = format!(
            "--kubeconfig admin --leader-elect=false --secure-port 0 --root-ca-file certs/apiserver.crt \
             --service-account-private-key-file accounts.key --controllers {names}"
        );
        let manager = kubernetes("kube-controller-manager", &flags).start("");
        self.daemons.push(manager);
        self
    }

    /// Adds containerd, with the settings in `packaging/`, and a kubelet.
    pub fn with_node(mut self) -> Self {
        // The kubelet insists on these kernel settings, so it gets private copies of them.
        for (setting, value) in [
            ("vm/overcommit_memory", "1"),
            ("vm/panic_on_oom", "0"),
            ("kernel/panic", "10"),
            ("kernel/panic_on_oops", "1"),
            ("kernel/keys/root_maxkeys", "1000000"),
            ("kernel/keys/root_maxbytes", "25000000"),
        ] {
            write(scratch(setting), value);
            command("mount --bind")
                .arg(scratch(setting))
                .arg(format!("/proc/sys/{setting}"))
                .ok();
        }
        command("mount -t tmpfs none /sys/kernel/mm/hugepages").ok();

        let addresses = json!({"type": "host-local", "subnet": "10.97.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
        let network = json!({"cniVersion": "0.3.1", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]});
        write("/etc/cni/net.d/0.conflist", network.to_string());
        let local = format!(
            "[plugins.\"io.containerd.grpc.v1.cri\"]\nsandbox_image = \"{IMAGE}\"\nrestrict_oom_score_adj = true\n\
             cni.bin_dir = \"/usr/lib/cni\"\n"
        );
        write(
            "/etc/containerd/config.toml",
            read(repo("packaging/containerd/config-v2.toml")) + &local,
        );
        self.daemons.push(with_docker_tools("containerd").start(""));
        Podman::new(4, "runc")
            .command("save -o")
            .arg(scratch("saved.tar"))
            .arg(IMAGE)
            .ok();
        until("the image is in", || self.import("saved.tar"));

        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs", "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "oomScoreAdj": 0,
            "failSwapOn": false, "makeIPTablesUtilChains": false, "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"}, "featureGates": {"KubeletInUserNamespace": true},
            "authentication": {"webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
        });
        write(scratch("kubelet.json"), kubelet.to_string());
        let flags = format!(
            "--config kubelet.json --kubeconfig admin --node-ip {ADDRESS} --hostname-override {NODE}"
        );
        self.daemons.push(kubernetes("kubelet", &flags).start(""));
        until("the node is ready", || {
            self.kubectl("wait --for condition=Ready --timeout 2s node")
                .arg(NODE)
                .run()
                .status
                .success()
        });
        self
    }

    pub fn import(&self, archive: &str) -> bool {
        with_docker_tools("ctr -n k8s.io images import")
            .arg(scratch(archive))
            .run()
            .status
            .success()
    }

    #[cfg(feature = "cluster")]
    pub fn helm(&self, words: &str) -> Command {
        let mut command = helm(words);
        command.env("KUBECONFIG", &self.admin);
        command
    }

    pub fn kubectl(&self, words: &str) -> Command {
        let mut command = kubernetes("kubectl", words);
        command.env("KUBECONFIG", &self.admin);
        command
    }

    #[track_caller]
    pub fn create(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.kubectl("create --validate=false -f -")
            .feed(&list.to_string())
            .ok();
    }

    /// Merges `change` into an object such as `pod a`.
    #[cfg(feature = "cluster")]
    pub fn patch(&self, object: &str, change: Value) -> super::Outcome {
        self.kubectl(&format!("patch {object} --type merge -p"))
            .arg(change.to_string())
            .run()
    }

    pub fn get(&self, what: &str) -> Value {
        json(&self.kubectl(&format!("get -o json {what}")).ok())
    }

    pub fn events(&self, pod: &str) -> String {
        let events = self.get(&format!(
            "events --field-selector involvedObject.name={pod}"
        ));
        items(&events["items"])
            .iter()
            .map(|event| format!("{}\n", event["message"].as_str().unwrap()))
            .collect()
    }

    /// All that a container of the real node has printed.
    pub fn output(&self, pod: &str, container: &str) -> String {
        command("sh -c")
            .arg(format!("cat /var/log/pods/*_{pod}_*/{container}/*.log"))
            .run()
            .stdout
    }
}

/// A container that runs `script`.
pub fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": IMAGE, "imagePullPolicy": "Never", "command": ["/bin/sh", "-c", script]})
}

/// A pod with a request like `fraction=0.25;count=2`, and `fields` in its spec.
pub fn pod(name: &str, request: &str, fields: Value) -> Value {
    let mut spec = json!({
        "runtimeClassName": "tfgpu", "hostNetwork": true, "terminationGracePeriodSeconds": 1,
        "containers": [container("main", "env; exec sleep inf")],
    });
    spec.as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    let annotations: serde_json::Map<_, _> = super::annotations(request).collect();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "annotations": annotations}, "spec": spec})
}
