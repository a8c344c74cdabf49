//! `tfgpu-cluster`, with a real API server and kube-scheduler and the shipped manifests.

use crate::support::cluster::*;
use crate::support::engines::*;
use crate::support::scheduling::*;
use crate::support::*;
use serde_json::json;
use std::collections::BTreeMap;

/// The exit code of `kubectl auth can-i` for an action that is forbidden.
const KUBECTL_SAYS_NO: i32 = 1;

#[test]
#[ignore = "needs root, Kubernetes and containerd"]
fn a_pod_runs_on_the_gpu_that_the_extender_chose() {
    isolated(|| {
        let mut host = Host::installed(2);
        let cluster = Cluster::control_plane().with_node().with_tfgpu();
        cluster
            .kubectl(&format!("label node {NODE} tfgpu=true"))
            .ok();
        cluster
            .kubectl("apply --dry-run=server -f")
            .arg(repo("packaging/kubernetes/examples"))
            .ok();
        let _agent = cluster.agent(NODE, &host);
        let _daemons = [cluster.extender(), cluster.scheduler(str::to_owned)];
        until("the agent reports", || {
            cluster.status("").contains("2 whole GPUs")
        });

        // This pod is bound to GPU 0 and has not started, so the node itself would give GPU 0 to the
        // next pod too.
        let mut stuck = scheduled("stuck", "fraction=0.75");
        stuck["spec"]["containers"][0]["image"] = "absent".into();
        cluster.create(&[stuck]);
        assert_eq!(
            cluster.place_of("stuck")[1],
            format!("main={}", host.uuid(0))
        );
        let mut train = scheduled("train", "fraction=0.75");
        train["spec"]["initContainers"] = json!([container("init", "env")]);
        cluster.kubectl("apply -f -").feed(&train.to_string()).ok();
        assert_eq!(
            cluster.place_of("train")[1],
            format!("main={0} init={0}", host.uuid(1))
        );
        for container in ["init", "main"] {
            until("it runs", || {
                cluster.output("train", container).contains("TFGPU_LEASE")
            });
            assert_has(
                &cluster.output("train", container),
                &format!("TFGPU_GPUS={}", host.uuid(1)),
            );
        }

        // The pod's memory counts as its own, and its lease and its booking count once.
        let pid = host.leases()[0]["pid"]
            .as_u64()
            .unwrap()
            .try_into()
            .unwrap();
        host.set_processes(1, &[(pid, 51_200)]);
        until("status shows its use", || {
            cluster.status("").contains("59.3GiB    50GiB advisory")
        });
        assert_has(
            &cluster.status(""),
            "default/stuck        0        59.3GiB starting",
        );
        assert_eq!(
            json(&cluster.status("--json"))[NODE]["gpus"][1]["room_bytes"],
            QUARTER_MIB * MIB
        );

        cluster.create(&[scheduled("spare", "fraction=0.5;fallback=cpu")]);
        until("it runs", || {
            cluster.output("spare", "main").contains("TFGPU_GPUS=\n")
        });
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn pods_go_by_each_cards_room_and_wait_with_a_reason() {
    isolated(|| {
        let cluster = Cluster::control_plane().with_tfgpu();
        let mut split = Host::new(2);
        let mut half = Host::new(2);
        for gpu in 0..2 {
            split.set_processes(gpu, &[(OUTSIDER, 56_756)]);
        }
        half.change(|scenario| scenario.cards[0].processes = vec![(OUTSIDER, 81_000)]);
        let job = half.job("--fraction 0.5");
        let _agent = cluster.add_node("split", &split);
        let half_agent = cluster.add_node("half", &half);
        cluster.create(&[node("plain")]);
        let _daemons = [cluster.extender(), cluster.scheduler(str::to_owned)];
        let on =
            |node: &str, host: &Host, gpu| [node.to_owned(), format!("main={}", host.uuid(gpu))];

        cluster.create(&[scheduled("first", "fraction=0.5")]);
        assert_eq!(cluster.place_of("first"), on("half", &half, 1));
        cluster.create(&[
            scheduled("second", "fraction=0.5"),
            scheduled("bad", "fraction=25"),
            scheduled("cpu", ""),
        ]);
        cluster.assert_refused(
            "second",
            "tfgpu: no room for 39.5GiB (fraction=0.5): the largest share available is 23.7GiB, on GPU 0",
        );
        cluster.assert_refused("second", "no tfgpu-agent reports on the node");
        cluster.assert_refused("bad", "did you mean 25 percent? For several GPUs");
        assert!(!cluster.events("bad").contains("%!"));
        assert_eq!(cluster.place_of("cpu")[1], "");

        // Only a report changes, which the scheduler itself knows nothing of.
        split.tfgpu("cordon 0").ok();
        split.change(|scenario| *scenario = Scenario::idle(2));
        assert_eq!(cluster.place_of("second"), on("split", &split, 1));

        cluster.create(&[scheduled("whole", "count=1")]);
        cluster.assert_refused("whole", "no room for a whole GPU");
        split.tfgpu("uncordon 0").ok();
        assert_eq!(cluster.place_of("whole"), on("split", &split, 0));

        drop(job);
        until("the job's room is back", || {
            json(&cluster.status("--json"))["half"]["largest_share_bytes"] != 0
        });
        drop(half_agent);
        let late = json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}}).to_string();
        cluster
            .kubectl("-n tfgpu patch lease half --type merge -p")
            .arg(late)
            .ok();
        let mut pinned = scheduled("pinned", "fraction=0.25");
        pinned["spec"]["nodeSelector"] = json!({"only": "here"});
        cluster.kubectl("label node half only=here").ok();
        cluster.create(&[pinned]);
        cluster.assert_refused("pinned", "the node's report is stale");

        for (account, verb) in [
            ("agent", "patch nodes"),
            ("agent", "list pods"),
            ("scheduler", "patch pods"),
            ("scheduler", "get secrets"),
        ] {
            cluster
                .kubectl(&format!(
                    "auth can-i {verb} --as system:serviceaccount:tfgpu:tfgpu-{account}"
                ))
                .run()
                .exits(KUBECTL_SAYS_NO);
        }
    });
}

/// The GPUs of two nodes, and the quarters that they hold.
const GPUS: usize = 16;
const QUARTERS: usize = 4 * GPUS;

/// Waits until this many pods are refused, and checks that each GPU has exactly four of the others.
fn assert_settles(cluster: &Cluster, refused: usize) {
    let unbound = "get pods --field-selector spec.nodeName= -o jsonpath={..conditions[*].reason}";
    until("the rest are refused", || {
        let reasons = cluster.kubectl(unbound).ok();
        cluster.bound().len() >= QUARTERS && reasons.split(' ').eq(vec!["Unschedulable"; refused])
    });
    let mut pods_on = BTreeMap::<_, usize>::new();
    for [_, node, gpu] in cluster.bound() {
        *pods_on.entry((node, gpu)).or_default() += 1;
    }
    assert_eq!(pods_on.into_values().collect::<Vec<_>>(), [4; GPUS]);
}

/// The extender is killed each time that the number of bound pods reaches one in `kills`.
fn a_burst_fills_each_card_exactly(kills: &[usize]) {
    let cluster = Cluster::control_plane().with_tfgpu();
    let host = Host::new(8);
    let _agents = ["a", "b"].map(|name| cluster.add_node(name, &host));
    let mut extender = cluster.extender();
    let _scheduler = cluster.scheduler(str::to_owned);
    let pods: Vec<_> = (0..100)
        .map(|n| scheduled(&format!("p{n}"), "fraction=0.25"))
        .collect();
    let bindings = cluster
        .kubectl("get pods --watch -o name --field-selector spec.nodeName!=")
        .start("");
    std::thread::scope(|threads| {
        threads.spawn(|| cluster.create(&pods));
        for after in kills {
            until("some are bound", || {
                bindings.stdout().lines().count() >= *after
            });
            extender.signal(nix::sys::signal::Signal::SIGKILL);
            until("it is dead", || !extender.is_running());
            println!("killed with {} bound", cluster.bound().len());
            extender = cluster.extender();
        }
    });
    assert_settles(&cluster, 100 - QUARTERS);
    cluster
        .kubectl("delete pods --force")
        .args(cluster.bound().iter().take(10).map(|[name, ..]| name))
        .ok();
    assert_settles(&cluster, 100 - QUARTERS - 10);
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn of_100_quarter_pods_exactly_64_are_bound() {
    isolated(|| a_burst_fills_each_card_exactly(&[]));
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn killing_the_extender_overbooks_nothing_and_loses_no_pod() {
    isolated(|| a_burst_fills_each_card_exactly(&[5, 30]));
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_pod_gets_a_mig_device_by_its_profile() {
    isolated(|| {
        let cluster = Cluster::control_plane().with_tfgpu();
        let whole = Host::new(1);
        let mut partitioned = Host::new(1);
        let devices = [
            mig::MigDevice::new(0, "3g.40gb", 40_192),
            mig::MigDevice::new(1, "1g.10gb", 9728),
        ];
        partitioned.partition(0, &devices);
        let _agents = [
            cluster.add_node("whole", &whole),
            cluster.add_node("cut", &partitioned),
        ];
        let _daemons = [cluster.extender(), cluster.scheduler(str::to_owned)];

        cluster.create(&[scheduled("first", "model=1g.10gb")]);
        let assigned = format!("main={}", partitioned.mig_uuid(0, 1));
        assert_eq!(cluster.place_of("first"), ["cut", &assigned]);
        cluster.create(&[scheduled("second", "model=1g.10gb")]);
        cluster.assert_refused("second", "no room");
        assert_has(&cluster.status(""), "0:1 MIG 1g.10gb");
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_pod_with_no_runtime_class_goes_only_where_tfgpu_is_the_default() {
    isolated(|| {
        let mut cluster = Cluster::control_plane().with_tfgpu();
        let host = Host::new(1);
        let wired = read(repo("packaging/containerd/config-v2.toml"));
        write("/etc/containerd/config.toml", &wired);
        let _agent = cluster.add_node("n", &host);
        let class = |name, handler| json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": handler});
        cluster.create(&[class("kata", "kata"), class("ours", "tfgpu")]);
        cluster.start_scheduling();

        for (name, class) in [
            ("bare", json!(null)),
            ("other", json!("kata")),
            ("renamed", json!("ours")),
        ] {
            let mut pod = scheduled(name, "fraction=0.25");
            pod["spec"]["runtimeClassName"] = class;
            cluster.create(&[pod]);
        }
        cluster.assert_refused("bare", "add runtimeClassName: tfgpu to its spec");
        cluster.assert_refused("other", "the RuntimeClass kata is not tfgpu's");
        assert_eq!(cluster.place_of("renamed")[0], "n");

        let default = "[plugins.\"io.containerd.grpc.v1.cri\".containerd]\ndefault_runtime_name = \"tfgpu\"\n";
        write("/etc/containerd/config.toml", wired + default);
        assert_eq!(cluster.place_of("bare")[0], "n");
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_node_that_registers_again_takes_pods_again() {
    isolated(|| {
        let mut cluster = Cluster::control_plane()
            .with_controllers("garbagecollector")
            .with_tfgpu();
        let host = Host::new(1);
        let _agent = cluster.add_node("n", &host);
        cluster.start_scheduling();

        cluster.kubectl("delete node n").ok();
        until("its report is collected", || {
            cluster
                .kubectl("-n tfgpu get leases -o name")
                .ok()
                .is_empty()
        });
        cluster.create(&[node("n")]);
        cluster.place(&[scheduled("train", "fraction=0.25")]);
        let owners = &cluster.get("-n tfgpu lease n")["metadata"]["ownerReferences"];
        let uid = &cluster.get("node n")["metadata"]["uid"];
        assert_eq!(column(owners, "uid"), [uid.as_str().unwrap()]);
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn editing_a_bound_pod_frees_no_room_even_without_the_policy() {
    isolated(|| {
        let mut cluster = Cluster::control_plane().with_tfgpu();
        cluster
            .kubectl("delete validatingadmissionpolicybindings --all")
            .ok();
        let host = Host::new(1);
        let _agent = cluster.add_node("n", &host);
        cluster.start_scheduling();
        cluster.place(&[scheduled("big", "fraction=0.9")]);

        until("the edit is allowed", || {
            let edit = cluster
                .kubectl("annotate --overwrite pod big tfgpu.fraction=0.1")
                .run();
            edit.status.success()
        });
        cluster.create(&[scheduled("next", "fraction=0.5")]);
        cluster.assert_refused("next", "the largest share available is 7.9GiB");
    });
}

#[test]
#[ignore = "needs root and Kubernetes"]
fn a_fallback_pod_that_is_nominated_for_a_full_node_gets_another_nodes_gpu() {
    isolated(|| {
        let mut cluster = Cluster::control_plane().with_tfgpu();
        let (full, free) = (Host::new(1), Host::new(1));
        let _job = full.job("--fraction 0.9");
        let _agents = [
            cluster.add_node("full", &full),
            cluster.add_node("free", &free),
        ];
        cluster.create(&[scheduled("spare", "fraction=0.5;fallback=cpu")]);
        let nomination = json!({"status": {"nominatedNodeName": "full"}});
        cluster
            .patch("pod spare --subresource status", nomination)
            .ok();

        cluster.start_scheduling();
        assert_eq!(
            cluster.place_of("spare"),
            ["free", &format!("main={}", free.uuid(0))]
        );
    });
}
