//! A name works wherever an ID does.

use crate::support::*;

#[test]
fn the_default_name_is_the_scripts() {
    let host = Host::new(1);
    write(host.path("train.sh"), "echo trained");
    host.tfgpu("submit sh").arg(host.path("train.sh")).ok();
    assert_eq!(host.outcomes("train.sh"), ["ok"]);
    assert_eq!(host.output_of("train.sh"), "trained\n");
}

#[test]
fn every_command_takes_a_name() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    let id = host.submit_one("--name train --time 1h", &host.lasting());
    host.submit("--name later", "true");
    host.await_samples(2);
    host.tfgpu("extend train 1h").ok();
    assert!(host.leases()[0]["seconds_left"].as_u64() > Some(3600));
    host.tfgpu("promote later").ok();
    assert_has(&host.tfgpu("history train").ok(), &id);
    host.tfgpu("release later").ok();
    assert_eq!(host.outcomes("later"), ["stopped"]);
    assert_has(&host.tfgpu("stop train").ok(), &format!("stopped {id}"));
}

#[test]
fn a_name_that_is_used_again_means_the_last_submission() {
    let host = Host::new(1);
    host.submit("--name train", "echo first; false");
    assert_eq!(host.outcomes("train"), ["failed"]);
    host.let_days_pass(1);
    host.submit("--name train", "echo second");
    host.submit("--name eval --after train", "true");
    assert_eq!(host.outcomes("train eval"), ["ok", "ok"]);
    assert_eq!(host.output_of("train"), "second\n");
}

#[test]
fn the_jobs_of_a_loop_share_their_name_however_soon_they_end() {
    let host = Host::new(1);
    for code in ["1", "1", "0"] {
        let id = host
            .submission("--name loop", "exit $CODE")
            .env("CODE", code)
            .ok();
        host.tfgpu("wait").arg(id.trim()).run();
    }
    assert_eq!(host.states("loop"), ["failed", "failed", "ok"]);
    host.submit("--name eval --after loop", "true");
    assert_eq!(host.outcomes("eval"), ["skipped"]);
    assert_eq!(
        host.tfgpu("rerun --name loo* --failed")
            .ok()
            .lines()
            .count(),
        3
    );
}

#[test]
fn the_start_of_an_id_never_picks_one_of_several_jobs() {
    let host = Host::new(1);
    let _running = host.job("");
    let mut ids = host.submit("--each n=1..2000", "echo {n}");
    ids.sort();
    let twins = ids
        .windows(2)
        .find(|pair| pair[0][..4] == pair[1][..4])
        .unwrap();
    host.tfgpu("stop").arg(&twins[0]).ok();
    let said = host
        .tfgpu("stop")
        .arg(&twins[0][..4])
        .run()
        .exits(exit::INVALID);
    assert_has(&said, "several IDs");
}

#[test]
fn a_sweeps_name_means_all_of_it_to_release_and_from_another_shell() {
    let host = Host::new(1);
    let _running = host.job("");
    host.submit("--name first --each n=1..5", "echo {n}");
    host.submit("--name second --each n=1..5", "echo {n}");
    assert_eq!(host.tfgpu("release first").ok().lines().count(), 5);
    host.tfgpu("stop second")
        .env("XDG_STATE_HOME", host.path("other"))
        .ok();
    assert_eq!(host.states(""), ["stopped"; 10]);
}

#[test]
fn logs_shows_the_last_job_or_each_of_a_sweep() {
    let host = Host::new(1);
    assert_has(&host.tfgpu("logs").run().exits(exit::INVALID), "no job");
    let ids = host.submit("--name sweep --each n=1,2", "echo number {n}");
    host.submit("--name last", "echo the last");
    host.tfgpu("wait sweep last").ok();
    assert!(host.tfgpu("logs").ok().starts_with("the last\n"));
    let expected = format!("==> {:.8} (sweep:n=2) <==\nnumber 2\n", ids[1]);
    assert_has(&host.tfgpu("logs sweep").ok(), &expected);
}

#[test]
fn logs_can_show_the_last_lines_only() {
    let host = Host::new(1);
    host.submit("--name count", "seq 5");
    host.tfgpu("wait count").ok();
    let whole = host.tfgpu("logs count").ok();
    let tail = |lines: usize| host.tfgpu(&format!("logs count --tail {lines}")).ok();
    assert_eq!(tail(100), whole);
    let lines = whole.lines().count();
    assert_eq!(tail(lines - 3), whole.strip_prefix("1\n2\n3\n").unwrap());
}

#[test]
fn long_names_can_be_told_apart() {
    let host = Host::new(2);
    let name = |middle| format!("resnet-on-imagenet-{middle}-with-augmentation");
    for middle in ["small", "large"] {
        host.submit(&format!("--name {}", name(middle)), &host.lasting());
    }
    for command in ["jobs", "status"] {
        let shown = host.tfgpu(command).ok();
        assert_has(&shown, &name("small"));
        assert_has(&shown, &name("large"));
    }
}

#[test]
fn a_name_stays_text() {
    let host = Host::new(1);
    let mut submit = host.tfgpu("submit --name");
    // The last letter is no hex digit, because a row starts with the job's ID.
    let id = submit.arg("a\x1b[2J\nz").words("echo").arg("\x07").ok();
    host.tfgpu("wait").arg(id.trim()).ok();
    for shown in [
        host.tfgpu("jobs").ok(),
        host.tfgpu("jobs").arg(id.trim()).ok(),
    ] {
        assert!(
            !shown.contains(['\x1b', '\x07']) && !shown.contains("\nz"),
            "{shown:?}"
        );
    }
}

#[test]
fn a_dry_run_lists_a_whole_sweep_and_stops_none_of_it() {
    let host = Host::new(1);
    host.submit("--name sweep --each n=1..5", &host.lasting());
    let states = ["running", "waiting", "waiting", "waiting", "waiting"];
    host.wait_for_states("", &states);
    let listed = host.tfgpu("stop --name sweep --dry-run").ok();
    assert_eq!(listed.matches("would stop").count(), 5);
    assert_eq!(host.states(""), states);

    host.tfgpu("stop --mine").ok();
    assert_eq!(host.states(""), ["stopped"; 5]);
    assert_eq!(host.jobs("")[1]["attempts"], 0);
}
