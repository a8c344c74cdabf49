//! Pods on a real kubelet and containerd.

use crate::support::cluster::*;
use crate::support::engines::*;
use crate::support::*;
use serde_json::json;

fn sorted_lease_names(host: &Host) -> Vec<String> {
    let mut names = host.lease_names();
    names.sort();
    names
}

/// One real node with the RuntimeClass alone, and no scheduler.
fn lone_node() -> Cluster {
    let cluster = Cluster::control_plane().with_node();
    cluster
        .kubectl("apply -f")
        .arg(repo("packaging/kubernetes/runtimeclass.yaml"))
        .ok();
    cluster
}

#[test]
#[ignore = "needs root, Kubernetes and containerd"]
fn a_pod_holds_one_lease_for_each_running_container_that_it_names() {
    isolated(|| {
        let host = Host::installed(1);
        let cluster = lone_node();
        let sleeping = |name| container(name, "env; exec sleep inf");
        let mut sidecar = sleeping("side");
        sidecar["restartPolicy"] = "Always".into();
        let parts = json!({"nodeName": NODE, "initContainers": [sidecar, container("init", "env")], "containers": [sleeping("main")]});

        // On the one card, a lease that leaked or doubled would keep the next container from starting.
        cluster.create(&[pod(
            "named",
            "fraction=0.75;containers=init main",
            parts.clone(),
        )]);
        until("main runs", || {
            cluster
                .output("named", "main")
                .contains("TFGPU_MEMORY_MIB=60810")
        });
        assert_has(&cluster.output("named", "init"), "TFGPU_MEMORY_MIB=60810");
        assert!(!cluster.output("named", "side").contains("TFGPU"));
        assert_eq!(sorted_lease_names(&host), ["default/named/main"]);

        let before = host.leases()[0].clone();
        command(&format!("kill -9 {}", before["pid"])).ok();
        until("main restarts", || {
            host.leases()
                .iter()
                .any(|lease| lease["id"] != before["id"])
        });
        assert_eq!(sorted_lease_names(&host), ["default/named/main"]);
        assert!(!cluster.events("named").contains("tfgpu:"));

        let mut by_default = pod("default", "memory=1G", parts.clone());
        by_default["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] =
            "main".into();
        cluster.create(&[
            pod("all", "fraction=0.1", parts),
            by_default,
            pod("big", "fraction=0.5", json!({"nodeName": NODE})),
        ]);
        until("both run", || {
            ["all", "default"]
                .iter()
                .all(|pod| cluster.output(pod, "main").contains("TFGPU_GPUS"))
        });
        assert_eq!(
            sorted_lease_names(&host),
            [
                "default/all/main",
                "default/all/side",
                "default/default/main",
                "default/named/main"
            ]
        );
        until("the refusal is an event", || {
            cluster.events("big").contains("tfgpu: no room for 39.5GiB")
        });

        cluster.kubectl("delete pod big --wait").ok();
        cluster.kubectl("delete pods --all --wait").ok();
        assert_eq!(host.ledger_files_but_resting(), 0);
    });
}

#[test]
#[ignore = "needs root, Kubernetes and containerd"]
fn kubectl_debug_takes_no_second_share_without_the_scheduler() {
    isolated(|| {
        let host = Host::installed(1);
        let cluster = lone_node();
        cluster.create(&[pod("train", "fraction=0.25", json!({"nodeName": NODE}))]);
        until("it runs", || {
            cluster.output("train", "main").contains("TFGPU_LEASE")
        });

        cluster
            .kubectl("debug train --image-pull-policy Never --image")
            .args([IMAGE, "--", "sh", "-c", "env; echo done; exec sleep inf"])
            .ok();
        until("the debugger runs", || {
            cluster.output("train", "debugger-*").contains("done")
        });
        assert!(!cluster.output("train", "debugger-*").contains("TFGPU"));
        assert_eq!(host.lease_names(), ["default/train/main"]);
    });
}
