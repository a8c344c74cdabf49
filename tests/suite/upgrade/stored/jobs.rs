//! Jobs, and places in the queue.

use super::{restore, restore_with};
use crate::support::driver::CAPACITY;
use crate::support::*;
use crate::upgrade::assert_includes;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use serde_json::json;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;

const JOB_WITHOUT_LOCK: &str = "3f717ac6b8ce4f73";
const JOB_WITH_LOCK: &str = "2647b599795655ec";

#[test]
fn a_job_keeps_its_gpu_while_its_process_runs() {
    for (fixture, id) in [
        ("e737293/job", JOB_WITHOUT_LOCK),
        ("ddffc2b/job", JOB_WITH_LOCK),
    ] {
        let host = Host::new(2);
        let work = restore(&host, fixture);
        let lease = json!({
            "id": id, "state": "bound", "name": "train", "pid": work[0].pid(), "job": true,
            "limit": "whole", "confined": false, "gpus": [{"index": 1, "share_bytes": CAPACITY * MIB}],
        });
        assert_includes(&host.status()["leases"], &json!([lease]));
        host.ask("devices=1;fraction=0.1").exits(exit::NO_ROOM);
        drop(work);
        assert_eq!(host.chosen("devices=1"), [1]);
    }
}

#[test]
fn a_job_without_a_lock_file_keeps_its_gpu_while_its_process_group_runs() {
    let host = Host::new(2);
    let leader = restore_with(&host, "e737293/job", &|| {
        let mut leader = command("sh -c");
        leader.arg("$0 & wait").arg(host.work());
        leader
            .env("TFGPU_LEASE", JOB_WITHOUT_LOCK)
            .process_group(0)
            .start("")
    });
    leader[0].wait_for_output();
    drop(leader);

    host.ask("devices=1;fraction=0.1").exits(exit::NO_ROOM);
    assert_eq!(host.lease_names(), ["train"]);
    host.finish_work();
    until("it ends", || host.leases().is_empty());
}

/// Takes the lock that a job's processes inherit, until the file is closed.
fn hold_lock(host: &Host, id: &str) -> File {
    let path = host.path(&format!("state/{id}.lock"));
    let file = File::options().write(true).open(path).unwrap();
    let first_byte = libc::flock {
        l_type: libc::F_WRLCK.try_into().unwrap(),
        l_whence: 0,
        l_start: 0,
        l_len: 1,
        l_pid: 0,
    };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&first_byte)).unwrap();
    file
}

#[test]
fn a_job_with_a_lock_file_keeps_its_gpu_while_the_lock_is_held() {
    let host = Host::new(2);
    drop(restore(&host, "ddffc2b/job"));
    let lock = hold_lock(&host, JOB_WITH_LOCK);

    host.ask("devices=1;fraction=0.1").exits(exit::NO_ROOM);
    assert_eq!(host.lease_names(), ["train"]);
    drop(lock);
    until("it ends", || host.leases().is_empty());
}

#[test]
fn a_waiter_keeps_its_request_and_the_gpu_that_it_waits_for() {
    let only_gpu_1 = Scenario::idle(2).cards[1].uuid.clone();
    for (fixture, request) in [
        (
            "e737293/waiter",
            json!({"devices": "1", "fraction": "0.75"}),
        ),
        (
            "ddffc2b/given",
            json!({"devices": only_gpu_1, "count": "1"}),
        ),
    ] {
        let host = Host::new(2);
        let work = restore(&host, fixture);
        let waiter = json!({"place": 1, "name": "next", "pid": work[0].pid(), "request": request});
        assert_includes(&host.status()["waiters"], &json!([waiter]));
        let refusal = host.ask("devices=1;fraction=0.5").exits(exit::NO_ROOM);
        assert_has(&refusal, "next");
        assert_eq!(host.chosen("count=1"), [0]);
    }
}

#[test]
fn promoted_waiters_stay_ahead() {
    let host = Host::new(2);
    let _work = restore(&host, "ddffc2b/queue");
    let request = json!({"devices": "1", "fraction": "0.75", "policy": "pack"});
    let waiters = ["roots-choice", "own-choice", "oldest"]
        .map(|name| json!({"name": name, "request": request}));
    assert_includes(&host.status()["waiters"], &json!(waiters));
}

#[test]
fn a_waiter_that_a_short_job_has_passed_stays_ahead_of_its_users_others() {
    let host = Host::new(2);
    let _queue = restore(&host, "ddffc2b/queue");
    let _passed = restore(&host, "ddffc2b/passed");
    assert_eq!(
        host.waiters(),
        ["roots-choice", "large", "own-choice", "oldest"]
    );
}

#[test]
fn a_job_keeps_its_time_limit() {
    const HALF_AN_HOUR: u64 = 1800;
    let host = Host::new(1);
    let _work = restore(&host, "ddffc2b/passed");
    assert_eq!(host.lease_names(), ["long", "short"]);
    let left = host.leases()[1]["seconds_left"].as_u64().unwrap();
    assert!((HALF_AN_HOUR / 2..=HALF_AN_HOUR).contains(&left), "{left}");
}

/// A bell is a FIFO, which has no content and which git cannot store. So the test makes it.
#[test]
fn a_waiter_is_woken_through_its_bell() {
    const WAITER: &str = "79855b821a6041d1";
    let host = Host::new(2);
    let _work = restore(&host, "ddffc2b/given");
    let path = host.path(&format!("state/{WAITER}.bell"));
    command("mkfifo -m 622").arg(&path).ok();
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    let mut bell = options.open(path).unwrap();

    host.tfgpu("release").arg(WAITER).ok();
    assert!(bell.read(&mut [0; 64]).unwrap() > 0);
}

#[test]
fn a_detached_jobs_output_and_exit_code_are_kept() {
    let host = Host::new(1);
    restore(&host, "ddffc2b/detached");
    assert_eq!(host.tfgpu("logs 3fe4").ok(), "epoch 1\nout of data\n");
    host.tfgpu("wait 3fe4").run().exits(7);
}
