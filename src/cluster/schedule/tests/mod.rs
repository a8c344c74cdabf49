mod choice;
mod holds;

use super::{Answer, Budgets, Proposals, Schedule};
use crate::cluster::tests::published;
use crate::model::units::Bytes;
use crate::testing::{bound, host, uuid};
use crate::text::join;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use serde_json::{Map, Value, json};

const NOBODY: [&str; 0] = [];

/// A pending pod with a request like `fraction=0.5 count=2`. All are as old, so they line up by name.
pub fn pod(name: &str, request: &str) -> Pod {
    let pairs = request.split(' ').filter_map(|pair| pair.split_once('='));
    let annotations: Map<_, _> = pairs
        .map(|(key, value)| (format!("tfgpu.{key}"), value.into()))
        .collect();
    let metadata =
        json!({"name": name, "uid": name, "namespace": "team", "annotations": annotations});
    let spec = json!({"containers": [{"name": "main"}], "restartPolicy": "Never"});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn with_priority(priority: i32, mut pod: Pod) -> Pod {
    pod.spec.as_mut().unwrap().priority = Some(priority);
    pod
}

fn with_preferences(mut pod: Pod) -> Pod {
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}});
    pod.spec.as_mut().unwrap().affinity = serde_json::from_value(affinity).unwrap();
    pod
}

fn as_service(mut pod: Pod) -> Pod {
    pod.spec.as_mut().unwrap().restart_policy = Some("Always".into());
    pod
}

/// Nodes that each have this many GPUs of 8000 MiB.
fn cluster(nodes: &[&str], gpus: usize) -> Schedule {
    let mut schedule = Schedule::default();
    schedule.set_budgets(Budgets::default());
    for node in nodes {
        schedule
            .fleet
            .publish(node, published(&host(&vec![8000; gpus]), i64::MAX));
    }
    schedule
}

/// A budget over all the pods.
fn budget(allowed: u32) -> PodDisruptionBudget {
    let status = json!({"disruptionsAllowed": allowed, "currentHealthy": 0, "desiredHealthy": 0, "expectedPods": 0});
    let budget =
        json!({"metadata": {"namespace": "team"}, "spec": {"selector": {}}, "status": status});
    serde_json::from_value(budget).unwrap()
}

impl Schedule {
    fn run(&mut self, mut pod: Pod, node: &str, gpus: &[u32]) {
        let assigned = format!("main={}", join(gpus.iter().map(|gpu| uuid(*gpu)), ","));
        let annotations = pod.metadata.annotations.as_mut().unwrap();
        annotations.insert("tfgpu.assigned".into(), assigned);
        pod.spec.as_mut().unwrap().node_name = Some(node.into());
        self.observe(&pod);
    }

    /// All the nodes that have room for the pod.
    fn offer(&mut self, pod: &Pod, nodes: &[&str]) -> Vec<String> {
        self.answer_to(&with_preferences(pod.clone()), nodes)
    }

    fn answer_to(&mut self, pod: &Pod, nodes: &[&str]) -> Vec<String> {
        match self.filter(pod, nodes.iter().map(|node| node.to_string()).collect()) {
            Answer::Accepted(nodes) => nodes,
            Answer::Refused(_) => Vec::new(),
        }
    }

    /// Carries out the planned evictions, and names the victims.
    fn evict(&mut self) -> Vec<String> {
        let mut names = Vec::new();
        while let Some(eviction) = self.start_eviction() {
            names.extend(eviction.victims.iter().map(|pod| pod.uid.clone()));
            self.finish_eviction(&eviction, eviction.victims.len());
        }
        names
    }

    fn woken(&mut self) -> Vec<String> {
        self.review().into_iter().map(|pod| pod.name).collect()
    }

    /// The scheduler proposes one victim on the node, and this is the answer.
    fn propose(&mut self, pod: &Pod, node: &str, victim: &str, broken_budgets: u32) -> Value {
        let proposed =
            json!({node: {"Pods": [{"UID": victim}], "NumPDBViolations": broken_budgets}});
        let proposals: Proposals = serde_json::from_value(proposed).unwrap();
        json!(self.preempt(pod, proposals))
    }
}

#[test]
fn a_fallback_pod_is_not_bound_to_the_cpu_once_another_node_has_room() {
    let nodes = ["one", "two"];
    let mut schedule = cluster(&nodes, 1);
    for node in nodes {
        schedule.run(pod(node, "count=1"), node, &[0]);
    }
    for name in ["a", "b"] {
        assert_eq!(
            schedule.offer(&pod(name, "count=1 fallback=cpu"), &nodes),
            nodes
        );
    }
    assert_eq!(
        schedule.book("a", "one").unwrap()["tfgpu.assigned"],
        "main="
    );
    schedule.forget("two");
    assert!(schedule.book("b", "one").is_err());
}

#[test]
fn a_fallback_pod_that_an_earlier_extender_filtered_is_not_bound_to_the_cpu() {
    let mut schedule = cluster(&["n"], 1);
    schedule.run(pod("x", "count=1"), "n", &[0]);
    schedule.adopt(&pod("a", "count=1 fallback=cpu"));
    assert!(schedule.book("a", "n").is_err());
}

#[test]
fn a_fallback_pod_gets_the_cpu_when_its_nominated_node_proves_to_be_the_only_one() {
    let mut schedule = cluster(&["n"], 1);
    schedule.run(pod("x", "count=1"), "n", &[0]);
    let mut spare = with_priority(9, pod("a", "count=1 fallback=cpu"));
    spare.status = serde_json::from_value(json!({"nominatedNodeName": "n"})).unwrap();
    assert_eq!(schedule.offer(&spare, &["n"]), NOBODY);
    assert_eq!(schedule.offer(&spare, &["n"]), ["n"]);
    assert_eq!(schedule.book("a", "n").unwrap()["tfgpu.assigned"], "main=");
    assert_eq!(schedule.evict(), NOBODY);
}

#[test]
fn of_as_few_victims_the_lowest_priority_goes() {
    let nodes = ["one", "two"];
    let mut schedule = cluster(&nodes, 1);
    schedule.run(with_priority(3, pod("dear", "count=1")), "one", &[0]);
    schedule.run(with_priority(2, pod("large", "fraction=0.75")), "two", &[0]);
    schedule.run(
        with_priority(1, pod("lowest", "fraction=0.25")),
        "two",
        &[0],
    );
    schedule.offer(&with_priority(9, pod("a", "fraction=0.25")), &nodes);
    assert_eq!(schedule.evict(), ["lowest"]);
}

#[test]
fn one_pod_on_several_gpus_goes_before_several_pods() {
    let mut schedule = cluster(&["n"], 4);
    schedule.run(pod("x", "count=1"), "n", &[0]);
    schedule.run(pod("y", "count=1"), "n", &[1]);
    schedule.run(pod("wide", "count=2"), "n", &[2, 3]);
    schedule.offer(&with_priority(9, pod("a", "count=2")), &["n"]);
    assert_eq!(schedule.evict(), ["wide"]);
}

#[test]
fn nobody_is_evicted_if_a_pod_of_equal_priority_would_still_be_in_the_way() {
    let mut schedule = cluster(&["n"], 1);
    schedule.run(pod("low", "fraction=0.5"), "n", &[0]);
    schedule.run(with_priority(9, pod("equal", "fraction=0.25")), "n", &[0]);
    schedule.offer(&with_priority(9, pod("a", "count=1")), &["n"]);
    assert_eq!(schedule.evict(), NOBODY);
}

#[test]
fn nobody_more_is_evicted_while_the_victim_its_lease_and_its_memory_go() {
    let mut schedule = cluster(&["n"], 2);
    let mut leased = host(&[8000, 8000]);
    leased.snapshot.living = vec![bound(1, 0, 8000)];
    leased.snapshot.living[0].lease.pod = Some("x".into());
    let mut lingering = host(&[8000, 8000]);
    lingering.inventory.gpus[0].used = Bytes::mib(7000);
    schedule.fleet.publish("n", published(&leased, i64::MAX));
    schedule.run(pod("x", "count=1"), "n", &[0]);
    schedule.run(with_priority(1, pod("y", "count=1")), "n", &[1]);
    let urgent = with_priority(9, pod("a", "count=1"));
    schedule.offer(&urgent, &["n"]);
    assert_eq!(schedule.evict(), ["x"]);

    let assert_waits = |schedule: &mut Schedule| {
        assert_eq!(schedule.offer(&urgent, &["n"]), NOBODY);
        assert_eq!(schedule.evict(), NOBODY);
    };
    assert_waits(&mut schedule);
    schedule.forget("x");
    assert_waits(&mut schedule);
    schedule.fleet.publish("n", published(&lingering, i64::MAX));
    assert_waits(&mut schedule);
}

/// A node of two GPUs, on which the pods `x` and `y` have one each.
fn full_node() -> Schedule {
    let mut schedule = cluster(&["n"], 2);
    schedule.run(pod("x", "count=1"), "n", &[0]);
    schedule.run(pod("y", "count=1"), "n", &[1]);
    schedule
}

#[test]
fn a_second_preemptor_evicts_on_a_node_only_once_the_first_is_bound() {
    let mut schedule = full_node();
    let [first, second] = ["a", "b"].map(|name| with_priority(9, pod(name, "count=1")));
    schedule.offer(&first, &["n"]);
    schedule.offer(&second, &["n"]);
    assert_eq!(schedule.evict(), ["x"]);

    schedule.forget("x");
    assert_eq!(schedule.woken(), ["a"]);
    schedule.book("a", "n").unwrap();
    assert_eq!(schedule.woken(), ["b"]);
    schedule.offer(&second, &["n"]);
    assert_eq!(schedule.evict(), ["y"]);
}

#[test]
fn another_victim_is_tried_when_the_api_will_not_evict_the_first() {
    let mut schedule = full_node();
    let urgent = with_priority(9, pod("a", "count=1"));
    schedule.offer(&urgent, &["n"]);
    let eviction = schedule.start_eviction().unwrap();
    assert_eq!(eviction.victims[0].uid, "x");
    schedule.spare(&eviction.victims[0]);
    schedule.finish_eviction(&eviction, 0);
    schedule.offer(&urgent, &["n"]);
    assert_eq!(schedule.evict(), ["y"]);
}

#[test]
fn a_node_is_forgotten_once_its_report_and_then_its_pods_have_gone() {
    let mut schedule = full_node();
    schedule.fleet.publish("n", None);
    schedule.forget("x");
    schedule.forget("y");
    assert!(schedule.fleet.nodes().is_empty());
}

#[test]
fn a_plan_that_has_stopped_working_evicts_nobody() {
    let mut schedule = cluster(&["n"], 1);
    schedule.run(pod("x", "fraction=0.5"), "n", &[0]);
    schedule.offer(&with_priority(5, pod("a", "count=1")), &["n"]);
    schedule.run(with_priority(9, pod("higher", "fraction=0.25")), "n", &[0]);
    assert_eq!(schedule.woken(), ["a"]);
    assert_eq!(schedule.evict(), NOBODY);
}

#[test]
fn a_pod_that_is_stuck_shutting_down_is_not_waited_for() {
    let mut schedule = full_node();
    let mut stuck = pod("x", "count=1");
    stuck.metadata.deletion_timestamp =
        serde_json::from_value(json!("2020-01-01T00:00:00Z")).unwrap();
    schedule.run(stuck, "n", &[0]);
    schedule.offer(&with_priority(9, pod("a", "count=1")), &["n"]);
    assert_eq!(schedule.evict(), ["y"]);
}

/// The pod `a` has evicted `x` from the node `n`, and could have evicted `y` from the node `other`.
fn after_an_eviction() -> (Schedule, Pod) {
    let mut schedule = cluster(&["n", "other"], 1);
    schedule.run(pod("x", "count=1"), "n", &[0]);
    schedule.run(pod("y", "count=1"), "other", &[0]);
    let urgent = with_priority(9, pod("a", "count=1"));
    schedule.offer(&urgent, &["n", "other"]);
    assert_eq!(schedule.evict(), ["x"]);
    (schedule, urgent)
}

#[test]
fn the_scheduler_may_win_back_the_cpus_of_a_node_where_room_was_made() {
    let (mut schedule, urgent) = after_an_eviction();
    schedule.offer(&urgent, &["other"]);
    assert_eq!(
        schedule.propose(&urgent, "n", "hog", 0)["n"]["Pods"],
        json!([{"UID": "hog"}])
    );
    assert_eq!(schedule.evict(), NOBODY);
}

#[test]
fn a_node_that_the_scheduler_no_longer_offers_is_given_up_at_the_second_try() {
    let (mut schedule, urgent) = after_an_eviction();
    schedule.offer(&urgent, &["other"]);
    assert_eq!(schedule.woken(), ["a"]);
    schedule.offer(&urgent, &["other"]);
    assert_eq!(schedule.evict(), ["y"]);
}

#[test]
fn a_hold_does_not_move_onto_room_that_a_preemptor_has_made() {
    let nodes = ["held", "n"];
    let mut schedule = cluster(&nodes, 2);
    schedule.run(with_priority(9, pod("both", "count=2")), "held", &[0, 1]);
    schedule.run(with_priority(9, pod("equal", "count=1")), "n", &[0]);
    schedule.run(pod("x", "count=1"), "n", &[1]);
    schedule.offer(&with_priority(9, pod("a", "count=2")), &nodes);
    schedule.offer(&with_priority(9, pod("b", "count=1")), &nodes);
    assert_eq!(schedule.evict(), ["x"]);
    schedule.forget("x");
    assert_eq!(schedule.woken(), ["b"]);
}

#[test]
fn budgets_limit_the_victims_of_all_preemptors_together() {
    for (budgets, expected) in [
        (vec![budget(0)], 0),
        (vec![budget(1)], 1),
        (vec![budget(2)], 2),
        (vec![budget(2), budget(2)], 0),
    ] {
        let mut schedule = cluster(&["one", "two"], 1);
        schedule.set_budgets(Budgets::of(&budgets));
        schedule.run(pod("x", "count=1"), "one", &[0]);
        schedule.run(pod("y", "count=1"), "two", &[0]);
        for name in ["a", "b"] {
            schedule.offer(&with_priority(9, pod(name, "count=1")), &["one", "two"]);
        }
        assert_eq!(schedule.evict().len(), expected);
    }
}

#[test]
fn the_schedulers_proposal_replaces_a_plan_only_if_it_has_fewer_victims() {
    for (request, is_replaced) in [("count=1", true), ("fraction=0.5", false)] {
        let mut schedule = cluster(&["full", "busy"], 1);
        schedule.run(pod("x", "fraction=0.5"), "full", &[0]);
        schedule.run(pod("y", "fraction=0.5"), "full", &[0]);
        let urgent = with_priority(9, pod("a", request));
        schedule.offer(&urgent, &["full"]);
        let answer = schedule.propose(&urgent, "busy", "hog", 0);
        assert_eq!(answer.get("busy").is_some(), is_replaced, "{request}");
        assert_eq!(schedule.evict().is_empty(), is_replaced, "{request}");
    }
}

#[test]
fn a_proposal_that_breaks_a_budget_is_dropped() {
    let mut schedule = cluster(&["n"], 1);
    let urgent = with_priority(9, pod("a", "count=1"));
    assert_eq!(schedule.propose(&urgent, "n", "hog", 1), json!({}));
}

#[test]
fn a_proposal_for_a_pod_with_no_gpu_stays_as_it_is() {
    let mut schedule = cluster(&[], 1);
    let answer = schedule.propose(&pod("a", ""), "n", "hog", 1);
    assert_eq!(
        answer,
        json!({"n": {"Pods": [{"UID": "hog"}], "NumPDBViolations": 1}})
    );
}
