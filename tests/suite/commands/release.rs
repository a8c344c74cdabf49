//! `tfgpu release`.

use crate::support::*;
use serde_json::Value;

/// Releases a lease or a waiter by the start of its ID, as the status table shows it.
fn release(host: &Host, entry: &Value, flags: &str) -> Outcome {
    let id = entry["id"].as_str().unwrap();
    host.tfgpu("release").arg(&id[..8]).words(flags).run()
}

#[test]
fn a_released_waiter_gives_up() {
    let host = Host::new(1);
    let _running = host.job("");
    let waiter = host.job("--wait 5m");
    release(&host, &host.status()["waiters"][0], "").ok();
    assert_has(
        &waiter.finish().exits(exit::NO_ROOM),
        "cancelled while it waited",
    );
    assert_eq!(host.ledger_files(), FILES_PER_JOB);
}

#[test]
fn a_released_waiter_with_a_fallback_does_not_start_its_command() {
    let host = Host::new(1);
    let _running = host.job("");
    let mut waiter = host.job("--wait 5m --fallback cpu");
    release(&host, &host.status()["waiters"][0], "").ok();
    until("it has ended, or taken a lease", || {
        !waiter.is_running() || host.leases().len() > 1
    });
    assert_eq!(host.leases().len(), 1);
    assert_has(
        &waiter.finish().exits(exit::NO_ROOM),
        "cancelled while it waited",
    );
}

#[test]
fn a_place_in_the_queue_is_not_taken_for_an_id_and_the_answer_names_the_job() {
    let host = Host::new(1);
    let _running = host.job("");
    let _waiter = host.job("--wait 5m --name train");
    let id = host.id_of("train");
    let said = host
        .tfgpu("release")
        .arg(&id[..1])
        .run()
        .exits(exit::INVALID);
    assert_has(&said, "at least 4 characters");
    let said = host.tfgpu("release").arg(&id[..4]).ok();
    assert_eq!(said, format!("released {id} ({}/train)\n", own_user_name()));
}

#[test]
fn a_stuck_lease_is_ended() {
    let host = Host::new(1);
    host.grant("count=1");
    release(&host, &host.leases()[0], "").ok();
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_running_jobs_lease_is_ended_only_by_force_and_the_job_runs_on() {
    let host = Host::new(1);
    let mut job = host.job("");
    let lease = &host.leases()[0];
    assert_has(
        &release(&host, lease, "").exits(exit::INVALID),
        "is still running",
    );
    release(&host, lease, "--force").ok();
    assert!(job.is_running());
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_lease_that_has_ended_is_not_found() {
    let host = Host::new(1);
    host.grant("count=1");
    let lease = &host.leases()[0];
    release(&host, lease, "").ok();
    assert_has(
        &release(&host, lease, "").exits(exit::INVALID),
        "nothing has the name or the ID",
    );
}
