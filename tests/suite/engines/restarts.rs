//! A container's room between its stop and its restart, and between its creation and its start.

use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;
use nix::sys::signal::Signal;
use serde_json::Value;
use std::process::Command;

const QUARTER: &str = "--annotation tfgpu.fraction=0.25";
const LONG_GRACE: &str = "restart_grace = '1h'";

fn resting(host: &Host) -> Vec<Value> {
    items(&host.status()["resting"]).to_vec()
}

/// Waits until the lease named `service` is another than `old`, and its container has been created.
fn until_restarted(host: &Host, old: &Value) {
    until("it has restarted", || {
        let leases = host.leases();
        assert!(
            leases.iter().all(|lease| lease["job"] == false),
            "the waiter took the room"
        );
        leases
            .iter()
            .any(|lease| lease["id"] != old["id"] && lease["state"] == "bound")
    });
}

/// `engine` makes a command of the engine's, and `run` starts a container that sleeps.
fn a_service_keeps_its_room(host: &Host, engine: impl Fn(&str) -> Command, run: &str) {
    let run = |flags: &str| engine(&format!("{run} {QUARTER} {flags} {IMAGE}")).ok();
    host.configure(LONG_GRACE);
    run("--restart always --name service");
    let _waiter = host.job("--count 4 --wait 5m");

    let first = host.leases().remove(0);
    engine("restart service").ok();
    until_restarted(host, &first);
    let second = host.leases().remove(0);
    command(&format!("kill -9 {}", second["pid"])).ok();
    until_restarted(host, &second);
    assert_eq!(
        host.leases()[0]["gpus"][0]["index"],
        first["gpus"][0]["index"]
    );
    until("it has started", || {
        engine("exec service true").run().status.success()
    });

    // Its successor has the room at once, and with --rm gives it up to the queue at once.
    engine("stop service").ok();
    assert_has(&host.tfgpu("status").ok(), "for a restart");
    run("--rm --name successor");
    host.tfgpu("release")
        .arg(resting(host)[0]["id"].as_str().unwrap())
        .ok();
    assert_eq!(host.waiters(), ["sleep"]);
    engine("stop successor").ok();
    until("the waiter runs", || host.lease_names() == ["sleep"]);
}

const DOCKER_RUN: &str = "run -d --network none --stop-timeout 0 --runtime tfgpu";
const PODMAN_RUN: &str = "run -d --network none --stop-timeout 0";

#[test]
#[ignore = "needs root and Docker"]
fn a_docker_service_keeps_its_room_from_the_queue() {
    isolated(|| {
        let host = Host::installed(4);
        let docker = Docker::new("");
        a_service_keeps_its_room(&host, |words| docker.command(words), DOCKER_RUN);
    });
}

fn a_podman_service_keeps_its_room(version: u8, runtime: &str, user: Option<&str>) {
    let host = Host::installed(4);
    host.open_ledger_to_all();
    let podman = Podman::of_user(version, runtime, user);
    // Before 5.6, a restart policy runs the hook only if the config file names it.
    let settings = read("/etc/containers/containers.conf");
    write(
        "/etc/containers/containers.conf",
        format!("{settings}hooks_dir = [{:?}]\n", scratch("hooks")),
    );
    a_service_keeps_its_room(&host, |words| podman.command(words), PODMAN_RUN);
}

#[test]
#[ignore = "needs root and Podman 5"]
fn a_podman_5_service_keeps_its_room_from_the_queue() {
    isolated(|| a_podman_service_keeps_its_room(5, "crun", None));
}

#[test]
#[ignore = "needs root and Podman"]
fn a_rootless_podman_service_keeps_its_room_from_the_queue() {
    isolated(|| a_podman_service_keeps_its_room(4, "runc", Some("ann")));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_that_keeps_crashing_keeps_its_room_through_dockers_back_off() {
    // By then Docker has paused for 1.6 s, which is far longer than this grace and a waiter's start.
    const RESTARTS: u32 = 6;
    isolated(|| {
        let host = Host::installed(1);
        host.configure("restart_grace = '1ms'");
        let docker = Docker::new("");
        docker
            .command(&format!(
                "{DOCKER_RUN} {QUARTER} --restart on-failure --name crasher {IMAGE} false"
            ))
            .ok();
        let _waiter = host.job("--wait 5m");
        until("it has restarted often", || {
            assert_eq!(host.waiters(), ["sleep"]);
            let count = docker.command("inspect -f {{.RestartCount}} crasher").ok();
            count.trim().parse::<u32>().unwrap() >= RESTARTS
        });
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_stopped_containers_room_goes_to_a_direct_request_at_once_and_to_the_queue_after_the_grace() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        let docker = Docker::new("");
        host.configure("restart_grace = '2s'");
        docker
            .command(&format!("{DOCKER_RUN} {QUARTER} --name once {IMAGE}"))
            .ok();
        docker.command("stop once").ok();
        tfgpu_as("ann", "run true").ok();
        tfgpu_as("ann", "run --wait 1m true").ok();
        assert!(resting(&host).is_empty());
    });
}

/// Starts a pod's container, which Kubernetes would restart under a new ID.
fn start_pod(host: &Host, container: &str) -> (Value, Background) {
    let pod = json(
        &host
            .precreate(&spec("containerd-1.7-container", "fraction=0.5"))
            .ok(),
    );
    let process = sleeper();
    host.run_hook(&pod, "createRuntime", container, process.pid())
        .ok();
    (pod, process)
}

#[test]
fn the_room_is_kept_from_the_moment_that_the_process_dies() {
    let host = Host::new(1);
    host.configure(&format!("{LONG_GRACE}\nqueue.priority_after = '1ms'"));
    let (pod, process) = start_pod(&host, "first");
    drop(process);
    let said = host.tfgpu("run --wait 1ms true").run().exits(exit::NO_ROOM);
    assert_has(&said, "(stopped, and may restart)");
    let _waiter = host.job("--wait 5m");
    assert_eq!(host.waiters(), ["sleep"]);

    // A runtime may call poststop twice.
    for _ in 0..2 {
        host.run_hook(&pod, "poststop", "first", 0).ok();
        assert_eq!(resting(&host).len(), 1);
    }
    host.ask("fraction=0.5").exits(exit::NO_ROOM);
    let _restarted = start_pod(&host, "second");
    assert!(resting(&host).is_empty());
}

#[test]
fn the_grace_ends_and_leaves_no_file_even_if_poststop_never_runs() {
    let host = Host::new(1);
    host.configure("restart_grace = '200ms'");
    drop(start_pod(&host, "first"));
    host.tfgpu("run --wait 5m true").ok();
    host.grant("count=1");
    assert_eq!(host.ledger_files(), FILES_PER_LEASE);
}

/// Podman is killed while the real runtime's `create` returns, so it never calls `start`.
fn a_container_that_is_never_started_is_ended(runtime: &str, user: Option<&str>) {
    let host = Host::installed(1);
    host.open_ledger_to_all();
    host.configure("pending_timeout = '5s'\nrestart_grace = 0");
    let mut podman = Podman::of_user(4, runtime, user);
    let started = podman.detached("started", QUARTER).ok();

    let stalling = scratch("stalling").join(runtime);
    let real = podman.runtime.display();
    write_program(
        &stalling,
        &format!(
            "#!/bin/sh\ncase \" $* \" in *' start '*) exec sleep 600;; esac\nexec {real} \"$@\""
        ),
    );
    podman.runtime = stalling;
    let client = podman.detached("orphan", QUARTER).start("");
    until("it has been created", || {
        host.lease_names() == ["started", "orphan"]
    });
    client.signal(Signal::SIGKILL);

    until("only the started one is left", || {
        host.lease_names() == ["started"]
    });
    assert_eq!(host.leases()[0]["container"], started.trim());
}

#[test]
#[ignore = "needs root and Podman"]
fn runcs_orphan_is_ended_at_the_deadline() {
    isolated(|| a_container_that_is_never_started_is_ended("runc", None));
}

#[test]
#[ignore = "needs root and Podman"]
fn cruns_orphan_is_ended_at_the_deadline() {
    isolated(|| a_container_that_is_never_started_is_ended("crun", None));
}

#[test]
#[ignore = "needs root and Podman"]
fn a_rootless_orphan_is_ended_at_the_deadline() {
    isolated(|| a_container_that_is_never_started_is_ended("runc", Some("ann")));
}

#[test]
#[ignore = "needs root, Docker and Podman 5's crun"]
fn an_exec_into_a_container_with_no_gpu_does_not_read_the_ledger() {
    isolated(|| {
        let host = Host::installed(1);
        let docker = Docker::new("");
        let _job = host.job("");
        let ledger = host.path("state");
        for runtime in ["runc".into(), tool("podman5/bin/crun")] {
            host.configure(&format!("runtime = {runtime:?}"));
            let container = docker.command(&format!("{DOCKER_RUN} {IMAGE}")).ok();
            command("touch -a -d @0").arg(&ledger).ok();
            docker.command(&format!("exec {container} true")).ok();
            assert_eq!(command("stat -c %X").arg(&ledger).ok(), "0\n");
            host.status();
            assert_ne!(command("stat -c %X").arg(&ledger).ok(), "0\n");
        }
    });
}
