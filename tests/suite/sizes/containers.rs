//! Real containers whose shares change size.

use super::GIB;
use crate::support::cap::*;
use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::*;
use crate::workloads::hard_limit::Created;
use std::process::Command;

fn installed_host() -> Host {
    let host = Host::installed(1).playing_cuda();
    host.configure_monitor("enforce = 'library'");
    host.open_ledger_to_all();
    // As root, it writes the libraries that other users need.
    host.tfgpu("status").ok();
    host
}

/// `engine` runs a command of the engine. The client is another user than the container's, and has no env.
fn notebook_in(engine: impl Fn(&str) -> Command) -> Notebook {
    Notebook::start(engine("exec -i --user 1234 box /bin/env -i /bin/client"))
}

fn only_size_mib(host: &Host) -> u64 {
    host.leases()[0]["gpus"][0]["share_bytes"].as_u64().unwrap() / MIB
}

const GROWING: &str = "--annotation tfgpu.memory=2GiB --annotation tfgpu.up-to=60GiB";

fn assert_grows_and_gives_back(host: &Host, mut notebook: Notebook) {
    assert!(notebook.takes(30 * GIB));
    assert!(only_size_mib(host) > 30 * GIB);
    let bobs = |flags: &str| tfgpu_as("bob", &format!("run --name neighbour {flags}"));
    let _neighbour = bobs("--memory 40GiB sleep 600").start("");
    until("the neighbour runs", || host.leases().len() == 2);
    assert!(!notebook.takes(20 * GIB));
    until("it is told who holds the room", || {
        notebook.stderr().contains("(bob/neighbour")
    });
    bobs("--memory 20GiB true").run().exits(exit::NO_ROOM);

    notebook.step("free");
    bobs("--memory 37GiB true").ok();
    assert_eq!(only_size_mib(host), 2 * GIB);
}

#[test]
#[ignore = "needs root and Docker"]
fn under_docker_a_share_grows_is_refused_and_gives_back_with_no_monitor() {
    isolated(|| {
        let host = installed_host();
        let docker = Docker::new("");
        docker
            .command(&format!(
                "run -d --network none --runtime tfgpu --name box {GROWING} {IMAGE}"
            ))
            .ok();
        assert_grows_and_gives_back(&host, notebook_in(|words| docker.command(words)));
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn so_it_does_under_rootless_podman() {
    isolated(|| {
        let host = installed_host();
        let podman = Podman::of_user(4, "runc", Some("ann"));
        podman.detached("box", GROWING).ok();
        assert_grows_and_gives_back(&host, notebook_in(|words| podman.command(words)));

        host.tfgpu("change box --memory 3GiB").ok();
        tfgpu_as("ann", "change box --memory 4GiB --up-to 4GiB").ok();
        assert!(!notebook_in(|words| podman.command(words)).takes(4 * GIB));
        podman.command("restart -t 0 box").ok();
        assert_eq!(only_size_mib(&host), 4 * GIB);
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn its_owner_shrinks_a_whole_docker_container_through_the_monitor_and_it_restarts_at_that_size() {
    isolated(|| {
        let host = installed_host();
        add_user("ann");
        let docker = Docker::new("");
        let request = "--annotation tfgpu.count=1 --annotation tfgpu.user=ann";
        docker
            .command(&format!(
                "run -d --network none --runtime tfgpu --name box {request} {IMAGE}"
            ))
            .ok();
        let id = host.leases()[0]["id"].as_str().unwrap().to_owned();
        let change = |user| tfgpu_as(user, "change --memory 8GiB").arg(&id).run();
        assert_has(&change("ann").exits(exit::HOST_FAULT), "the monitor");

        let _monitor = host.monitor();
        let mut notebook = notebook_in(|words| docker.command(words));
        assert_has(&change("bob").exits(exit::HOST_FAULT), "not yours");
        assert_has(&change("ann").ok(), "now has 8GiB");
        assert!(!notebook.takes(8 * GIB));
        drop(notebook);

        let _neighbour = host.job("--memory 70GiB");
        for _ in 0..2 {
            docker.command("restart -t 0 box").ok();
            assert_has(
                &notebook_in(|words| docker.command(words)).step("size"),
                "free of 8192",
            );
        }
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_gets_the_size_that_it_was_given_while_it_waited() {
    isolated(|| {
        let host = installed_host();
        let _docker = Docker::new("");
        let _running = host.job("--memory 60GiB");
        let words = format!(
            "tfgpu run --name box --memory 40GiB --wait 5m -- docker run --rm --network none {IMAGE} client gpu=0 size"
        );
        let waiter = with_docker_tools(&words).start("");
        until("it waits", || host.waiters() == ["box"]);
        host.tfgpu("change box --memory 8GiB").ok();
        assert_has(&waiter.finish().ok(), "free of 8192");
    });
}

#[test]
#[ignore = "needs root"]
fn a_hard_limit_is_set_again_and_never_below_what_is_in_use() {
    isolated_on("v2", || {
        let mut host = installed_host();
        host.offer_hard_limits("misc");
        let container = Created::new(&host, "memory=8GiB");
        container.bind(&host).ok();
        let (id, pid) = (
            host.leases()[0]["id"].as_str().unwrap().to_owned(),
            host.leases()[0]["pid"].as_u64().unwrap(),
        );
        host.set_processes(0, &[(pid.try_into().unwrap(), 5000)]);
        let change = |host: &Host, flags: &str| host.tfgpu("change").arg(&id).words(flags).run();
        let assert_size = |host: &Host, gib: u64| {
            assert_eq!(only_size_mib(host), gib * GIB);
            assert!(
                host.hard_limits()
                    .last()
                    .unwrap()
                    .ends_with(&format!(" {}", gib << 30))
            );
        };
        for gib in [20, 6] {
            change(&host, &format!("--memory {gib}GiB")).ok();
            assert_size(&host, gib);
        }
        assert_has(
            &change(&host, "--memory 4GiB").exits(exit::NO_ROOM),
            "5000MiB",
        );
        assert_has(
            &change(&host, "--up-to all").exits(exit::INVALID),
            "cannot grow by itself",
        );
        host.driver_quirk(Quirk::Fails("SetMemoryLimits", nvml::NOT_SUPPORTED));
        change(&host, "--memory 30GiB").exits(exit::HOST_FAULT);
        assert_size(&host, 6);
    });
}
