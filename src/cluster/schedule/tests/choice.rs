use super::*;
use crate::cluster::pods::PodFacts;
use crate::cluster::schedule::candidate::RETURN_TIME;

const NODES: [&str; 3] = ["a", "b", "c"];

fn with_cpus(cpus: &str, mut pod: Pod) -> Pod {
    let resources = json!({"requests": {"cpu": cpus}});
    pod.spec.as_mut().unwrap().containers[0].resources = serde_json::from_value(resources).unwrap();
    pod
}

fn replica(name: &str) -> Pod {
    let mut pod = as_service(pod(name, "fraction=0.25"));
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": true}]);
    pod.metadata.owner_references = serde_json::from_value(owner).unwrap();
    pod
}

impl Schedule {
    fn describe(&mut self, node: &str, cpus: &str, taints: Value) {
        let node = json!({"metadata": {"name": node}, "spec": {"taints": taints}, "status": {"allocatable": {"cpu": cpus}}});
        self.fleet
            .loads
            .observe_node(&serde_json::from_value(node).unwrap());
    }

    /// The nodes that each pod in turn is sent to, before any is bound.
    fn send(&mut self, pods: impl IntoIterator<Item = Pod>) -> String {
        join(
            pods.into_iter()
                .map(|pod| self.answer_to(&pod, &NODES).concat()),
            " ",
        )
    }
}

fn numbered(count: usize, request: &str) -> Vec<Pod> {
    Vec::from_iter((0..count).map(|n| pod(&format!("p{n}"), request)))
}

#[test]
fn each_policy_sends_a_burst_to_the_nodes_that_it_prefers() {
    for (request, expected) in [
        ("fraction=0.5", "a a a a b"),
        ("count=1", "a a b b c"),
        ("fraction=0.5 policy=pack", "a a a a b"),
        ("fraction=0.5 policy=spread", "a b c a b"),
    ] {
        let mut schedule = cluster(&NODES, 2);
        assert_eq!(schedule.send(numbered(5, request)), expected, "{request}");
        // Bindings come in any order.
        for (number, node) in Vec::from_iter(expected.split(' ').enumerate())
            .into_iter()
            .rev()
        {
            schedule.book(&format!("p{number}"), node).unwrap();
        }
    }
}

#[test]
fn a_share_passes_over_the_tightest_fit_if_that_would_leave_a_useless_piece() {
    let mut schedule = cluster(&NODES[..2], 1);
    schedule.run(pod("x", "fraction=0.5"), "a", &[0]);
    schedule.run(pod("y", "fraction=0.2"), "b", &[0]);
    // Halves are usual, so it leaves a half on each node.
    for usual in numbered(20, "fraction=0.5") {
        schedule.offer(&usual, &NODES);
    }
    assert_eq!(schedule.send([pod("z", "fraction=0.3")]), "b");
}

#[test]
fn a_pod_goes_where_its_cpus_will_not_be_missed_whoever_scheduled_the_others() {
    let mut schedule = cluster(&NODES, 2);
    NODES
        .iter()
        .for_each(|node| schedule.describe(node, "32", Value::Null));
    let mut stranger = with_cpus("20", pod("stranger", ""));
    stranger.spec.as_mut().unwrap().node_name = Some("a".into());
    schedule.fleet.count_load(&stranger);

    let hungry = numbered(2, "count=1")
        .into_iter()
        .map(|pod| with_cpus("12", pod));
    assert_eq!(schedule.send(hungry), "b b");
    // "b" has CPUs left and no GPU, and "a" is short of CPUs for its GPUs.
    assert_eq!(schedule.send([with_cpus("8", pod("plain", ""))]), "b");
    assert_eq!(
        schedule.send([with_cpus("1", pod("light", "count=1"))]),
        "a"
    );
}

#[test]
fn a_pod_with_no_gpu_prefers_a_node_with_none() {
    let mut schedule = cluster(&NODES[..2], 2);
    assert_eq!(schedule.send([with_cpus("1", pod("x", ""))]), "c");
}

#[test]
fn replicas_go_to_different_nodes_that_are_as_good() {
    let mut schedule = cluster(&NODES, 2);
    assert_eq!(
        schedule.send(["r0", "r1", "r2", "r3"].map(replica)),
        "a b c a"
    );
}

#[test]
fn replicas_are_on_two_nodes_even_where_that_strands_room() {
    let mut schedule = cluster(&NODES, 2);
    for usual in numbered(20, "count=1") {
        schedule.offer(&usual, &NODES);
    }
    assert_eq!(
        schedule.send(["r0", "r1", "r2", "r3"].map(replica)),
        "a b a b"
    );
}

#[test]
fn a_replica_that_is_shutting_down_does_not_count_as_one_elsewhere() {
    let mut schedule = cluster(&NODES, 2);
    let mut evicted = replica("r1");
    evicted.metadata.deletion_timestamp =
        serde_json::from_value(json!("2100-01-01T00:00:00Z")).unwrap();
    schedule.run(replica("r0"), "a", &[0]);
    schedule.run(evicted, "b", &[0]);
    let replicas = schedule
        .fleet
        .loads
        .replicas_of(&PodFacts::of(&replica("r2")));
    assert_eq!(Vec::from_iter(replicas.unwrap().keys()), ["a"]);
    assert_eq!(schedule.send([replica("r2")]), "b");
}

#[test]
fn the_cpus_of_a_pod_that_is_never_bound_come_back() {
    let mut schedule = cluster(&NODES[..2], 2);
    schedule.describe("c", "8", Value::Null);
    assert_eq!(schedule.send([with_cpus("3", pod("x", ""))]), "c");
    assert_eq!(schedule.fleet.loads.of("c").free_cpus(), Some(5.0));
    schedule
        .fleet
        .loads
        .give_up_after(std::time::Duration::ZERO);
    assert_eq!(schedule.fleet.loads.of("c").free_cpus(), Some(8.0));
}

#[test]
fn the_scheduler_gets_every_node_if_it_has_preferences_to_weigh() {
    let mut schedule = cluster(&NODES, 1);
    schedule.run(pod("x", "fraction=0.25"), "c", &[0]);
    let asking = with_preferences(pod("y", "fraction=0.25"));
    assert_eq!(schedule.answer_to(&asking, &NODES), NODES);
    let names = NODES.map(String::from);
    let [a, b, c] = &names;
    assert_eq!(schedule.scores(&asking, &names), [(c, 10), (a, 9), (b, 9)]);

    schedule.describe(
        "c",
        "8",
        json!([{"key": "old", "effect": "PreferNoSchedule"}]),
    );
    assert_eq!(schedule.send([pod("z", "fraction=0.25")]), "abc");
}

#[test]
fn room_that_is_set_aside_comes_back_if_the_pod_is_not_bound() {
    let ends: [fn(&mut Schedule); 4] = [
        |schedule| schedule.forget("x"),
        |schedule| schedule.observe(&pod("x", "count=2")),
        |schedule| drop(schedule.answer_to(&pod("x", "count=1"), &[])),
        |schedule| schedule.candidates.get_mut("x").unwrap().asked_at -= RETURN_TIME,
    ];
    for end in ends {
        let mut schedule = cluster(&["a"], 1);
        assert_eq!(
            schedule.send(["x", "y"].map(|name| pod(name, "count=1"))),
            "a "
        );
        assert_eq!(schedule.woken(), NOBODY);
        end(&mut schedule);
        assert_eq!(schedule.woken(), ["y"]);
    }
}

#[test]
fn a_pod_whose_room_is_only_set_aside_is_not_evicted() {
    let mut schedule = cluster(&["a"], 1);
    schedule.send([pod("x", "count=1"), with_priority(9, pod("y", "count=1"))]);
    assert_eq!(schedule.evict(), NOBODY);
}

#[test]
fn a_pods_cpus_are_counted_as_the_scheduler_counts_them() {
    let asking = |cpus| json!({"name": "c", "resources": {"requests": {"cpu": cpus}}});
    let mut sidecar = asking("250m");
    sidecar["restartPolicy"] = "Always".into();
    for (spec, expected) in [
        (json!({"containers": [asking("1500m"), asking("2")]}), 3500),
        (
            json!({"containers": [asking("1k"), asking("1e3")]}),
            2_000_000,
        ),
        (
            json!({"containers": [asking("1")], "initContainers": [sidecar, asking("4")]}),
            4250,
        ),
        (
            json!({"containers": [asking("8")], "initContainers": [sidecar, asking("4")]}),
            8250,
        ),
        (
            json!({"containers": [asking("1")], "overhead": {"cpu": "100m"}}),
            1100,
        ),
        (
            json!({"containers": [asking("-1"), asking("1e999"), {"name": "none"}]}),
            0,
        ),
    ] {
        let pod = serde_json::from_value(json!({"spec": spec})).unwrap();
        assert_eq!(PodFacts::of(&pod).millicpus, expected, "{spec}");
    }
}
