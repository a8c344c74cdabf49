//! The records in a user's home: who can read them, how long they stay, and what a fault does to them.

use crate::support::engines::isolated;
use crate::support::*;
use nix::sys::signal::Signal;
use std::fs;
use std::time::Duration;

#[test]
fn only_its_owner_can_read_a_jobs_environment_command_or_output() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    let mut submit = host.program("sh", "-c");
    submit
        .arg("umask 0; exec \"$@\"")
        .args(["sh", TFGPU])
        .env("TOKEN", "hunter2");
    submit
        .words("submit --each n=1,2")
        .arg(host.work())
        .arg("hunter2{n}")
        .ok();
    host.wait_for_states("", &["running", "waiting"]);
    host.await_samples(2);

    let mut open_to_others = command("find");
    open_to_others
        .arg(host.path("home-state/tfgpu"))
        .words("-perm /077");
    assert_eq!(open_to_others.ok(), "");
    let mut search = command("grep -rl --devices=skip hunter2");
    assert_eq!(
        search
            .args([host.path("state"), host.path("data")])
            .run()
            .stdout,
        ""
    );
}

#[test]
fn an_interrupted_submission_leaves_no_job_that_it_has_not_named() {
    let host = Host::new(1);
    let _running = host.job("");
    let mut named = Vec::new();
    for (millis, flags) in (0..24).zip(["", "--each n=1..20"].iter().cycle()) {
        let submission = host.submission(flags, "echo {n}").start("");
        std::thread::sleep(Duration::from_millis(millis));
        submission.signal(Signal::SIGINT);
        named.extend(submission.finish().stdout.lines().map(String::from));
    }
    assert_eq!(column(&host.jobs("").into(), "id"), named);
}

#[test]
fn a_submission_whose_reader_has_gone_still_names_its_job() {
    let host = Host::new(1);
    let mut shell = host.program("sh", "-c");
    let said = shell
        .arg("\"$0\" submit true >/dev/full")
        .arg(TFGPU)
        .run()
        .fails();
    assert_has(&said, host.jobs("")[0]["id"].as_str().unwrap());
}

#[test]
fn a_line_that_a_crash_has_cut_short_is_dropped() {
    for torn in [&b"{\"started\":{\"job\":\"01"[..], &[0; 300], b"\0\0\0}}\n"] {
        let host = Host::new(1);
        host.submit("--name before", "true");
        until("the runner has gone", || {
            host.states("") == ["ok"] && host.runner().is_none()
        });
        let log = host.queue_folder().join("log");
        write(&log, [&fs::read(&log).unwrap(), torn].concat());
        host.submit("--name after", "true");
        assert_eq!(host.outcomes("before after"), ["ok", "ok"]);
    }
}

#[test]
fn a_damaged_log_is_reported_and_left_as_it_is() {
    let host = Host::new(1);
    host.submit("", "true");
    until("the runner has gone", || {
        host.states("") == ["ok"] && host.runner().is_none()
    });
    let log = host.queue_folder().join("log");
    let damaged = read(&log).replace("started", "startled");
    write(&log, &damaged);
    let said = host.submission("", "true").run().exits(exit::HOST_FAULT);
    assert_has(&said, "cannot read line 3 of");
    assert_eq!(read(&log), damaged);
}

#[test]
fn a_job_is_forgotten_after_90_days_but_never_an_earlier_releases() {
    let host = Host::new(1);
    let folder = |id: &str| host.path("home-state/tfgpu/jobs").join(id);
    let earlier = folder("0123456789abcdef").join("output");
    write(&earlier, "from an earlier release");
    command("touch -d 2020-01-01").arg(&earlier).ok();
    let mut ids = Vec::new();
    for (name, days_after) in [("old", 10), ("recent", 85), ("last", 2), ("today", 0)] {
        ids.push(host.submit_one(&format!("--name {name}"), "true"));
        host.tfgpu("wait").arg(name).ok();
        host.let_days_pass(days_after);
    }
    let names = host.jobs("--since 1y").into();
    assert_eq!(column(&names, "name"), ["recent", "last", "today"]);
    assert_eq!(column(&host.jobs("").into(), "name"), ["last", "today"]);
    assert!(!folder(&ids[0]).exists() && folder(&ids[1]).exists());
    assert!(!host.queue_folder().join(format!("{}.env", ids[0])).exists());
    assert_eq!(read(earlier), "from an earlier release");
}

#[test]
#[ignore = "needs root"]
fn a_full_home_is_refused_at_submission_and_reported_for_jobs_that_it_catches() {
    isolated(|| {
        let host = Host::new(1);
        command("mount --mkdir -t tmpfs -o size=2m none")
            .arg(host.path("home-state"))
            .ok();
        let fill = format!(
            "{}; cat /dev/zero >home-state/filler",
            host.work().display()
        );
        host.submit("--name filling", &fill);
        host.submit("--name waiting", "echo ran");
        host.finish_work();
        assert_eq!(host.outcomes("filling"), ["failed"]);
        assert_has(&host.last_line_of("filling"), "was full");

        let refused = host.submission("", "true").run();
        assert_eq!(refused.stdout, "");
        assert_has(
            &refused.exits(exit::HOST_FAULT),
            "your home directory is full",
        );
        until("the waiting job says why", || {
            host.tfgpu("jobs waiting").ok().contains("No space left")
        });

        fs::remove_file(host.path("home-state/filler")).unwrap();
        assert_eq!(host.outcomes("waiting"), ["ok"]);
        assert_eq!(host.output_of("waiting"), "ran\n");
        assert_eq!(host.jobs("").len(), 2);
    });
}

#[test]
#[ignore = "needs root"]
fn another_host_with_the_same_home_shows_a_job_and_names_its_host() {
    isolated(|| {
        let host = Host::new(1);
        let other = Host::new(1);
        let on_other = |words: &str| {
            let mut unshare = other.program("unshare", "--uts sh -c");
            unshare
                .arg("hostname other; exec \"$@\"")
                .args(["sh", TFGPU])
                .words(words);
            unshare.env("XDG_STATE_HOME", host.path("home-state")).run()
        };
        let ids = host.submit("--name sweep --each n=1,2", &host.lasting());
        host.wait_for_states("", &["running", "waiting"]);
        host.kill_runner();

        let here = command("uname -n").ok().trim().to_owned();
        assert_has(&on_other("jobs").ok(), &format!("sweep:n=2 (on {here})"));
        for words in [
            &format!("stop {}", ids[0]),
            &format!("stop {}", ids[1]),
            "stop sweep",
            "stop --name sweep*",
            "stop --mine",
            "promote sweep:n=2",
            "extend sweep:n=1 1h",
            "rerun sweep",
            "submit --after sweep true",
        ] {
            let said = on_other(words).exits(exit::INVALID);
            assert_has(&said, &format!("run this command on {here}"));
        }
        assert_eq!(host.states(""), ["running", "waiting"]);
    });
}
