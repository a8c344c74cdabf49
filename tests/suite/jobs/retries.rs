//! `--retry` and `rerun`.

use crate::support::cap::{capping_host, client};
use crate::support::*;
use serde_json::json;

/// Submits a job that fails unless the capping library grants it `mib`.
fn submit_hungry(host: &Host, flags: &str, mib: u64) {
    let script = format!(
        "{} gpu=0 take={mib} | grep '{mib}: granted'",
        client().display()
    );
    let mut job = host.submission(&format!("--name hungry {flags}"), &script);
    job.env("LD_LIBRARY_PATH", &host.nvml_folder).ok();
}

/// A seed of 3 has a bug, and the larger rate needs more than 8 GiB. The rest succeed.
const TRAIN: &str = r#"#!/bin/sh
[ "$1" = eval.py ] && exit 0
[ "$5" = 3 ] && [ ! -e mended ] && exit 7
[ "$3" = 0.1 ] && take=9000 || take=2000
client gpu=0 take=$take | grep "$take: granted"
"#;

#[test]
fn a_sweep_outgrows_its_share_and_its_failures_are_rerun() {
    let host = capping_host(1);
    write_program(host.path("bin/python"), TRAIN);
    std::fs::copy(client(), host.path("bin/client")).unwrap();
    let path = format!("{}:/usr/bin:/bin", host.path("bin").display());
    for words in [
        "--memory 8G --name sweep --each lr=0.1,0.01 --each seed=1..5 --retry 2 -- \
         python train.py --lr {lr} --seed {seed}",
        "--memory 4G --name eval --after sweep -- python eval.py",
    ] {
        let mut submit = host.tfgpu("submit");
        submit
            .words(words)
            .current_dir(host.path(""))
            .env("PATH", &path);
        submit.env("LD_LIBRARY_PATH", &host.nvml_folder).ok();
    }
    let of_each_rate = ["ok", "ok", "failed", "ok", "ok"];
    assert_eq!(host.outcomes("sweep"), of_each_rate.repeat(2));
    assert_eq!(host.outcomes("eval"), ["skipped"]);
    let jobs = host.jobs("");
    let attempts = Vec::from_iter(jobs.iter().map(|job| &job["attempts"]));
    assert_eq!(attempts, [2, 2, 3, 2, 2, 1, 1, 3, 1, 1, 0]);
    assert_eq!(jobs[2]["exit_code"], 7);
    assert_has(&host.tfgpu("jobs").ok(), "failed 7");
    let log = host.tfgpu("logs sweep:lr=0.1,seed=1").ok();
    assert_has(&log, "ran out of GPU memory with exit code 1");
    assert_has(&log, "is queued again with --memory 12GiB");

    write(host.path("mended"), "");
    let rerun = host.tfgpu("rerun --name sweep* --failed --memory 16G").ok();
    let ids = [2, 7, 10].map(|at| jobs[at]["id"].as_str().unwrap());
    assert_eq!(Vec::from_iter(rerun.lines()), ids);
    assert_eq!(host.outcomes("sweep eval"), ["ok"; 11]);
    let jobs = host.jobs("");
    assert_eq!(jobs[2]["request"], json!({"memory": "16G"}));
    assert_eq!(jobs[2]["attempts"], 4);
    assert_eq!(jobs[10]["request"], json!({"memory": "4G"}));
}

#[test]
fn one_retry_asks_for_enough_to_pass_the_refusal() {
    let host = capping_host(1);
    submit_hungry(&host, "--fraction 0.05 --retry 1", 30_000);
    assert_eq!(host.outcomes("hungry"), ["ok"]);
}

#[test]
fn a_retry_asks_for_no_more_than_the_quota() {
    let host = capping_host(1);
    host.configure(&format!(
        "enforce = 'library'\nquota.users.{} = 0.25",
        own_user_name()
    ));
    submit_hungry(&host, "--memory 4GiB --retry 2", 30_000);
    assert_eq!(host.outcomes("hungry"), ["out-of-memory"]);
    assert_eq!(host.jobs("")[0]["attempts"], 3);
    assert_has(&host.tfgpu("logs hungry").ok(), "in a share of 20270MiB");
}

#[test]
fn a_retry_asks_for_no_more_than_the_gpu() {
    let host = capping_host(1);
    submit_hungry(&host, "--memory 4GiB --retry 1", 200_000);
    assert_eq!(host.outcomes("hungry"), ["out-of-memory"]);
    assert_eq!(host.jobs("")[0]["attempts"], 2);
}

#[test]
fn a_frameworks_own_refusal_makes_the_share_grow_too() {
    let host = Host::new(1);
    let script =
        "echo $TFGPU_MEMORY_MIB >>trace; echo 'torch.OutOfMemoryError: CUDA out of memory.'; false";
    let id = host.submit_one("--memory 4GiB --retry 2", script);
    assert_eq!(host.outcomes(&id), ["out-of-memory"]);
    assert_eq!(host.trace(), ["4096", "6144", "9216"]);
}

#[test]
fn an_earlier_attempts_complaint_does_not_count_for_a_later_one() {
    let host = Host::new(1);
    let id = host.submit_one("--retry 1", "mkdir tried && echo CUDA out of memory; false");
    assert_eq!(host.outcomes(&id), ["failed"]);
}

#[test]
fn a_job_that_is_stopped_is_not_retried_however_it_exits() {
    let host = Host::new(1);
    let id = host.submit_one(
        "--retry 3",
        "trap 'exit 1' TERM; echo ready >>trace; sleep 600 & wait",
    );
    until("it is ready", || host.trace() == ["ready"]);
    host.tfgpu("stop").arg(&id).ok();
    assert_eq!(host.states(&id), ["stopped"]);
    assert_eq!(host.jobs(&id)[0]["attempts"], 1);
}

#[test]
fn a_rerun_has_the_first_runs_directory_environment_and_limits() {
    let host = Host::new(1);
    let show = "echo $PWD $DATA $LATER $(umask) $(ulimit -n) $(nice) $TFGPU_MEMORY_MIB >>trace";
    let mut shell = host.program("sh", "-c");
    shell.arg("umask 027; ulimit -n 600; exec nice -n 19 \"$@\"");
    shell
        .args(["sh", TFGPU])
        .words("submit --name show -m 2G sh -c")
        .arg(show);
    shell.current_dir(host.path("")).env("DATA", "cats").ok();
    host.tfgpu("wait show").ok();

    host.tfgpu("rerun show -m 3G").env("LATER", "dogs").ok();
    host.tfgpu("wait show").ok();
    let directory = host.path("").canonicalize().unwrap();
    let seen = |mib| format!("{} cats 0027 600 19 {mib}", directory.display());
    assert_eq!(host.trace(), [seen(2048), seen(3072)]);
}

#[test]
fn a_rerun_replaces_only_the_flags_that_it_is_given() {
    let host = Host::new(2);
    let id = host.submit_one("--fraction 0.25 --devices 1", "true");
    host.tfgpu("wait").arg(&id).ok();
    host.tfgpu("rerun --memory 2GiB").arg(&id).ok();
    let expected = json!({"memory": "2GiB", "devices": "1"});
    assert_eq!(host.jobs(&id)[0]["request"], expected);
}

#[test]
fn a_rerun_that_cannot_be_done_changes_nothing() {
    let host = Host::new(1);
    host.submit("--name over", "false");
    host.submit("--name lasting", &host.lasting());
    host.wait_for_states("", &["failed", "running"]);
    for (words, code, expected) in [
        ("over lasting", exit::INVALID, "(lasting) has not ended"),
        ("over --memory 900GiB", exit::NO_ROOM, "900GiB"),
        ("--name other*", exit::INVALID, "none of your jobs is named"),
        ("lasting --failed", exit::DONE, "has failed"),
    ] {
        let outcome = host.tfgpu("rerun").words(words).run();
        assert_eq!(outcome.stdout, "");
        assert_has(&outcome.exits(code), expected);
    }
    assert_eq!(host.states(""), ["failed", "running"]);
}

#[test]
fn a_job_that_no_gpu_can_serve_falls_back_each_time() {
    let host = Host::new(1);
    let script = "echo on [$CUDA_VISIBLE_DEVICES] >>trace; false";
    let id = host.submit_one("--model H100 --fallback cpu --retry 1", script);
    assert_eq!(host.outcomes(&id), ["failed"]);
    host.tfgpu("rerun").arg(&id).ok();
    assert_eq!(host.outcomes(&id), ["failed"]);
    assert_eq!(host.trace(), ["on []"; 4]);

    let _running = host.job("");
    host.tfgpu("rerun --model A100").arg(&id).ok();
    until("it says why it waits", || {
        host.tfgpu("jobs").arg(&id).ok().contains("no room")
    });
}

#[test]
fn each_attempt_waits_no_longer_than_the_first_may() {
    let host = Host::new(1);
    let id = host.submit_one("--wait 1s", "true");
    host.tfgpu("wait").arg(&id).ok();
    let _running = host.job("");
    host.tfgpu("rerun").arg(&id).ok();
    assert_eq!(host.outcomes(&id), ["timed-out"]);
}
