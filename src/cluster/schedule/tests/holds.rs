use super::*;
use crate::host::clock;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use std::time::Duration;

#[test]
fn the_first_in_line_holds_only_the_node_that_is_nearest_to_having_room() {
    let nodes = ["far", "near"];
    let mut schedule = cluster(&nodes, 2);
    schedule.run(pod("x", "fraction=0.5"), "far", &[0]);
    schedule.run(pod("y", "fraction=0.25"), "near", &[0]);
    schedule.offer(&pod("a", "count=2"), &nodes);
    schedule.offer(&pod("b", "count=2"), &nodes);
    assert_eq!(schedule.offer(&pod("c", "fraction=0.25"), &nodes), ["far"]);
    let higher = with_priority(1, pod("d", "fraction=0.25"));
    assert_eq!(schedule.offer(&higher, &nodes), nodes);
}

#[test]
fn a_hold_prefers_a_node_whose_pods_end_by_themselves() {
    let nodes = ["jobs", "services"];
    let mut schedule = cluster(&nodes, 1);
    schedule.run(pod("x", "fraction=0.5"), "jobs", &[0]);
    schedule.run(as_service(pod("y", "fraction=0.25")), "services", &[0]);
    schedule.offer(&pod("a", "count=1"), &nodes);
    assert_eq!(
        schedule.offer(&pod("b", "fraction=0.25"), &nodes),
        ["services"]
    );
}

#[test]
fn each_pool_of_nodes_has_its_own_first_in_line() {
    let nodes = ["one", "two"];
    let mut schedule = cluster(&nodes, 1);
    for node in nodes {
        schedule.run(pod(node, "fraction=0.5"), node, &[0]);
    }
    schedule.offer(&pod("a", "count=1"), &["one"]);
    schedule.offer(&pod("b", "count=1"), &["two"]);
    schedule.review();
    assert_eq!(schedule.offer(&pod("c", "fraction=0.25"), &nodes), NOBODY);
}

#[test]
fn a_pod_that_could_never_fit_holds_nothing() {
    let mut schedule = cluster(&["n"], 2);
    schedule.offer(&pod("a", "count=3"), &["n"]);
    schedule.review();
    assert_eq!(schedule.offer(&pod("b", "fraction=0.25"), &["n"]), ["n"]);
}

#[test]
fn those_behind_a_waiter_are_woken_when_it_is_deleted() {
    let mut schedule = cluster(&["n"], 1);
    schedule.run(pod("x", "fraction=0.5"), "n", &[0]);
    schedule.offer(&pod("a", "count=1"), &["n"]);
    schedule.offer(&pod("b", "fraction=0.25"), &["n"]);
    assert_eq!(schedule.woken(), NOBODY);
    schedule.forget("a");
    assert_eq!(schedule.woken(), ["b"]);
}

#[test]
fn a_waiters_room_is_kept_from_its_waking_until_its_binding() {
    let mut schedule = cluster(&["n"], 1);
    schedule.run(pod("x", "fraction=0.5"), "n", &[0]);
    let (waiter, latecomer) = (pod("a", "count=1"), pod("b", "fraction=0.25"));
    schedule.offer(&waiter, &["n"]);
    schedule.offer(&latecomer, &["n"]);
    schedule.forget("x");
    assert_eq!(schedule.woken(), ["a"]);
    assert_eq!(schedule.offer(&waiter, &["n"]), ["n"]);
    assert!(schedule.book("b", "n").is_err());
    assert!(schedule.book("a", "n").is_ok());
}

fn aged(seconds: i64, mut pod: Pod) -> Pod {
    let created = Timestamp::from_second(clock::unix_seconds().cast_signed() - seconds);
    pod.metadata.creation_timestamp = Some(Time(created.unwrap()));
    pod
}

#[test]
fn a_node_with_a_service_in_the_way_is_held_for_ten_minutes_at_most() {
    let mut schedule = cluster(&["n"], 1);
    schedule.run(as_service(pod("x", "fraction=0.5")), "n", &[0]);
    schedule.offer(&aged(590, pod("a", "count=1")), &["n"]);
    assert_eq!(
        schedule.offer(&aged(0, pod("b", "fraction=0.25")), &["n"]),
        NOBODY
    );
    assert_eq!(schedule.woken(), NOBODY);
    schedule.candidates.get_mut("a").unwrap().pod.created -= 10;
    assert_eq!(schedule.woken(), ["b"]);
}

fn pass_a_day(schedule: &mut Schedule) {
    for since in schedule.held_since.0.values_mut() {
        *since -= Duration::from_secs(24 * 3600);
    }
}

/// The pods `a` and `b` wait for the whole GPU, of which `x` has half, and `c` waits behind them.
fn held_for_a_job() -> Schedule {
    let mut schedule = cluster(&["n"], 1);
    schedule.run(pod("x", "fraction=0.5"), "n", &[0]);
    schedule.offer(&pod("a", "count=1"), &["n"]);
    schedule.offer(&pod("b", "count=1"), &["n"]);
    schedule.offer(&pod("c", "fraction=0.25"), &["n"]);
    assert_eq!(schedule.woken(), NOBODY);
    schedule
}

#[test]
fn a_node_with_a_job_in_the_way_is_held_for_a_day_however_many_wait() {
    let mut schedule = held_for_a_job();
    pass_a_day(&mut schedule);
    assert_eq!(schedule.woken(), ["c"]);

    // The oldest is still first in line for room that appears.
    schedule.forget("x");
    assert_eq!(schedule.woken(), ["a"]);
}

#[test]
fn a_node_is_held_again_after_a_day_of_rest() {
    let mut schedule = held_for_a_job();
    pass_a_day(&mut schedule);
    pass_a_day(&mut schedule);
    schedule.review();
    schedule.review();
    assert_eq!(schedule.offer(&pod("d", "fraction=0.25"), &["n"]), NOBODY);
}

#[test]
fn a_hold_that_has_made_room_does_not_count_against_the_next() {
    let mut schedule = held_for_a_job();
    schedule.forget("x");
    schedule.book("a", "n").unwrap();
    assert!(schedule.held_since.0.is_empty());
}
