//! Preemption and the line, with a real API server and kube-scheduler.

use crate::support::cluster::*;
use crate::support::engines::*;
use crate::support::scheduling::*;
use crate::support::*;
use serde_json::{Value, json};

const KEPT_FOR_ANOTHER: &str = "the room is kept for a pod that is ahead in line";
const NO_POD: [&str; 0] = [];

/// A scheduling cluster with the priority classes `high` and `polite`, which never preempts.
fn with_priorities(cluster: Cluster) -> Cluster {
    let mut cluster = cluster.with_tfgpu();
    for class in ["high", "polite --preemption-policy Never"] {
        cluster
            .kubectl("create priorityclass --value 1000")
            .words(class)
            .ok();
    }
    cluster.start_scheduling();
    cluster
}

fn in_class(class: &str, mut pod: Value) -> Value {
    pod["spec"]["priorityClassName"] = class.into();
    pod
}

/// A node has 64.
fn with_cpus(cpus: u32, mut pod: Value) -> Value {
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpus}});
    pod
}

/// A pod with no GPU that takes nearly all of a node's CPUs.
fn cpu_hog(name: &str, node: &str) -> Value {
    with_cpus(
        60,
        pod(
            name,
            "",
            json!({"nodeName": node, "runtimeClassName": null}),
        ),
    )
}

#[track_caller]
fn assert_evicted(cluster: &Cluster, expected: &[&str]) {
    until("the victims shut down", || {
        cluster.leaving().len() >= expected.len()
    });
    assert_eq!(cluster.leaving(), expected);
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_pod_that_waits_for_gpu_room_evicts_nobody_from_nodes_without_gpus() {
    isolated(|| {
        let cluster = with_priorities(Cluster::control_plane());
        let host = Host::new(1);
        let _agent = cluster.add_node("gpu", &host);
        cluster.place(&[in_class("high", scheduled("holder", "count=1"))]);
        for name in ["a", "b", "c"] {
            cluster.create(&[node(name), cpu_hog(name, name)]);
        }

        cluster.create(&[in_class(
            "high",
            with_cpus(8, scheduled("urgent", "fraction=0.5")),
        )]);
        cluster.assert_refused("urgent", "no candidate node for preemption");
        assert_eq!(cluster.leaving(), NO_POD);
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn the_fewest_lower_pods_are_evicted_and_their_room_is_kept() {
    isolated(|| {
        let cluster = with_priorities(Cluster::control_plane());
        let host = Host::new(2);
        let _agent = cluster.add_node("n", &host);
        let mut tenants = vec![
            scheduled("half", "fraction=0.5;devices=1"),
            scheduled("small", "fraction=0.25;devices=1"),
        ];
        tenants.extend((0..4).map(|n| scheduled(&format!("q{n}"), "fraction=0.25;devices=0")));
        cluster.place(&tenants);

        cluster.create(&[in_class("high", scheduled("urgent", "fraction=0.75"))]);
        assert_evicted(&cluster, &["half"]);
        until("the victim is told", || {
            cluster.events("half").contains("Preempted by pod")
        });
        // A quarter of GPU 1 is free, but the preemptor will need it.
        cluster.create(&[scheduled("latecomer", "fraction=0.25")]);
        cluster.assert_refused("latecomer", KEPT_FOR_ANOTHER);

        cluster.end("half");
        assert_eq!(
            cluster.place_of("urgent")[1],
            format!("main={}", host.uuid(1))
        );
        assert_eq!(cluster.leaving(), NO_POD);
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn on_a_node_that_lacks_cpus_too_the_scheduler_evicts_for_the_gpu_and_then_for_those() {
    isolated(|| {
        let cluster = with_priorities(Cluster::control_plane());
        let host = Host::new(1);
        let _agent = cluster.add_node("n", &host);
        cluster.create(&[cpu_hog("hog", "n")]);
        cluster.place(&[
            scheduled("half", "fraction=0.5"),
            scheduled("small", "fraction=0.25"),
        ]);

        cluster.create(&[in_class(
            "high",
            with_cpus(8, scheduled("urgent", "fraction=0.75")),
        )]);
        assert_evicted(&cluster, &["half"]);
        cluster.create(&[scheduled("latecomer", "fraction=0.25")]);
        cluster.assert_refused("latecomer", KEPT_FOR_ANOTHER);

        cluster.end("half");
        assert_evicted(&cluster, &["hog"]);
        cluster.end("hog");
        assert_eq!(cluster.place_of("urgent")[0], "n");
        assert_eq!(cluster.leaving(), NO_POD);
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn the_schedulers_victim_is_spared_when_the_gpus_victim_frees_enough_cpus() {
    isolated(|| {
        let cluster = with_priorities(Cluster::control_plane());
        let host = Host::new(1);
        let _agent = cluster.add_node("n", &host);
        // Either could make room for the CPUs, and the scheduler proposes the one of lower priority.
        cluster
            .kubectl("create priorityclass --value 10 middle")
            .ok();
        cluster.create(&[with_cpus(30, cpu_hog("hog", "n"))]);
        cluster.place(&[in_class(
            "middle",
            with_cpus(32, scheduled("train", "count=1")),
        )]);

        cluster.create(&[in_class(
            "high",
            with_cpus(8, scheduled("urgent", "count=1")),
        )]);
        assert_evicted(&cluster, &["train"]);
        cluster.end("train");
        assert_eq!(cluster.place_of("urgent")[0], "n");
        assert_eq!(cluster.leaving(), NO_POD);
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_disruption_budget_and_a_policy_of_never_are_respected() {
    isolated(|| {
        let cluster = with_priorities(Cluster::control_plane().with_controllers("disruption"));
        let host = Host::new(1);
        let _agent = cluster.add_node("n", &host);
        cluster.place(&[
            scheduled("a", "fraction=0.5"),
            scheduled("b", "fraction=0.5"),
        ]);
        cluster.create(&[in_class("polite", scheduled("patient", "fraction=0.5"))]);
        cluster.assert_refused("patient", "no room");

        cluster.kubectl("label pods a b app=service").ok();
        for name in ["a", "b"] {
            let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            cluster
                .patch(&format!("pod {name} --subresource status"), running)
                .ok();
        }
        cluster
            .kubectl("create pdb service --selector app=service --min-available 1")
            .ok();
        until("one may go", || {
            cluster.get("pdb service")["status"]["disruptionsAllowed"] == 1
        });
        assert_eq!(cluster.leaving(), NO_POD);
        cluster.end("patient");

        // Evicting the one pod that may go would not be enough.
        cluster.create(&[in_class("high", scheduled("urgent", "count=1"))]);
        cluster.assert_refused("urgent", "no room for a whole GPU");
        assert_eq!(cluster.leaving(), NO_POD);

        cluster
            .patch("pdb service", json!({"spec": {"minAvailable": 0}}))
            .ok();
        assert_evicted(&cluster, &["a", "b"]);
    });
}

/// The API server then answers as it does when a budget has just run out, which a test cannot time.
fn refuse_evictions(cluster: &Cluster) -> Background {
    let [certificate, key] = ["webhook.crt", "webhook.key"].map(scratch);
    command("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=webhook -addext subjectAltName=IP:127.0.0.1 -out")
        .arg(&certificate).arg("-keyout").arg(&key).ok();
    let webhook = command("python3")
        .arg(repo("tests/python/webhook.py"))
        .args([&certificate, &key])
        .start("");
    until("it listens", || webhook.stdout().contains("listening"));
    cluster.create(&[json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "guard"},
        "webhooks": [{
            "name": "guard.tfgpu.invalid", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": "https://127.0.0.1:8443", "caBundle": command("base64 -w0").arg(&certificate).ok()},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
        }],
    })]);
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "victim"}});
    until("evictions get a 429", || {
        let mut trial = cluster.kubectl(
            "create --raw /api/v1/namespaces/default/pods/victim/eviction?dryRun=All -f -",
        );
        trial
            .feed(&eviction.to_string())
            .stderr
            .contains("denied the request")
    });
    webhook
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn an_eviction_that_the_api_refuses_holds_up_no_other_pod() {
    isolated(|| {
        let cluster = with_priorities(Cluster::control_plane());
        let host = Host::new(2);
        host.tfgpu("cordon 1").ok();
        let _agent = cluster.add_node("n", &host);
        cluster.place(&[scheduled("victim", "count=1")]);
        let _webhook = refuse_evictions(&cluster);

        cluster.create(&[in_class("high", scheduled("urgent", "count=1"))]);
        let extender = cluster.daemons.last().unwrap();
        until("the eviction is refused", || {
            extender.stderr().contains("evict default/victim")
        });
        host.tfgpu("uncordon 1").ok();
        assert_eq!(
            cluster.place_of("urgent")[1],
            format!("main={}", host.uuid(1))
        );
        assert_eq!(cluster.leaving(), NO_POD);
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_four_gpu_pod_is_not_starved_by_a_stream_of_quarters() {
    const QUARTERS: usize = 16;
    isolated(|| {
        let cluster = with_priorities(Cluster::control_plane());
        let host = Host::new(4);
        let _agent = cluster.add_node("n", &host);
        let quarter = |n: usize| scheduled(&format!("q{n}"), "fraction=0.25");
        cluster.place(&Vec::from_iter((0..QUARTERS).map(quarter)));
        cluster.create(&[scheduled("big", "count=4")]);
        cluster.assert_refused("big", "no room for 4 whole GPUs");

        // Each quarter that ends is followed by a new one.
        for n in 0..QUARTERS {
            cluster.end(&format!("q{n}"));
            cluster.create(&[quarter(QUARTERS + n)]);
        }
        assert_eq!(cluster.place_of("big")[0], "n");
        assert_eq!(cluster.bound().len(), 1);

        cluster.end("big");
        until("the quarters follow", || cluster.bound().len() == QUARTERS);
    });
}
