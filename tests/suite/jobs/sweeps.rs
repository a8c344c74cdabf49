//! `submit`, `--each` and `--at-once`.

use crate::support::*;
use serde_json::json;

#[test]
fn each_combination_is_a_job_and_they_start_in_order() {
    let host = Host::new(1);
    let flags = "--name sweep --each lr=0.1,0.01 --each seed=1..2";
    let ids = host.submit(flags, "echo {lr} {seed} >>trace");
    assert_eq!(host.outcomes("sweep"), ["ok"; 4]);
    assert_eq!(host.trace(), ["0.1 1", "0.1 2", "0.01 1", "0.01 2"]);

    let jobs = json!(host.jobs(""));
    assert_eq!(column(&jobs, "id"), ids);
    assert_eq!(jobs[2]["name"], "sweep:lr=0.01,seed=1");
    assert_eq!(
        jobs[2]["command"],
        json!(["sh", "-c", "echo 0.01 1 >>trace"])
    );
    assert_eq!(jobs[2]["host"], command("uname -n").ok().trim());
}

#[test]
fn a_value_stays_text_and_other_braces_stay() {
    let host = Host::new(1);
    let value = "$(touch run); 'a' {x}";
    let mut submit = host.tfgpu("submit --each");
    submit.arg(format!("x={value}")).current_dir(host.path(""));
    let id = submit.words(r"printf %s\n --x={x} {y} {} {{x}}").ok();
    let id = id.trim();
    assert_eq!(host.outcomes(id), ["ok"]);
    let expected = format!("--x={value}\n{{y}}\n{{}}\n{{{value}}}\n");
    assert_eq!(host.output_of(id), expected);
    assert!(!host.path("run").exists());
}

#[test]
fn a_sweep_that_makes_no_sense_is_refused_whole() {
    let host = Host::new(1);
    for (flags, code, expected) in [
        ("--each seed true", exit::INVALID, "it has no ="),
        ("--each a=5..1 true", exit::INVALID, "runs backwards"),
        ("--each a=1 --each a=2 true", exit::INVALID, "given twice"),
        (
            "--each a=1..9999 --each b=1..9999 true",
            exit::INVALID,
            "fewer values",
        ),
        ("--each a=1,2 --at-once 0 true", exit::INVALID, "--at-once"),
        (
            "--each a=true,no-such-program {a}",
            exit::NOT_FOUND,
            "no-such-program",
        ),
        (
            "--each a=1,2 --count 2 true",
            exit::NO_ROOM,
            "only 1 suitable GPU",
        ),
    ] {
        let outcome = host.tfgpu("submit").words(flags).run();
        assert_eq!(outcome.stdout, "");
        assert_has(&outcome.exits(code), expected);
    }
    assert!(host.jobs("").is_empty());
}

#[test]
fn a_sweep_that_would_overfill_the_queue_is_refused_whole() {
    let host = Host::new(1);
    host.configure("queue.limit_per_user = 5");
    let _running = host.job("");
    host.submit("--each n=1..3", "echo {n}");
    let said = host.submission("--each n=1..3", "echo {n}").run();
    assert_has(&said.exits(exit::NO_ROOM), "queue");
    assert_eq!(host.states(""), ["waiting"; 3]);
}

#[test]
fn at_once_limits_a_sweep_and_leaves_the_rest_of_the_room_to_others() {
    let host = Host::new(3);
    let ids = host.submit("--each n=1..4 --at-once 2", &host.lasting());
    host.wait_for_states("", &["running", "running", "waiting", "waiting"]);
    assert_has(&host.tfgpu("jobs").arg(&ids[2]).ok(), "only 2 jobs at once");
    host.tfgpu("run true").ok();

    host.tfgpu("stop").arg(&ids[0]).ok();
    host.wait_for_states("", &["stopped", "running", "running", "waiting"]);
}

#[test]
fn a_promoted_job_goes_ahead_of_its_sweep() {
    let host = Host::new(1);
    let running = host.job("");
    host.submit("--name sweep --each n=1..5", "echo {n} >>trace");
    host.tfgpu("promote sweep:n=4").ok();
    drop(running);
    assert_eq!(host.outcomes("sweep"), ["ok"; 5]);
    assert_eq!(host.trace(), ["4", "1", "2", "3", "5"]);
}

#[test]
fn status_has_one_line_for_a_sweeps_waiting_jobs() {
    let host = Host::new(1);
    let _running = host.job("");
    host.submit("--name sweep --each n=1..500", "echo {n}");
    let status = host.tfgpu("status").ok();
    let lines = Vec::from_iter(status.lines().filter(|line| line.contains("sweep")));
    assert_eq!(lines.len(), 1, "{status}");
    assert_has(lines[0], "500 jobs");
    assert_eq!(host.status()["users"][0]["waiters"], 500);
    assert_has(&host.tfgpu("metrics").ok(), "tfgpu_waiters 500\n");
}

#[test]
fn a_foreground_job_can_wait_for_ever_in_the_same_queue() {
    let host = Host::new(1);
    let running = host.job("");
    host.submit("--name first", "true");
    let _second = host.job("--name second --wait forever");
    host.submit("--name third", "true");
    assert_eq!(host.waiters(), ["first", "second", "third"]);
    drop(running);
    until("the second runs", || host.lease_names() == ["second"]);
    assert_eq!(host.states(""), ["ok", "waiting"]);
}
