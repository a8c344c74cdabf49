//! The one process that waits for a user's jobs.

use crate::support::*;

fn readings(host: &Host) -> usize {
    let calls = host.nvml_calls();
    calls.iter().filter(|call| call.contains("Init")).count()
}

#[test]
fn the_runner_exits_once_the_jobs_have_ended_and_leaves_nothing_in_the_ledger() {
    let host = Host::new(1);
    host.submit("--each n=1..3", &host.lasting());
    until("there is a runner", || host.runner().is_some());
    host.finish_work();
    until("it has gone", || host.runner().is_none());
    until("the ledger is empty", || host.ledger_files() == 0);
}

#[test]
fn the_monitor_brings_a_killed_runner_back_and_the_jobs_keep_their_places() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    host.submit("--name running", &host.lasting());
    host.submit("--name first", "echo first >>trace");
    let _foreground = host.job("--name second --wait 5m");
    host.submit("--name third", "true");

    host.kill_runner();
    until("they are back", || {
        host.waiters() == ["first", "second", "third"]
    });
    host.finish_work();
    until("the second runs", || host.lease_names() == ["second"]);
    assert_eq!(host.states(""), ["ok", "ok", "waiting"]);
}

#[test]
fn with_no_monitor_the_end_of_a_job_brings_the_runner_back() {
    let host = Host::new(1);
    host.submit("", &host.lasting());
    host.submit("", "echo next >>trace");
    host.kill_runner();
    host.finish_work();
    until("the next has run", || host.trace() == ["next"]);
}

#[test]
fn jobs_wait_out_a_broken_driver_and_say_so() {
    let mut host = Host::new(1);
    let running = host.job("");
    host.submit("--name patient", "true");
    host.driver_quirk(Quirk::Fails("Init", nvml::DRIVER_NOT_LOADED));
    until("the fault is shown", || {
        host.tfgpu("jobs")
            .run()
            .stderr
            .contains("cannot start for now")
    });
    drop(running);
    host.change(|scenario| *scenario = Scenario::idle(1));
    assert_eq!(host.outcomes("patient"), ["ok"]);
}

#[test]
fn the_driver_is_read_once_for_each_hand_over_and_not_for_each_submission() {
    const JOBS: usize = 30;
    // The runner also looks every few seconds, and a busy machine makes that count.
    const SPARE: usize = JOBS / 2;
    let mut host = Host::new(1);
    host.driver_quirk(Quirk::LogsCalls);
    let running = host.job("");
    readings(&host);
    host.submit(&format!("--name all --each n=2..{JOBS}"), "echo {n}");
    for _ in 0..JOBS {
        host.submit("--name all", "true");
    }
    let while_submitting = readings(&host);
    assert!(while_submitting < SPARE, "{while_submitting}");

    drop(running);
    host.tfgpu("wait all").ok();
    let while_running = readings(&host);
    assert!(while_running < 2 * JOBS + SPARE, "{while_running}");
}

#[test]
#[ignore = "needs root"]
fn the_runner_becomes_the_new_program_after_an_upgrade() {
    use std::os::unix::fs::MetadataExt;
    engines::isolated(|| {
        let host = Host::upgradable(1);
        Version::New.install();
        let running = host.job("");
        host.submit("--name sweep --each n=1..3", "echo {n} >>trace");
        let runner = format!("/proc/{}/exe", host.runner().unwrap());
        let inode = |path: &str| std::fs::metadata(path).unwrap().ino();

        Version::New.install();
        until("it is the new program", || {
            inode(&runner) == inode("/usr/bin/tfgpu")
        });
        drop(running);
        until("all have run", || host.trace() == ["1", "2", "3"]);
    });
}
