//! Liveness, `stop` and usage agree on a job's processes, whatever those do to themselves.

use crate::support::engines::{add_user, as_user, isolated, tfgpu_as};
use crate::support::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

/// Starts a worker as Python's `Popen` does, with none of the job's descriptors, and prints its PID.
const POPEN: &str = "python3 -c 'from subprocess import *; print(Popen([\"sleep\", \"600\"], start_new_session=True).pid)'";
/// Leaves a worker that has written a title over its env, as vLLM's do. It prints its PID.
const RENAMED: &str =
    r#"setsid --fork perl -e '$0 = "VLLM::Worker" . " " x 99999; $| = 1; print "$$\n"; sleep 600'"#;

fn is_running(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// The keeper of the host's first lease.
fn keeper(host: &Host) -> u32 {
    let id = host.leases()[0]["id"].as_str().unwrap().to_owned();
    let mut find = command("sh -c");
    find.arg("find /proc/[0-9]*/fd -lname $0");
    let found = find.arg(host.path(&format!("state/{id}.lock"))).run();
    let mut pids = found.stdout.lines().map(|fd| fd.split('/').nth(2).unwrap());
    let keeper = pids.find(|pid| {
        std::fs::read_to_string(format!("/proc/{pid}/comm"))
            .is_ok_and(|name| name == "tfgpu-keeper\n")
    });
    keeper.unwrap().parse().unwrap()
}

/// Runs a job to the end of its first process, and returns the PID that it prints.
fn left_by(job: &mut std::process::Command) -> u32 {
    let mut job = job.start("");
    let worker = job.wait_for_output().trim().parse().unwrap();
    until("the first process has ended", || !job.is_running());
    worker
}

#[track_caller]
fn assert_charged_once(status: &Value) {
    assert_eq!(status["leases"][0]["gpus"][0]["used_bytes"], 1000 * MIB);
    assert_eq!(status["gpus"][0]["outside_bytes"], 0);
}

/// The worker holds the lease, its memory counts against that, and `stop` ends it.
#[track_caller]
fn assert_is_work(host: &mut Host, worker: u32) {
    host.ask("count=1").exits(exit::NO_ROOM);
    host.set_processes(0, &[(worker, 1000)]);
    assert_charged_once(&host.status());
    host.tfgpu("stop --name *").ok();
    assert!(!is_running(worker));
    assert!(host.leases().is_empty());
}

#[test]
fn a_worker_that_has_renamed_itself_is_the_jobs() {
    for prelude in ["", "exec 500>&-;"] {
        let mut host = Host::new(1);
        let worker = left_by(
            host.tfgpu("run bash -c")
                .arg(format!("{prelude} {RENAMED}")),
        );
        assert_is_work(&mut host, worker);
    }
}

#[test]
fn a_daemon_keeps_its_lease_when_its_keeper_is_killed() {
    let mut host = Host::new(1);
    let script = format!("exec 500>&-; {RENAMED}");
    let worker = left_by(host.tfgpu("run bash -c").arg(script));
    let keeper = keeper(&host);
    signal(keeper, Signal::SIGKILL);
    until("the keeper has ended", || !is_running(keeper));
    assert_is_work(&mut host, worker);
}

#[test]
fn a_suspended_keeper_holds_no_room() {
    let host = Host::new(1);
    let job = host.job("");
    let keeper = keeper(&host);
    signal(keeper, Signal::SIGSTOP);
    drop(job);
    let next = host.tfgpu("run true").run();
    signal(keeper, Signal::SIGCONT);
    next.ok();
}

#[test]
fn a_child_that_has_lost_the_mark_is_known_by_its_parent() {
    let mut host = Host::new(1);
    let script = "(ulimit -x 100; exec env -i sh -c 'echo $$; exec sleep 600' 500>&-); true";
    let job = host.tfgpu("run bash -c").arg(script).start("");
    let worker = job.wait_for_output().trim().parse().unwrap();
    assert_is_work(&mut host, worker);
}

#[test]
fn a_daemon_is_found_under_any_hard_limit_on_locks() {
    for limit in [1000, 0] {
        let mut host = Host::new(1);
        let daemon = "exec 500>&-; setsid sleep 600 & echo $!";
        let script = format!("ulimit -x {limit}; exec {TFGPU} run bash -c '{daemon}'");
        let worker = left_by(host.program("bash", "-c").arg(script));
        assert_is_work(&mut host, worker);
    }
}

#[test]
fn a_daemon_that_has_no_mark_keeps_its_lease_during_exec() {
    let host = Host::new(1);
    let again = r#"test -e "$1" && exec sh -c "$0" "$0" "$1""#;
    let daemon = r#"exec setsid --fork sh -c "$0" "$0" "$1" 500>&-"#;
    let script = format!(r#"ulimit -x 0; exec {TFGPU} run bash -c "$@""#);
    let mut job = host.program("bash", "-c");
    let mut job = job
        .args([&script, "bash", daemon, again])
        .arg(host.work())
        .start("");
    until("the first process has ended", || !job.is_running());
    for _ in 0..40 {
        assert_eq!(host.leases().len(), 1);
    }
    host.finish_work();
    until("the lease ends", || host.leases().is_empty());
}

#[test]
fn work_that_keeps_forking_and_exiting_keeps_its_lease() {
    let host = Host::new(1);
    let relay = "while (-e $ARGV[0]) { select undef, undef, undef, 0.001; exit if fork }";
    let mut job = host.tfgpu("run bash -c");
    job.args([r#"exec perl -e "$0" "$1" 500>&-"#, relay]);
    job.arg(host.work()).ok();
    for _ in 0..20 {
        assert_eq!(host.leases().len(), 1);
    }
    host.finish_work();
    until("the lease ends", || host.leases().is_empty());
}

#[test]
fn a_job_inside_a_job_has_its_own_memory_and_outlasts_the_outer_ones_stop() {
    let mut host = Host::new(1);
    let inner = format!("{TFGPU} run --name inner --memory 2GiB $0; true");
    let mut outer = host.tfgpu("run --name outer --memory 2GiB sh -c");
    let outer = outer.arg(inner).arg(host.work()).start("");
    let worker = outer.wait_for_output().trim().parse().unwrap();
    host.set_processes(0, &[(worker, 1000)]);
    assert_eq!(host.leases()[1]["gpus"][0]["used_bytes"], 1000 * MIB);
    host.tfgpu("stop --name outer").ok();
    assert_eq!(host.lease_names(), ["inner"]);
}

#[test]
fn a_stop_does_not_succeed_while_work_that_it_cannot_find_has_the_descriptor() {
    let host = Host::new(1);
    let mut job = host.tfgpu("run bash -c");
    left_by(job.arg("ulimit -x 100; setsid --fork $0").arg(host.work()));
    let said = host.tfgpu("stop --mine").run().exits(exit::HOST_FAULT);
    assert_has(&said, "is still running");
}

fn shared_host() -> Host {
    let host = Host::installed(1);
    host.open_ledger_to_all();
    host
}

/// Makes the next process of the isolated machine get this PID, or the first free one above it.
fn set_next_pid(pid: u32) {
    std::fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
}

#[test]
#[ignore = "needs root and Python"]
fn a_worker_that_python_has_left_under_sg_is_the_jobs_in_everyones_eyes() {
    isolated(|| {
        let mut host = shared_host();
        add_user("ann");
        command("groupadd lab").ok();
        command("usermod -aG lab ann").ok();
        let worker = left_by(tfgpu_as("ann", "run -- sg lab -c").arg(POPEN));
        tfgpu_as("bob", "run true").run().exits(exit::NO_ROOM);
        host.set_processes(0, &[(worker, 1000)]);
        assert_charged_once(&json(&tfgpu_as("bob", "status --json").ok()));
        assert_is_work(&mut host, worker);
    });
}

#[test]
#[ignore = "needs root"]
fn a_busy_worker_that_has_renamed_itself_is_not_reclaimed() {
    isolated(|| {
        let mut host = shared_host();
        host.configure_monitor(
            "reclaim.idle_after = '1s'\nreclaim.idle_when = 'always'\nreclaim.notice = 0",
        );
        let worker = left_by(tfgpu_as("ann", "run --fraction 0.5 sh -c").arg(RENAMED));
        host.set_processes(0, &[(worker, 1000)]);
        host.set_work(0, &[(worker, 95)]);
        let _monitor = host.monitor();
        host.await_samples(30);
        assert!(is_running(worker));
    });
}

#[test]
#[ignore = "needs root"]
fn a_child_with_a_lower_pid_than_its_parent_is_stopped() {
    isolated(|| {
        let mut host = shared_host();
        set_next_pid(20_000);
        let script =
            "echo 9999 >/proc/sys/kernel/ns_last_pid; env -i sleep 600 500>&- & echo $!; wait";
        let job = host.tfgpu("run bash -c").arg(script).start("");
        let worker = job.wait_for_output().trim().parse().unwrap();
        assert!(worker < job.pid());
        assert_is_work(&mut host, worker);
    });
}

#[test]
#[ignore = "needs root"]
fn a_process_that_gets_the_pid_of_a_jobs_first_is_not_charged_to_it() {
    isolated(|| {
        let mut host = shared_host();
        let bob = add_user("bob");
        left_by(tfgpu_as("ann", "run --fraction 0.5 sh -c").arg(RENAMED));
        let first = host.leases()[0]["pid"].as_u64().unwrap();
        // Start times are counted in ticks, and PIDs never wrap round within two of them.
        command("sleep 0.05").ok();
        set_next_pid(first.try_into().unwrap());
        let bobs = as_user(&bob, "/bin/sleep").arg("600").start("");
        assert_eq!(u64::from(bobs.pid()), first);
        host.set_processes(0, &[(bobs.pid(), 1000)]);
        assert_eq!(host.leases()[0]["gpus"][0]["used_bytes"], 0);
    });
}

#[test]
#[ignore = "needs root"]
fn another_users_process_that_copies_the_mark_is_not_the_jobs() {
    isolated(|| {
        let mut host = shared_host();
        let job = tfgpu_as("ann", "run bash -c")
            .arg("ulimit -x; exec sleep 600")
            .start("");
        let script = format!("ulimit -Sx {}echo; exec sleep 600", job.wait_for_output());
        let mut poser = as_user(&add_user("eve"), "/bin/bash");
        let poser = poser.args(["-c", &script]).start("");
        poser.wait_for_output();
        host.set_processes(0, &[(poser.pid(), 1000)]);
        assert_eq!(host.leases()[0]["gpus"][0]["used_bytes"], 0);
        drop(job);
        assert!(host.leases().is_empty());
    });
}

#[test]
#[ignore = "needs root and Python"]
fn under_hidepid_a_daemon_without_a_keeper_is_not_taken_for_dead() {
    isolated(|| {
        command("mount -o remount,hidepid=invisible /proc").ok();
        let host = shared_host();
        let worker = left_by(tfgpu_as("ann", "run sh -c").arg(POPEN));
        let keeper = keeper(&host);
        signal(keeper, Signal::SIGKILL);
        until("the keeper has ended", || !is_running(keeper));
        for user in ["ann", "bob"] {
            tfgpu_as(user, "run true").run().exits(exit::NO_ROOM);
        }
        signal(worker, Signal::SIGKILL);
        until("the worker has ended", || !is_running(worker));
        tfgpu_as("ann", "run true").ok();
    });
}
