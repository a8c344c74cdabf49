//! GPU containers under the systemd cgroup driver, through a reload, a reboot and the package's removal.

use super::server;
use crate::support::engines::*;
use crate::support::systemd::Booted;
use crate::support::*;
use std::process::Command;

const WHOLE: &str = "--network none --stop-timeout 0 --annotation tfgpu.count=1";

/// Has Podman's own generator turn the manual's recipe into `ollama.service`, and enable it. The
/// service asks for `request` instead of a whole GPU.
fn generate_quadlet_unit(request: &str) {
    let recipe = manual::blocks_under("recipes.md", "Quadlet").remove(0);
    write(
        scratch("quadlets/ollama.container"),
        recipe
            .replace("docker.io/ollama/ollama", IMAGE)
            .replace("tfgpu.count=1", request),
    );
    Command::new(tool("podman5/libexec/podman/quadlet"))
        .env("QUADLET_UNIT_DIRS", scratch("quadlets"))
        .env("PODMAN", "/usr/bin/podman")
        .words("-no-kmsg-log /etc/systemd/system")
        .ok();
}

fn server_with_engines() -> (Host, Booted) {
    let (host, booted) = server(3);
    Podman::new(4, "runc");
    let settings = read("/etc/containers/containers.conf");
    write(
        "/etc/containers/containers.conf",
        settings.replace("cgroup_manager = \"cgroupfs\"", "runtime = \"runc\""),
    );
    std::fs::copy(image_tar(), "/opt/image.tar").unwrap();
    booted.run("tfgpu install").ok();
    booted
        .run("systemctl enable --now docker tfgpu-metrics.timer")
        .ok();
    booted
        .run(&format!("docker import /opt/image.tar {IMAGE}"))
        .ok();
    for info in [
        "docker info -f {{.CgroupDriver}}",
        "podman info -f {{.Host.CgroupManager}}",
    ] {
        assert_eq!(booted.run(info).ok(), "systemd\n");
    }
    (host, booted)
}

fn run_under_docker(booted: &Booted) {
    let flags = format!("--name docker --restart always {WHOLE}");
    booted
        .run(&format!("docker run -d {flags} {IMAGE} sleep inf"))
        .ok();
}

fn lease_names(booted: &Booted) -> Vec<String> {
    let status = json(&booted.run("tfgpu status --json").ok());
    let mut names = Vec::from_iter(
        column(&status["leases"], "name")
            .into_iter()
            .map(String::from),
    );
    names.sort();
    names
}

#[test]
#[ignore = "needs root, systemd, Docker and Podman"]
fn containers_keep_their_gpus_when_systemd_reloads() {
    packages::build();
    isolated_on("v2", || {
        let (host, booted) = server_with_engines();
        run_under_docker(&booted);
        booted
            .run(&format!("podman run -d --name podman {WHOLE} {IMAGE}"))
            .ok();
        booted.run("systemctl daemon-reload").ok();
        for (gpu, engine) in ["docker", "podman"].iter().enumerate() {
            let mut probe = booted.command(&format!("{engine} exec {engine} sh -c"));
            let said = probe
                .arg(format!(
                    "cat {} /dev/nvidiactl /dev/nvidia-uvm 2>&1; true",
                    host.node(gpu)
                ))
                .ok();
            assert_eq!(
                said.matches("No such device or address").count(),
                3,
                "{engine}: {said}"
            );
        }
    });
}

#[test]
#[ignore = "needs root, systemd, Docker and Podman"]
fn containers_that_restart_have_their_leases_again_after_a_reboot() {
    packages::build();
    isolated_on("v2", || {
        let (_host, booted) = server_with_engines();
        run_under_docker(&booted);
        booted
            .run(&format!(
                "podman run -d --name podman --restart always {WHOLE} {IMAGE}"
            ))
            .ok();
        generate_quadlet_unit("tfgpu.count=1");
        booted.run("systemctl daemon-reload").ok();
        booted.run("systemctl start ollama").ok();
        booted
            .run("systemctl add-wants multi-user.target podman-restart")
            .ok();
        let expected = ["docker", "ollama", "podman"];
        assert_eq!(lease_names(&booted), expected);

        let booted = booted.reboot();
        until("all three are back", || lease_names(&booted) == expected);
        assert_eq!(booted.property("tfgpu-nodes", "ActiveState"), "active");
        booted.assert_no_unit_has_failed();
        booted.run("tfgpu doctor").ok();
    });
}

#[test]
#[ignore = "needs root, systemd, Docker and Podman"]
fn a_real_quadlet_service_is_known_as_one_before_it_is_created() {
    packages::build();
    isolated_on("v2", || {
        let (_host, booted) = server_with_engines();
        let short = "tfgpu.fraction=0.25\nAnnotation=tfgpu.time=10m";
        generate_quadlet_unit(short);
        booted.run("systemctl daemon-reload").ok();
        booted
            .run("tfgpu run -d --count 3 --fraction 0.25 sleep 600")
            .ok();
        booted
            .run("tfgpu run -d --count 3 --wait 5m --name large sleep 600")
            .ok();

        assert!(!booted.run("systemctl start ollama").status.success());
        assert_has(
            &booted
                .run("tfgpu run --fraction 0.25 --time 10m echo passed")
                .ok(),
            "passed",
        );

        booted.run("tfgpu stop --name large").ok();
        booted.run("systemctl restart ollama").ok();
        let refusal = booted.run("tfgpu stop --name ollama").exits(exit::INVALID);
        assert_has(&refusal, "use systemctl stop 'ollama.service'");
    });
}

#[test]
#[ignore = "needs root, systemd, Docker and Podman"]
fn the_package_stays_while_it_is_needed_and_then_leaves_working_engines() {
    packages::build();
    isolated_on("v2", || {
        let (_host, booted) = server_with_engines();
        booted
            .run(&format!(
                "podman run -d --name plain --stop-timeout 0 {IMAGE}"
            ))
            .ok();
        run_under_docker(&booted);

        assert_has(
            &booted.run("dpkg -r tfgpu").fails(),
            "1 running container (docker)",
        );
        assert_eq!(booted.property("tfgpu-monitor", "ActiveState"), "active");
        booted.run("docker rm -f docker").ok();
        let plain = format!("docker run -d --name plain --network none {IMAGE} sleep inf");
        let id = booted.run(&plain).ok();
        assert_has(&booted.run("dpkg -r tfgpu").fails(), &id[..12]);
        booted.run("docker stop -t 0 plain").ok();
        booted.run("dpkg -r tfgpu").ok();
        until("Docker has reloaded", || {
            booted.run("docker start plain").status.success()
        });

        assert_eq!(
            command("find /etc/systemd/system /etc/tfgpu -type l -lname *tfgpu*").ok(),
            ""
        );
        booted.run("podman restart plain").ok();
        let booted = booted.reboot();
        booted.run("docker start plain").ok();
        booted
            .run(&format!("docker run --rm --network none {IMAGE} true"))
            .ok();
        booted.assert_no_unit_has_failed();
    });
}
