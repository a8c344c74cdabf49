//! `tfgpu change` of a job that waits.

use crate::support::engines::{isolated, tfgpu_as};
use crate::support::*;

#[test]
fn a_smaller_request_lets_a_job_start_whether_submitted_or_in_the_foreground() {
    let host = Host::new(1);
    let _running = host.job("--memory 60GiB");
    host.submit(
        "--name sweep --memory 40GiB --each n=1..4",
        "echo {n} $TFGPU_MEMORY_MIB >>trace",
    );
    assert_eq!(
        host.tfgpu("change sweep --memory 12GiB")
            .ok()
            .matches("keeps its place")
            .count(),
        4
    );
    assert_eq!(host.outcomes("sweep"), ["ok"; 4]);
    assert_eq!(host.trace(), ["1 12288", "2 12288", "3 12288", "4 12288"]);

    let waiter = host
        .tfgpu("run --name front --wait 5m printenv TFGPU_MEMORY_MIB")
        .start("");
    until("it waits", || host.waiters() == ["front"]);
    host.tfgpu("change front --memory 8GiB").ok();
    assert_eq!(waiter.finish().ok(), "8192\n");
}

#[test]
fn a_waiters_time_limit_and_its_wait_can_be_changed() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    let running = host.job("");
    let front = host.job("--name front --wait 5m");
    host.submit("--name submitted", "true");
    let _timed = host.job("--name timed --fraction 0.5 --wait 5m");
    host.submit("--name timed --fraction 0.5", &host.lasting());

    for name in ["front", "submitted"] {
        host.tfgpu("change --wait 1s").arg(name).ok();
    }
    assert_has(&front.finish().exits(exit::NO_ROOM), "gave up after 1s");
    assert_eq!(host.outcomes("submitted"), ["timed-out"]);

    host.tfgpu("change timed --time 3h").ok();
    drop(running);
    let has_limit = |lease: &serde_json::Value| lease["seconds_left"].as_u64() > Some(2 * 3600);
    until("both have the limit", || {
        host.leases().into_iter().filter(has_limit).count() == 2
    });
}

#[test]
fn a_request_that_could_never_start_is_not_taken() {
    let host = Host::new(1);
    let _running = host.job("");
    let _front = host.job("--name front --memory 8GiB --wait 5m");
    host.submit("--name submitted --memory 8GiB", "true");
    for name in ["front", "submitted"] {
        host.tfgpu("change --memory 900GiB")
            .arg(name)
            .run()
            .exits(exit::NO_ROOM);
        host.tfgpu("change --up-to 4GiB")
            .arg(name)
            .run()
            .exits(exit::INVALID);
        host.tfgpu("change --up-to all")
            .arg(name)
            .run()
            .exits(exit::HOST_FAULT);
    }
    for waiter in items(&host.status()["waiters"]) {
        assert_eq!(waiter["request"], serde_json::json!({"memory": "8GiB"}));
    }
}

#[test]
#[ignore = "needs root"]
fn a_larger_request_loses_its_place_only_to_another_user_who_waits_behind_it() {
    isolated(|| {
        let host = Host::installed(1);
        host.configure("queue.order = 'fifo'");
        host.open_ledger_to_all();
        let running = host.job("");
        tfgpu_as("ann", "submit --name submitted --memory 8GiB true").ok();
        let front = tfgpu_as("ann", "run --name front --memory 8GiB --wait 5m true").start("");
        until("both wait", || host.waiters().len() == 2);
        let later = tfgpu_as("ann", "run --name later --memory 8GiB --wait 5m true").start("");
        until("all wait", || host.waiters().len() == 3);
        tfgpu_as("ann", "change submitted --memory 16GiB").ok();
        tfgpu_as("bob", "submit --name bobs true").ok();
        for name in ["submitted", "front"] {
            assert_has(
                &tfgpu_as("bob", "change --memory 1GiB")
                    .arg(name)
                    .run()
                    .fails(),
                "not yours",
            );
            host.tfgpu("change --memory 4GiB").arg(name).ok();
        }
        assert_eq!(host.waiters(), ["submitted", "front", "later", "bobs"]);

        for name in ["submitted", "front"] {
            assert_has(
                &tfgpu_as("ann", "change --memory 20GiB").arg(name).ok(),
                "and waits last",
            );
        }
        assert_eq!(host.waiters(), ["later", "bobs", "submitted", "front"]);
        drop(running);
        for waiter in [later, front] {
            waiter.finish().ok();
        }
    });
}

#[test]
fn a_waiters_new_terms_are_shown_apart_from_the_rest_of_its_sweep() {
    let host = Host::new(1);
    let _running = host.job("");
    host.submit("--name sweep --each i=1..3 --memory 2GiB", "true {i}");
    let change = "change sweep:i=2 --memory 70GiB --wait 2h";
    assert_has(&host.tfgpu(change).ok(), "gives up after 2h");
    assert_has(&host.tfgpu("jobs sweep:i=2").ok(), "after 2h in all");
    let status = host.tfgpu("status").ok();
    assert_has(&status, "2 jobs: memory=2GiB");
    assert_has(&status, "memory=70GiB");
}

#[test]
fn a_refusal_does_not_call_a_gpu_full_whose_room_is_kept_for_a_waiter() {
    let host = Host::new(1);
    let _running = host.job("--memory 60GiB");
    host.submit("--memory 50GiB", "true");
    let said = host.tfgpu("run --memory 50GiB true").run();
    assert_has(&said.exits(exit::NO_ROOM), "kept for earlier requests");
}
