//! The validating policies and namespace quotas, on a cluster with no MutatingAdmissionPolicy.

use crate::support::cluster::*;
use crate::support::engines::*;
use crate::support::scheduling::*;
use crate::support::*;
use serde_json::{Value, json};

fn try_to_create(cluster: &Cluster, pod: &Value) -> Outcome {
    cluster
        .kubectl("create --dry-run=server -f -")
        .feed(&pod.to_string())
}

/// A policy takes a moment to come into force.
#[track_caller]
fn assert_rejected(cluster: &Cluster, pod: &Value, why: &str) {
    until("it is rejected", || {
        !try_to_create(cluster, pod).status.success()
    });
    assert_has(&try_to_create(cluster, pod).fails(), why);
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_pod_that_would_get_no_gpu_is_rejected_with_the_lines_to_add() {
    isolated(|| {
        let cluster = Cluster::control_plane().with_tfgpu();
        let two_lines = "add the lines 'schedulerName: tfgpu' and 'runtimeClassName: tfgpu'";
        let bare = json!({"runtimeClassName": null});
        assert_rejected(
            &cluster,
            &pod("a", "fraction=0.25", bare.clone()),
            two_lines,
        );
        let pinned = json!({"runtimeClassName": null, "nodeName": "n"});
        assert_rejected(&cluster, &pod("a", "fraction=0.25", pinned), two_lines);
        let mut counted = by_resource("a", 25, "");
        counted["spec"]["nodeName"] = "n".into();
        assert_rejected(
            &cluster,
            &counted,
            "use a nodeSelector in place of nodeName",
        );

        for allowed in [
            pod("a", "", bare),
            scheduled("a", "fraction=0.25"),
            pod("a", "fraction=0.25", json!({"nodeName": "n"})),
            pod("a", "fraction=0.25", json!({"schedulerName": "volcano"})),
        ] {
            try_to_create(&cluster, &allowed).ok();
        }
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_request_can_change_only_until_the_pod_has_a_node() {
    isolated(|| {
        let cluster = Cluster::control_plane().with_tfgpu();
        assert_rejected(&cluster, &pod("a", "count=1", json!({})), "add the lines");
        cluster.create(&[
            scheduled("pending", "fraction=0.9"),
            pod("bound", "fraction=0.9", json!({"nodeName": "n"})),
        ]);
        let annotate = |words| {
            cluster
                .kubectl("annotate --overwrite pod")
                .words(words)
                .run()
        };
        for edit in [
            "bound tfgpu.fraction=0.1",
            "bound tfgpu.fraction-",
            "bound TFGPU.count=2",
        ] {
            assert_has(&annotate(edit).fails(), "cannot change once it has a node");
        }
        annotate("bound note=kept").ok();
        annotate("pending tfgpu.fraction=0.1").ok();
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_quota_counts_the_resource_and_annotations_are_no_way_round_it() {
    isolated(|| {
        let mut cluster = Cluster::control_plane()
            .with_controllers("resourcequota")
            .with_tfgpu();
        let host = Host::new(2);
        let _agent = cluster.add_node("n", &host);
        cluster.start_scheduling();
        cluster.create(&[scheduled("earlier", "")]);
        cluster
            .kubectl("create quota gpus --hard requests.tfgpu/percent=60")
            .ok();
        until("the quota is counted", || {
            !cluster.get("quota gpus")["status"]["used"].is_null()
        });

        cluster.place(&[by_resource("half", 50, "")]);
        let annotations = &cluster.get("pod half")["metadata"]["annotations"];
        assert_eq!(annotations["tfgpu.fraction"], "50/100");
        assert_rejected(&cluster, &by_resource("more", 25, ""), "exceeded quota");

        let use_the_resource = "this namespace has a GPU quota";
        for way_round in [
            scheduled("a", "fraction=0.25"),
            by_resource("a", 0, "fraction=0.25"),
            pod("a", "count=1", json!({"nodeName": "n"})),
            pod("a", "count=1", json!({"schedulerName": "volcano"})),
        ] {
            assert_rejected(&cluster, &way_round, use_the_resource);
        }
        let late = cluster.kubectl("annotate pod earlier tfgpu.count=1").run();
        assert_has(&late.fails(), "tfgpu: ");
        cluster.create(&[by_resource("cheap", 1, "fraction=1")]);
        cluster.assert_refused("cheap", "tfgpu.fraction disagrees with tfgpu/percent: 1");

        let mut elsewhere = scheduled("a", "fraction=0.25");
        elsewhere["metadata"]["namespace"] = "kube-public".into();
        try_to_create(&cluster, &elsewhere).ok();
    });
}
