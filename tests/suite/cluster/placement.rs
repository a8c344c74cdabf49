//! How much the default policy wastes, and that a real scheduler follows it.

use crate::support::cluster::*;
use crate::support::engines::*;
use crate::support::replay::cluster::{DEFAULT, Setting, allocated};
use crate::support::replay::{real, server::Lab, trace::Trace};
use crate::support::scheduling::*;
use crate::support::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[test]
fn on_one_host_the_default_refuses_nearly_as_little_as_pack_and_crowds_half_as_much() {
    let [auto, pack] = ["", "pack"].map(|policy| {
        Lab {
            gpus: 8,
            policy,
            jobs: 10_000,
            utilization: 50,
        }
        .figures()
    });
    assert!(auto.whole_refused <= 1.3 * pack.whole_refused);
    assert!(auto.beside_another <= 0.5 * pack.beside_another);
}

#[test]
fn in_a_cluster_the_default_allocates_more_than_either_other_policy() {
    let trace = Trace::made_up();
    for policy in ["spread", "pack"] {
        let other = allocated(&trace, Setting { policy, ..DEFAULT }, 0);
        assert!(allocated(&trace, DEFAULT, 0) > other + 2.0, "{policy}");
    }
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_real_scheduler_allocates_as_much_as_the_replay() {
    isolated(|| {
        let mut cluster = Cluster::control_plane().with_tfgpu();
        cluster.start_scheduling();
        let trace = Trace::made_up();
        let real = real::allocated(&cluster, &trace, 0);
        let replayed = allocated(&trace, DEFAULT, 0);
        assert!((real - replayed).abs() < 2.0, "{real} and {replayed}");
    });
}

/// Four quarters of the group `name`, with `field` in their specs. Returns the nodes that they get.
fn nodes_of(cluster: &Cluster, name: &str, pointer: &str, field: Value) -> BTreeSet<String> {
    let names = Vec::from_iter((0..4).map(|n| format!("{name}{n}")));
    for each in &names {
        let mut pod = scheduled(each, "fraction=0.25");
        pod["metadata"]["labels"] = json!({"group": name});
        let (part, key) = pointer.split_once('.').unwrap();
        pod[part][key] = field.clone();
        cluster.create(&[pod]);
    }
    names
        .iter()
        .map(|name| cluster.place_of(name)[0].clone())
        .collect()
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn pods_fill_one_node_unless_they_prefer_otherwise_or_are_replicas() {
    isolated(|| {
        let mut cluster = Cluster::control_plane().with_tfgpu();
        let report = tfgpu::simulation::report("A100", &[80_000; 8]);
        for name in ["a", "b", "c", "d"] {
            let mut node = node(name);
            node["metadata"]["labels"]["kubernetes.io/hostname"] = name.into();
            cluster.create(&[node, report_lease(name, &report)]);
        }
        cluster.start_scheduling();
        let only = |node: &str| BTreeSet::from([node.to_owned()]);
        assert_eq!(
            nodes_of(&cluster, "plain", "spec.priority", Value::Null),
            only("a")
        );

        let on_d = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["d"]}]});
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": on_d}]}});
        assert_eq!(
            nodes_of(&cluster, "fond", "spec.affinity", affinity),
            only("d")
        );

        for (name, otherwise) in [("soft", "ScheduleAnyway"), ("hard", "DoNotSchedule")] {
            let spread = json!([{
                "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": otherwise,
                "labelSelector": {"matchLabels": {"group": name}},
            }]);
            assert_eq!(
                nodes_of(&cluster, name, "spec.topologySpreadConstraints", spread).len(),
                4,
                "{name}"
            );
        }

        let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true}]);
        assert_eq!(
            nodes_of(&cluster, "web", "metadata.ownerReferences", owner).len(),
            4
        );
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_node_takes_no_pod_until_its_engine_has_the_handler() {
    isolated(|| {
        let mut cluster = Cluster::control_plane().with_tfgpu();
        let host = Host::new(1);
        let mut fresh = node("n");
        fresh["status"]["runtimeHandlers"] = Value::Null;
        cluster.create(&[fresh]);
        let _agent = cluster.agent("n", &host);
        cluster.start_scheduling();
        cluster.create(&[scheduled("first", "fraction=0.25")]);
        cluster.assert_refused("first", "lacks tfgpu's handler");

        write(
            "/etc/containerd/config.toml",
            read(repo("packaging/containerd/config-v2.toml")),
        );
        assert_eq!(cluster.place_of("first")[0], "n");

        // An engine that lists its handlers is believed, as before it has been restarted.
        let listed = json!({"status": {"runtimeHandlers": [{"name": "runc"}]}});
        cluster.patch("node n --subresource status", listed).ok();
        until("the agent reports it", || {
            cluster.status("").contains("handler")
        });
        cluster.create(&[scheduled("second", "fraction=0.25")]);
        cluster.assert_refused("second", "lacks tfgpu's handler");
    });
}
