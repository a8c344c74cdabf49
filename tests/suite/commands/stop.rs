//! `tfgpu stop`.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;
use nix::sys::signal::Signal;
use std::os::unix::process::ExitStatusExt;

const TERMINATED: i32 = 128 + 15;

fn is_running(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn a_waiter_leaves_the_queue_and_a_job_is_terminated() {
    let host = Host::new(1);
    let running = host.detach("--name first");
    let waiting = host.detach("--wait 5m --name second");
    let said = host.tfgpu("stop").args([&running[..4], &waiting[..4]]).ok();
    let me = own_user_name();
    assert_eq!(
        said,
        format!("took {waiting} ({me}/second) out of the queue\nstopped {running} ({me}/first)\n")
    );
    assert_eq!(host.ledger_files(), 0);
    host.tfgpu("wait").arg(running).run().exits(TERMINATED);
    host.tfgpu("wait").arg(waiting).run().exits(exit::NO_ROOM);
}

#[test]
fn work_that_ignores_the_request_is_killed_after_the_grace() {
    let host = Host::new(1);
    let mut job = host.tfgpu("run sh -c");
    let job = job.arg("trap '' TERM; echo; exec sleep 600").start("");
    job.wait_for_output();
    host.tfgpu("stop --mine --grace 100ms").ok();
    assert_eq!(job.finish().status.signal(), Some(Signal::SIGKILL as i32));
}

#[test]
fn a_suspended_job_still_gets_to_clean_up() {
    let host = Host::new(1);
    let mut job = host.tfgpu("run sh -c");
    let job = job
        .arg("trap 'echo saved; exit' TERM; echo; sleep 600 & wait")
        .start("");
    job.wait_for_output();
    job.signal(Signal::SIGSTOP);
    host.tfgpu("stop --mine --grace 5m").ok();
    assert_has(&job.finish().stdout, "saved");
}

#[test]
fn every_process_of_a_job_is_ended_and_no_other() {
    let host = Host::new(1);
    let mut bystander = sleeper();
    // One has lost the lock's descriptor, one the env, and one both.
    let script = "setsid -f $0 500>&-; env -i setsid -f $0; env -i $0 500>&-; true";
    let job = host
        .tfgpu("run bash -c")
        .arg(script)
        .arg(host.work())
        .start("");
    until("all three run", || job.stdout().lines().count() == 3);
    host.tfgpu("stop --mine").ok();
    assert!(!job.stdout().lines().any(is_running));
    assert!(bystander.is_running());
}

#[test]
fn a_pattern_picks_jobs_by_name_and_none_of_its_waiters_starts() {
    let host = Host::new(2);
    host.detach("--name notebook");
    let sweep = [1, 2, 3].map(|number| host.detach(&format!("--wait 5m --name sweep-{number}")));
    host.tfgpu("stop --name sweep-*").ok();
    assert_eq!(host.lease_names(), ["notebook"]);
    for waiter in &sweep[1..] {
        host.tfgpu("wait").arg(waiter).run().exits(exit::NO_ROOM);
    }
}

#[test]
fn a_job_that_has_finished_does_not_keep_the_others_from_being_stopped() {
    let host = Host::new(1);
    let finished = host.tfgpu("run --detach true").ok();
    let running = host.detach("--wait 5m");
    until("it runs", || host.lease_names() == ["work"]);
    let said = host
        .tfgpu("stop --grace 0")
        .args([&finished, &running])
        .ok();
    assert_has(&said, &format!("{} had already ended", finished.trim()));
    assert!(host.leases().is_empty());
}

#[test]
fn a_mistake_stops_nothing() {
    let host = Host::new(1);
    let id = host.detach("");
    for (words, expected) in [
        (String::new(), "required"),
        (id[..3].to_owned(), "at least 4 characters"),
        (format!("{id} zzzz"), "nothing has the name or the ID zzzz"),
        (format!("{id} --mine"), "cannot be used with"),
        ("--name other*".into(), "is named other*"),
        ("--name [".into(), "invalid range pattern"),
    ] {
        assert_has(
            &host.tfgpu("stop").words(&words).run().exits(exit::INVALID),
            expected,
        );
    }
    assert_eq!(host.leases().len(), 1);
}

#[test]
fn inside_a_job_it_spares_that_job() {
    let host = Host::new(2);
    host.detach("--name other");
    let said = host.tfgpu(&format!("run {TFGPU} stop --mine")).ok();
    assert_eq!(said.lines().count(), 1);
    assert_has(&said, "/other");
}

#[test]
fn a_pod_is_left_to_kubernetes() {
    let host = Host::new(1);
    let pod = json(
        &host
            .precreate(&spec("containerd-1.7-container", "count=1"))
            .ok(),
    );
    let mut process = sleeper();
    host.run_hook(&pod, "createRuntime", "pod", process.pid())
        .ok();
    assert_has(
        &host.tfgpu("stop --mine").run().exits(exit::INVALID),
        "use kubectl",
    );
    assert!(process.is_running());
}

#[test]
fn a_container_of_an_unknown_engine_is_signalled_with_a_warning() {
    let host = Host::new(1);
    let (_, mut process) = host.start("count=1");
    assert_has(&host.tfgpu("stop --mine").ok(), "restart policy");
    assert!(!process.is_running());
}

#[test]
#[ignore = "needs root"]
fn only_its_owner_and_root_may_stop_a_job() {
    isolated(|| {
        let host = Host::installed(2);
        host.open_ledger_to_all();
        let anns = tfgpu_as("ann", "run --detach sleep 600").ok();
        tfgpu_as("bob", "run --detach sleep 600").ok();
        let refusal = tfgpu_as("bob", "stop").arg(&anns).run();
        assert_has(&refusal.exits(exit::HOST_FAULT), "(ann/sleep) is not yours");
        assert_has(&tfgpu_as("bob", "stop --name *").ok(), "bob/sleep");
        assert_eq!(host.tfgpu("stop --mine").ok(), "");

        assert_has(&host.tfgpu("stop --name sl*").ok(), "ann/sleep");
        tfgpu_as("ann", "wait").arg(&anns).run().exits(TERMINATED);
    });
}

#[test]
#[ignore = "needs root"]
fn root_does_not_signal_a_process_that_another_users_record_merely_names() {
    isolated(|| {
        let host = Host::installed(1);
        let (spec, mut roots_process) = host.start("count=1");
        let forger = add_user("eve").uid.as_raw();
        std::os::unix::fs::chown(host.record_path(&spec), Some(forger), None).unwrap();
        for is_job in [false, true] {
            host.edit_record(&spec, |record| record["job"] = is_job.into());
            let said = host.tfgpu("stop --name *").run().exits(exit::HOST_FAULT);
            assert_has(&said, "may not be signalled by the lease's owner");
            assert!(roots_process.is_running());
        }
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_docker_container_stays_stopped_whatever_its_policy() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        let docker = Docker::new("");
        command("chmod 666 /run/docker.sock").ok();
        let path = with_docker_tools("printenv PATH").ok();
        let as_ann = |words: &str| tfgpu_as("ann", words).env("PATH", path.trim()).ok();
        let id = as_ann(&format!(
            "run --detach docker run -d --network none --restart always --name service {IMAGE}"
        ));

        until("it runs", || {
            docker.command("exec service true").run().status.success()
        });

        // It is still Ann's after a restart, and she still knows it by its first ID.
        docker.command("restart -t 0 service").ok();
        assert_has(&as_ann(&format!("stop --grace 0 {id}")), "(ann/service)");
        let state = docker
            .command("inspect -f {{.State.Status}}")
            .arg("service")
            .ok();
        assert_eq!(state, "exited\n");
        as_ann("run --wait 1ms true");

        // This one spends nearly all its time stopped, while Docker backs off.
        as_ann(&format!(
            "run docker run -d --network none --restart always --name crasher {IMAGE} false"
        ));
        let inspect = |field: &str| {
            docker
                .command(&format!("inspect -f {{{{.{field}}}}} crasher"))
                .ok()
        };
        until("Docker pauses for long", || {
            inspect("RestartCount") == "5\n" && inspect("State.Status") == "restarting\n"
        });
        assert_has(&as_ann("stop --name crasher"), "(ann/crasher)");
        assert_eq!(inspect("State.Status"), "exited\n");
        as_ann("run --wait 1ms true");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn root_stops_its_own_and_a_rootless_podman_container_whatever_their_policy() {
    isolated(|| {
        let host = Host::installed(2);
        host.open_ledger_to_all();
        let engines = [None, Some("ann")].map(|user| Podman::of_user(4, "crun", user));
        for podman in &engines {
            podman
                .detached("service", "--restart always --annotation tfgpu.count=1")
                .ok();
        }
        let said = host.tfgpu("stop --name service --grace 1s").ok();
        assert_has(&said, "(root/service)\n");
        assert_has(&said, "(ann/service)\n");
        for podman in &engines {
            let state = podman.command("inspect -f {{.State.Status}} service").ok();
            assert_eq!(state, "exited\n");
        }
        tfgpu_as("ann", "run --count 2 --wait 1ms true").ok();
    });
}

#[test]
fn a_container_id_that_looks_like_a_flag_never_reaches_an_engine() {
    let host = Host::new(1);
    write_program(host.path("bin/podman"), "#!/bin/sh\n: >\"$0.called\"\n");
    let (spec, mut container) = host.start("count=1");
    host.edit_record(&spec, |record| record["container"] = "--all".into());
    let mut stop = host.tfgpu("stop --name *");
    stop.env("PATH", host.path("bin")).ok();
    assert!(!container.is_running());
    assert!(!host.path("bin/podman.called").exists());
}

#[test]
#[ignore = "needs root and Podman"]
fn a_container_in_a_storage_of_its_own_is_stopped_at_its_time_limit() {
    isolated(|| {
        let host = Host::installed(1);
        host.configure_monitor("");
        let _monitor = host.monitor();
        let mut podman = Podman::new(4, "crun");
        let [root, runroot] = ["storage", "run"].map(|name| scratch(name).display().to_string());
        podman.flags += &format!(" --root {root} --runroot {runroot}");
        podman.command("import -q").arg(image_tar()).arg(IMAGE).ok();
        let asks =
            "--annotation tfgpu.count=1 --annotation tfgpu.time=2s --annotation tfgpu.grace=1s";
        let mut start = podman.detached("apart", asks);
        start.words("sleep 600").ok();
        host.await_end("apart", "time_limit");
        assert!(host.leases().is_empty());
    });
}
