//! How a job has ended, in `jobs`, in its log and in history.

use crate::support::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

/// Waits until history has an outcome for the work with this name, and returns that with its code.
#[track_caller]
pub fn in_history(host: &Host, name: &str) -> Value {
    let find = || {
        let mut all = host.history().into_iter();
        all.find(|item| item["name"] == name && !item["exit_code"].is_null())
    };
    until(&format!("history has the code of {name}"), || {
        find().is_some()
    });
    let item = find().unwrap();
    json!([item["outcome"], item["exit_code"]])
}

#[test]
fn each_end_has_its_outcome_and_code_in_jobs_in_the_log_and_in_history() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    for (name, flags, script, code, words) in [
        ("ok", "", "printf 'no newline'", 0, "succeeded"),
        ("failed", "", "exit 12", 12, "failed with exit code 12"),
        (
            "out-of-memory",
            "",
            "echo OOM when allocating tensor; false",
            1,
            "ran out of GPU memory",
        ),
        (
            "timed-out",
            "--time 1s",
            "exec sleep 600",
            128 + 15,
            "timed out",
        ),
    ] {
        let id = host.submit_one(&format!("--name {name} {flags}"), script);
        host.tfgpu("wait").arg(&id).run().exits(code);
        assert_eq!(host.states(&id), [name]);
        assert_eq!(host.jobs(&id)[0]["exit_code"], code);
        let last_line = host.last_line_of(&id);
        assert!(
            last_line.starts_with(&format!("tfgpu: job {id:.8} ({name}) {words}")),
            "{last_line}"
        );
        assert_eq!(in_history(&host, name), json!([name, code]));
    }
    assert_has(&host.tfgpu("history").ok(), "failed 12");
}

#[test]
fn a_job_that_gets_over_a_lack_of_memory_has_succeeded() {
    let host = Host::new(1);
    let id = host.submit_one("--retry 1", "echo CUDA out of memory, so halving the batch");
    assert_eq!(host.outcomes(&id), ["ok"]);
}

#[test]
fn the_log_and_history_say_who_stopped_a_job_and_why() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    let ids = host.submit("--name sweep --each n=1,2", &host.lasting());
    host.wait_for_states("", &["running", "waiting"]);
    host.tfgpu("stop sweep --reason")
        .arg("wrong \x1b[2Jdata")
        .ok();

    assert_eq!(host.states(""), ["stopped"; 2]);
    let by_whom = format!("by {}: wrong ", own_user_name());
    for id in &ids {
        let last_line = host.last_line_of(id);
        assert_has(&last_line, &by_whom);
        assert!(!last_line.contains('\x1b'), "{last_line}");
    }
    let item = host.await_end("sweep:n=1", "stopped");
    assert_eq!(item["outcome"], "stopped");
    assert_has(item["detail"].as_str().unwrap(), &by_whom);
}

#[test]
fn a_job_whose_directory_has_gone_fails_and_holds_no_other_up() {
    let host = Host::new(1);
    let running = host.job("");
    write(host.path("project/file"), "");
    let mut homeless = host.submission("--name homeless", "true");
    homeless.current_dir(host.path("project")).ok();
    host.submit("--name next", "true");
    std::fs::remove_dir_all(host.path("project")).unwrap();
    drop(running);
    assert_eq!(host.outcomes("homeless next"), ["failed", "ok"]);
    assert_has(&host.last_line_of("homeless"), "/project");
}

#[test]
fn a_job_whose_keeper_is_killed_is_lost_but_only_once_its_work_has_ended() {
    let host = Host::new(2);
    let script = format!("echo $PPID >>trace; {}", host.lasting());
    let id = host.submit_one("--name orphan", &script);
    until("it has begun", || !host.trace().is_empty());
    kill(
        Pid::from_raw(host.trace()[0].parse().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    // A new runner looks for lost jobs at once.
    host.kill_runner();
    assert_eq!(host.states(&id), ["running"]);

    host.finish_work();
    assert_eq!(host.outcomes(&id), ["lost"]);
    assert_has(&host.last_line_of(&id), "tfgpu-keeper process was killed");
}

#[test]
fn a_stray_signal_to_the_keeper_changes_no_outcome() {
    let host = Host::new(1);
    let id = host.submit_one(
        "--retry 1 --notify true#secret",
        &format!("echo $PPID >>trace; {}", host.lasting()),
    );
    until("it has begun", || !host.trace().is_empty());
    let keeper = host.trace().remove(0);
    assert_eq!(
        read(format!("/proc/{keeper}/cmdline")).trim_end_matches('\0'),
        "tfgpu-keeper"
    );
    kill(Pid::from_raw(keeper.parse().unwrap()), Signal::SIGTERM).unwrap();
    host.finish_work();
    assert_eq!(host.outcomes(&id), ["ok"]);
    assert_eq!(host.trace().len(), 1);
}

#[test]
fn a_job_that_is_stopped_without_its_keeper_is_still_stopped() {
    let host = Host::new(1);
    let id = host.submit_one("", &format!("echo $PPID >>trace; {}", host.lasting()));
    until("it has begun", || !host.trace().is_empty());
    kill(
        Pid::from_raw(host.trace()[0].parse().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    host.tfgpu("stop --reason enough").arg(&id).ok();
    assert_eq!(host.outcomes(&id), ["stopped"]);
    assert_has(&host.last_line_of(&id), "enough");
}

#[test]
fn stop_does_not_say_that_a_job_has_ended_when_only_its_lease_has() {
    let host = Host::new(1);
    let id = host.submit_one("", &host.lasting());
    host.tfgpu("release --force").arg(&id).ok();
    assert_has(
        &host.tfgpu("stop").arg(&id).run().exits(exit::HOST_FAULT),
        "is running",
    );
}

/// Only from Linux 6.15 can a process learn how another has exited that is not its child.
#[test]
fn history_has_a_foreground_jobs_code_where_the_kernel_tells_it() {
    let host = Host::new(1);
    host.configure_monitor("");
    let _monitor = host.monitor();
    host.tfgpu("run --name front sh -c")
        .arg("sleep 0.5; exit 9")
        .run()
        .exits(9);
    if procfs::KernelVersion::current().unwrap() < procfs::KernelVersion::new(6, 15, 0) {
        assert!(host.await_end("front", "finished")["outcome"].is_null());
        return;
    }
    assert_eq!(in_history(&host, "front"), json!(["failed", 9]));
}
