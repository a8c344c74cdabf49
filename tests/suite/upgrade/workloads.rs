//! What the released programs started or stored carries on under the new ones.

use super::{assert_includes, wired_podman};
use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;
use std::collections::BTreeMap;
use std::process::Command;

const QUARTER_OF_GPU_0: &str = "--annotation tfgpu.fraction=0.25 --annotation tfgpu.devices=0";

fn wired_docker(host: &Host) -> Docker {
    host.tfgpu("install docker").ok();
    Docker::as_configured("")
}

fn start_in_docker(docker: &Docker, name: &str) {
    let flags =
        format!("--name {name} --network none --stop-timeout 0 --runtime tfgpu {QUARTER_OF_GPU_0}");
    docker.command(&format!("run -d {flags} {IMAGE}")).ok();
}

#[test]
#[ignore = "needs root and the released programs"]
fn no_room_that_was_promised_is_given_away() {
    isolated(|| {
        let host = Host::upgradable(2);
        let _container = host.start("fraction=0.25;devices=0");
        let _job = host.job("--fraction 0.25 --devices 0");
        host.grant("fraction=0.25;devices=0");
        let _whole = host.job("--devices 1");

        Version::New.install();
        assert!(items(&host.status()["ignored"]).is_empty());
        host.ask("fraction=0.26").exits(exit::NO_ROOM);
        assert_eq!(host.chosen("fraction=0.25"), [0]);
        host.ask("fraction=0.01").exits(exit::NO_ROOM);
    });
}

#[test]
#[ignore = "needs root, Podman, Docker and the released programs"]
fn everything_is_still_listed() {
    isolated(|| {
        let host = Host::upgradable(3);
        let podman = wired_podman(&host);
        let docker = wired_docker(&host);
        podman.detached("in-podman", QUARTER_OF_GPU_0).ok();
        start_in_docker(&docker, "in-docker");
        let _share = host.job("--memory 8GiB --devices 0 --name share");
        let _whole = host.job("--devices 1 --name whole");
        host.tfgpu("cordon 2 --reason repair").ok();
        let _waiter = host.job("--devices 1 --policy pack --wait 5m --name waiter");
        let before = host.status();

        Version::New.install();
        assert_eq!(
            host.lease_names(),
            ["in-podman", "in-docker", "share", "whole"]
        );
        assert_eq!(host.waiters(), ["waiter"]);
        assert_includes(&host.status(), &before);
    });
}

/// Checks that a process which `exec` starts in the only container has that container's GPU.
#[track_caller]
fn assert_exec_has_its_share(host: &Host, mut exec: Command) {
    let script = format!("env; load libcuda.so; {}", device_probe(host));
    let said = exec.words("sh -c").arg(script).ok();
    let leases = host.leases();
    assert_eq!(leases.len(), 1);
    assert_has(
        &said,
        &format!("TFGPU_LEASE={}\n", leases[0]["id"].as_str().unwrap()),
    );
    assert_has(&said, &format!("TFGPU_GPUS={}\n", host.uuid(0)));
    assert_has(&said, &format!("TFGPU_MEMORY_MIB={}\n", QUARTER_MIB));
    assert_has(&said, "libcuda.so host");
    assert_reaches_only(host, &said, 0);
}

#[test]
#[ignore = "needs root, Podman and the released programs"]
fn a_podman_container_keeps_its_gpu_until_it_is_stopped() {
    isolated(|| {
        let host = Host::upgradable(2);
        let podman = wired_podman(&host);
        podman
            .detached("train", &format!("{QUARTER_OF_GPU_0} --cap-add mknod"))
            .ok();

        Version::New.install();
        // Podman gives `exec` the container's own env and not the hook's, so the docs say to source this file.
        let mut exec = podman.command("exec train sh -c");
        exec.args([". /run/tfgpu/env; exec \"$@\"", "sh"]);
        assert_exec_has_its_share(&host, exec);
        podman.command("stop train").ok();
        until("its lease is gone", || host.ledger_files_but_resting() == 0);
    });
}

#[test]
#[ignore = "needs root, Docker and the released programs"]
fn a_docker_container_keeps_its_gpu_until_it_is_stopped() {
    isolated(|| {
        let host = Host::upgradable(2);
        let docker = wired_docker(&host);
        start_in_docker(&docker, "train");

        Version::New.install();
        assert_exec_has_its_share(&host, docker.command("exec train"));
        docker.command("stop train").ok();
        until("its lease is gone", || host.ledger_files_but_resting() == 0);
    });
}

#[test]
#[ignore = "needs root, Podman, Docker and the released programs"]
fn the_engines_restart_containers_without_another_install() {
    isolated(|| {
        let host = Host::upgradable(1);
        let podman = wired_podman(&host);
        let docker = wired_docker(&host);
        podman.detached("in-podman", QUARTER_OF_GPU_0).ok();
        start_in_docker(&docker, "in-docker");
        let before = host.leases();

        Version::New.install();
        podman.command("restart in-podman").ok();
        docker.command("restart in-docker").ok();
        assert_eq!(host.lease_names(), ["in-podman", "in-docker"]);
        for (old, new) in before.iter().zip(host.leases()) {
            assert_ne!(old["id"], new["id"]);
        }
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_container_that_is_being_created_is_bound_and_released() {
    isolated(|| {
        let host = Host::upgradable(1);
        let spec = host.grant("fraction=0.25");
        let container = sleeper();

        // The spec holds the arguments that the released program chose for its hooks.
        Version::New.install();
        host.run_hook(&spec, "createRuntime", "container", container.pid())
            .ok();
        assert_eq!(host.leases()[0]["state"], "bound");
        host.run_hook(&spec, "poststop", "container", container.pid())
            .ok();
        assert_eq!(host.ledger_files(), 0);
    });
}

#[test]
#[ignore = "needs root, Docker and the released programs"]
fn a_capped_container_keeps_its_share_and_its_budget() {
    isolated(|| {
        let host = Host::upgradable(1).playing_cuda();
        host.configure("enforce = 'library'");
        let docker = wired_docker(&host);
        start_in_docker(&docker, "train");
        let client = |steps| docker.command(&format!("exec train /bin/client gpu=0 {steps}"));
        let holder = client("take=16000 hold").start("");
        until("it has its memory", || holder.stdout().contains("holding"));

        Version::New.install();
        assert_eq!(host.leases()[0]["limit"], "capped");
        host.ask("fraction=0.76").exits(exit::NO_ROOM);
        assert_has(&client("take=8000").ok(), "8000: refused");
        assert_has(&client("take=2000").ok(), "2000: granted");
    });
}

#[test]
#[ignore = "needs root, Podman and the released programs"]
fn a_waiter_hands_its_turn_to_the_new_hook() {
    isolated(|| {
        let host = Host::upgradable(1);
        let podman = wired_podman(&host);
        let running = host.job("--count 1");
        let engine = podman.detached("train", "");
        let mut queued = host.tfgpu("run --fraction 0.75 --wait 5m --");
        let queued = queued
            .arg(engine.get_program())
            .args(engine.get_args())
            .start("");
        until("it waits", || host.waiters().len() == 1);

        Version::New.install();
        // The rival would get the room if the container did not take over its waiter's place.
        let _rival = host.job("--fraction 0.5 --wait 5m --name rival");
        drop(running);
        queued.finish().ok();
        assert_eq!(host.lease_names(), ["train"]);
        assert_eq!(host.waiters(), ["rival"]);
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn a_cordon_holds_until_it_is_lifted() {
    isolated(|| {
        let host = Host::upgradable(2);
        host.tfgpu("cordon 0 --reason repair").ok();

        Version::New.install();
        assert_has(&host.ask("devices=0").exits(exit::NO_ROOM), "repair");
        host.tfgpu("uncordon 0").ok();
        assert_eq!(host.chosen("devices=0"), [0]);
    });
}

/// Every file in the folders that `tfgpu install` writes to, with its mode and content.
fn engines_files() -> BTreeMap<String, (String, String)> {
    let folders = [
        "/etc/containerd",
        "/etc/containers",
        "/etc/crio",
        "/etc/docker",
        "/usr/local/lib/systemd",
        "/usr/local/lib/tmpfiles.d",
        "/usr/share/containers/oci",
        "/usr/share/tfgpu",
        "/var/lib/tfgpu",
    ];
    let existing = folders
        .iter()
        .filter(|folder| std::path::Path::new(folder).exists());
    let listing = command("find")
        .args(existing)
        .words("-type f -printf")
        .arg("%m %p\n")
        .ok();
    let mut files = BTreeMap::new();
    for line in listing.lines() {
        let (mode, path) = line.split_once(' ').unwrap();
        files.insert(path.to_owned(), (mode.to_owned(), read(path)));
    }
    files
}

#[test]
#[ignore = "needs root and the released programs"]
fn uninstall_restores_the_engines_files_byte_for_byte() {
    isolated(|| {
        let host = Host::upgradable(1);
        // Only the copy that `install` keeps can bring this spacing back.
        write(
            "/etc/docker/daemon.json",
            "{ \"mtu\" :1450,\r\n\t\"runtimes\": { } }",
        );
        write(
            "/etc/containerd/config.toml",
            "# By hand.\nversion   = 2\n\n\n[metrics]\n\taddress = ''",
        );
        let original = engines_files();
        host.tfgpu("install podman docker cri-o containerd").ok();
        assert_has(&read("/etc/docker/daemon.json"), "tfgpu-runtime");
        assert_has(&read("/etc/containerd/config.toml"), "tfgpu-runtime");

        Version::New.install();
        host.tfgpu("uninstall").ok();
        assert_eq!(engines_files(), original);
    });
}
