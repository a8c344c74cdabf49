//! `tfgpu run --detach`, `logs` and `wait`.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::os::unix::process::CommandExt;

const JOBS_OWN_CODE: i32 = 7;

fn detach_script(host: &Host, flags: &str, script: &str) -> String {
    let mut job = host.tfgpu(&format!("run --detach {flags} sh -c"));
    job.arg(script).ok().trim().to_owned()
}

#[test]
fn a_job_keeps_its_id_from_the_queue_to_its_log_and_its_exit_code() {
    let host = Host::new(1);
    let running = host.job("");
    let script = format!("echo $TFGPU_LEASE; echo oops >&2; cat; exit {JOBS_OWN_CODE}");
    let id = detach_script(&host, "--wait 5m --name queued", &script);
    assert_eq!(host.id_of("queued"), id);
    let short = &id[..4];
    let too_early = host.tfgpu("logs").arg(short).run();
    assert_has(&too_early.stderr, "is still waiting in the queue");
    assert_eq!(too_early.ok(), "");
    let following = host.tfgpu("logs --follow").arg(short).start("");
    let waiting = host.tfgpu("wait").arg(short).start("");

    drop(running);
    waiting.finish().exits(JOBS_OWN_CODE);
    let last_line = format!("tfgpu: job {id:.8} (queued) failed with exit code 7 after");
    assert_has(
        &following.finish().ok(),
        &format!("{id}\noops\n{last_line}"),
    );

    // Both outlast the lease's record.
    host.grant("count=1");
    host.tfgpu("wait").arg(short).run().exits(JOBS_OWN_CODE);
    assert_has(&host.tfgpu("logs").arg(short).ok(), "oops");
}

#[test]
fn a_job_survives_the_hang_up_of_all_that_started_it() {
    let host = Host::new(1);
    let script = format!("{TFGPU} run --detach $0 | cat; exec sleep 600");
    let mut shell = host.program("sh", "-c");
    let shell = shell
        .arg(script)
        .arg(host.work())
        .process_group(0)
        .start("");
    let id = shell.wait_for_output();
    killpg(Pid::from_raw(shell.pid().cast_signed()), Signal::SIGHUP).unwrap();
    shell.finish().fails();

    assert_eq!(host.lease_names(), ["work"]);
    host.finish_work();
    host.tfgpu("wait").arg(id).ok();
}

#[test]
fn a_job_that_is_refused_says_why_and_leaves_nothing() {
    let host = Host::new(1);
    let _running = host.job("");
    for (flags, code, expected) in [
        ("true", exit::NO_ROOM, "tfgpu: no room for a whole GPU"),
        (
            "--count 2 --wait 5m true",
            exit::NO_ROOM,
            "only 1 suitable GPU",
        ),
        ("--devices 5 true", exit::INVALID, "--devices names 5"),
        (
            "--wait 5m /etc/passwd",
            exit::CANNOT_RUN,
            "Permission denied",
        ),
        ("--wait 5m no-such-program", exit::NOT_FOUND, "cannot run"),
    ] {
        let outcome = host.tfgpu("run --detach").words(flags).run();
        assert_eq!(outcome.stdout, "");
        assert_has(&outcome.exits(code), expected);
    }
    let jobs = std::fs::read_dir(host.path("home-state/tfgpu/jobs"));
    assert_eq!(jobs.unwrap().count(), 0);
}

#[test]
fn a_home_that_cannot_be_written_is_refused_before_any_room_is_taken() {
    let host = Host::new(1);
    let mut job = host.tfgpu("run --detach true");
    let said = job
        .env("XDG_STATE_HOME", "/dev/null")
        .run()
        .exits(exit::HOST_FAULT);
    assert_has(&said, "set XDG_STATE_HOME");
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn a_job_that_gives_up_has_that_in_its_log_and_its_code() {
    let host = Host::new(1);
    let _running = host.job("");
    let id = host.detach("--wait 200ms");
    host.tfgpu("wait").arg(&id).run().exits(exit::NO_ROOM);
    assert_has(&host.tfgpu("logs").arg(&id).ok(), "gave up after 200ms");
}

#[test]
fn wait_outlasts_every_job_and_what_it_left_running_and_gives_the_first_failure() {
    const KILLED: i32 = 128 + 9;
    let host = Host::new(1);
    let background = format!("{} &", host.work().display());
    let ids = ["true", "kill -9 0", "exit 1", &background]
        .map(|script| detach_script(&host, "--fraction 0.25", script));
    let mut waiting = host.tfgpu("wait").args(&ids).start("");
    host.tfgpu("wait").args(&ids[..3]).run().exits(KILLED);
    until("the work has begun", || {
        !host.tfgpu("logs").arg(&ids[3]).ok().is_empty()
    });
    assert!(waiting.is_running());
    host.finish_work();
    waiting.finish().exits(KILLED);
}

#[test]
fn a_job_that_was_not_detached_has_no_log_and_no_known_code() {
    let host = Host::new(1);
    let job = host.job("");
    let id = host.id_of("sleep");
    assert_has(
        &host.tfgpu("logs").arg(&id).run().exits(exit::INVALID),
        "with --detach",
    );
    let waiting = host.tfgpu("wait").arg(&id).start("");
    // Once the job has ended, nothing is left by which to find it.
    until("it has found the job and sleeps", || {
        read(format!("/proc/{}/wchan", waiting.pid())).contains("nanosleep")
    });
    drop(job);
    assert_has(
        &waiting.finish().exits(exit::HOST_FAULT),
        "no known exit code",
    );
}

#[test]
fn a_job_that_is_detached_inside_another_does_not_keep_that_ones_lease() {
    let host = Host::new(1);
    let id = host.detach(&format!(
        "--name outer {TFGPU} run --detach --wait 5m --name inner"
    ));
    host.tfgpu("wait").arg(id).ok();
    until("the inner job has the GPU", || {
        host.lease_names() == ["inner"]
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_detached_container_keeps_its_id_and_gives_its_output_and_its_code() {
    isolated(|| {
        let host = Host::installed(1);
        let _docker = Docker::new("");
        let running = host.job("");
        let start =
            format!("tfgpu run --detach --wait 5m -- docker run --rm --network none {IMAGE} sh -c");
        let script = format!("echo $TFGPU_LEASE; exit {JOBS_OWN_CODE}");
        let id = with_docker_tools(&start).arg(script).ok();
        drop(running);
        command("tfgpu wait").arg(&id).run().exits(JOBS_OWN_CODE);
        assert!(command("tfgpu logs").arg(&id).ok().starts_with(&id));
    });
}
