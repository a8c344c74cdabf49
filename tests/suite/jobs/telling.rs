//! What a job's owner is told: why it waits, when it will start, and that it has ended.

use crate::support::*;
use std::time::{SystemTime, UNIX_EPOCH};

const HOUR: u64 = 3600;

#[test]
fn a_waiting_job_says_who_is_in_its_way() {
    let host = Host::new(1);
    let _running = host.job("--name notebook");
    host.submit("--name sweep --memory 8GiB --each n=1..9", "echo {n}");
    for job in ["sweep:n=1", "sweep:n=9"] {
        let shown = host.tfgpu("jobs").arg(job).ok();
        assert_has(&shown, &format!("{}/notebook", own_user_name()));
        assert_has(&shown, "no room for 8GiB (memory=8GiB)");
        assert_has(&shown, "no time limit");
    }
    assert!(host.jobs("")[0]["starts_by"].is_null());
}

#[test]
fn time_limits_give_each_waiting_job_a_latest_start() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    let began = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let _running = host.job("--time 2h");
    host.submit("--fraction 0.5 --time 3h --each n=1..3", "echo {n}");
    host.submit("--name unlimited", "true");
    host.submit("--name behind", "true");
    let hours =
        |job: &serde_json::Value| Some((job["starts_by"].as_u64()? - began.as_secs()) / HOUR);
    let starts = Vec::from_iter(host.jobs("").iter().map(hours));
    assert_eq!(starts, [Some(2), Some(2), Some(5), Some(8), None]);
}

#[test]
fn the_time_limit_in_force_is_shown_at_submission() {
    let host = Host::new(1);
    host.configure_monitor("reclaim.max_time = '2d'");
    let _monitor = host.monitor();
    let said = |flags| host.submission(flags, "true").run().stderr;
    assert_has(&said(""), "the time limit is 2d, which is the most");
    assert_has(&said("--time 3h"), "the time limit is 3h\n");
}

#[test]
fn notify_runs_once_when_the_whole_sweep_has_ended_and_again_after_a_rerun() {
    let host = Host::new(1);
    let notify = r#"echo "$TFGPU_NAME $TFGPU_OUTCOME $WHO: $(cat)" >>trace"#;
    let mut submit = host.tfgpu("submit --name sweep --each n=1..3 --notify");
    submit
        .arg(notify)
        .words("sh -c")
        .arg("[ {n} != 2 ] || ! mkdir tried");
    submit.current_dir(host.path("")).env("WHO", "me").ok();
    until("it has told", || !host.trace().is_empty());
    host.tfgpu("rerun sweep --failed").ok();
    until("it has told again", || {
        host.trace().len() > 1 && host.runner().is_none()
    });
    let expected = [
        "sweep failed me: sweep has ended, with 3 jobs: 1 failed, 2 ok",
        "sweep ok me: sweep has ended, with 3 jobs: 3 ok",
    ];
    assert_eq!(host.trace(), expected);
}

#[test]
fn notify_tells_of_a_job_that_never_started_and_holds_no_other_up() {
    let host = Host::new(1);
    let running = host.job("");
    let notify = format!("echo $TFGPU_OUTCOME >>trace; {}", host.lasting());
    let mut submit = host.tfgpu("submit --name cancelled --notify");
    submit
        .arg(notify)
        .arg("true")
        .current_dir(host.path(""))
        .ok();
    host.submit("--name next", "true");
    host.tfgpu("stop cancelled").ok();
    until("it has told", || host.trace() == ["stopped"]);
    drop(running);
    assert_eq!(host.outcomes("next"), ["ok"]);
}

#[test]
#[ignore = "needs Python"]
fn pythons_output_reaches_the_log_as_it_is_printed() {
    let host = Host::new(1);
    let mut submit = host.tfgpu("submit --name train");
    submit
        .arg(tool("linters/bin/python"))
        .env_remove("PYTHONUNBUFFERED");
    submit
        .arg("-c")
        .arg("import time; print('epoch 1'); time.sleep(600)")
        .ok();
    until("it is in the log", || {
        host.output_of("train") == "epoch 1\n"
    });
    host.tfgpu("stop train").ok();
}
