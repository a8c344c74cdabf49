//! `--after` and `--after-any`.

use crate::support::*;

#[test]
fn a_job_starts_only_once_the_whole_sweep_before_it_has_succeeded() {
    let host = Host::new(4);
    host.submit(
        "--name sweep --each n=1..3",
        "sleep 0.{n}; echo sweep >>trace",
    );
    host.submit("--name eval --after sweep", "echo eval >>trace");
    assert_eq!(host.outcomes("eval"), ["ok"]);
    assert_eq!(host.trace(), ["sweep", "sweep", "sweep", "eval"]);
}

#[test]
fn a_job_that_waits_for_another_holds_nobody_back() {
    let host = Host::new(2);
    host.submit("--name train", &host.lasting());
    host.submit("--name eval --after train --count 2", "true");
    assert!(host.waiters().is_empty());
    host.tfgpu("run true").ok();
    let shown = host.tfgpu("jobs eval").ok();
    assert_has(&shown, "(train), which has not ended");
}

#[test]
fn a_failure_skips_a_whole_chain_and_a_rerun_revives_it() {
    let host = Host::new(1);
    host.submit("--name train", "test -e mended");
    host.submit("--name eval --after train", "echo eval >>trace");
    host.submit("--name plot --after eval", "echo plot >>trace");
    assert_eq!(
        host.outcomes("train eval plot"),
        ["failed", "skipped", "skipped"]
    );
    assert_has(&host.last_line_of("eval"), "(train) did not succeed");
    let said = host.tfgpu("rerun plot").run().exits(exit::INVALID);
    assert_has(&said, "(eval), which did not succeed");

    write(host.path("mended"), "");
    assert_eq!(host.tfgpu("rerun train").ok().lines().count(), 3);
    assert_eq!(host.outcomes("train eval plot"), ["ok"; 3]);
    assert_eq!(host.trace(), ["eval", "plot"]);
}

#[test]
fn a_job_stays_skipped_while_any_that_it_waits_for_has_failed() {
    let host = Host::new(1);
    host.submit("--name sweep --each n=1,2", "test -e mended{n}");
    host.submit("--name eval --after sweep", "true");
    assert_eq!(host.outcomes("sweep eval"), ["failed", "failed", "skipped"]);
    for (n, expected) in [(1, ["ok", "failed", "skipped"]), (2, ["ok"; 3])] {
        write(host.path(&format!("mended{n}")), "");
        host.tfgpu(&format!("rerun sweep:n={n}")).ok();
        assert_eq!(host.outcomes("sweep eval"), expected);
    }
}

#[test]
fn after_any_follows_any_end() {
    let host = Host::new(2);
    host.submit("--name stopped", &host.lasting());
    host.submit("--name failed", "false");
    host.submit("--name tidy --after-any stopped --after-any failed", "true");
    host.wait_for_states("", &["running", "failed", "waiting"]);
    host.tfgpu("stop stopped").ok();
    assert_eq!(host.outcomes("tidy"), ["ok"]);
}

#[test]
fn a_failure_that_is_retried_skips_nothing() {
    let host = Host::new(1);
    host.submit("--name train --retry 1", "sleep 0.2; ! mkdir tried");
    host.submit("--name eval --after train", "true");
    assert_eq!(host.outcomes("train eval"), ["ok", "ok"]);
}

#[test]
fn a_job_keeps_its_place_among_its_users_jobs_while_it_waits_for_another() {
    let host = Host::new(2);
    let running = host.job("--devices 0");
    host.submit("--name train --devices 1", &host.lasting());
    host.submit("--devices 0 --after train", "echo eval >>trace");
    host.submit("--name later --devices 0 --each n=1,2", "echo {n} >>trace");
    host.finish_work();
    until("all are in the queue", || host.waiters().len() == 3);
    drop(running);
    host.tfgpu("wait later").ok();
    assert_eq!(host.trace(), ["eval", "1", "2"]);
}

#[test]
fn only_a_submitted_job_can_be_waited_for() {
    let host = Host::new(1);
    let _running = host.job("--name foreground");
    for (awaited, expected) in [
        ("trian", "nothing has the name or the ID trian"),
        ("foreground", "not among the jobs that you have submitted"),
    ] {
        let refused = host.submission(&format!("--after {awaited}"), "true").run();
        assert_has(&refused.exits(exit::INVALID), expected);
    }
    assert!(host.jobs("").is_empty());
}

#[test]
fn a_job_that_comes_after_a_failure_is_told_so_as_it_is_submitted() {
    let host = Host::new(1);
    host.submit("--name train", "false");
    assert_eq!(host.outcomes("train"), ["failed"]);
    let submitted = host.submission("--after train", "true").run();
    assert_has(
        &submitted.stderr,
        "(train) did not succeed, so this is skipped",
    );
}

#[test]
fn a_job_can_be_promoted_while_it_waits_for_another() {
    let host = Host::new(1);
    host.submit("--name train", &host.lasting());
    host.submit("--name eval --after train", "true");
    assert_has(&host.tfgpu("promote eval").ok(), "ahead of your other jobs");
}
