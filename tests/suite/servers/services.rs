//! Which of Podman's containers are services of systemd's, which tfgpu leaves to `systemctl`.

use crate::support::engines::*;
use crate::support::systemd::{self, Booted};
use crate::support::*;
use std::process::Command;

const ASKING: &str = "--network none --stop-timeout 0 --annotation tfgpu.fraction=0.1";

/// Each of these flags has Podman call tfgpu: through its hook, or through its wrapper.
const WAYS_IN: [&str; 2] = ["--hooks-dir=/opt/hooks", "--runtime=/usr/bin/tfgpu-runtime"];

fn server() -> (Host, Booted) {
    systemd::move_temporary_files();
    let host = Host::installed(1);
    host.use_default("state_dir");
    Podman::new(4, "runc");
    let settings = read("/etc/containers/containers.conf");
    write(
        "/etc/containers/containers.conf",
        settings.replace("cgroup_manager = \"cgroupfs\"", "runtime = \"runc\""),
    );
    write(
        "/opt/hooks/tfgpu.json",
        read(repo("hooks/podman/tfgpu.json")),
    );
    let booted = Booted::new();
    booted.run("install -d -m 1777 /run/tfgpu").ok();
    (host, booted)
}

/// Starts the unit, and returns how `tfgpu stop` answers for the container of the same name.
fn stop_under(booted: &Booted, name: &str) -> Outcome {
    booted.run("systemctl daemon-reload").ok();
    let started = booted.run(&format!("systemctl start {name}"));
    assert!(
        started.status.success(),
        "{}",
        booted.run("journalctl -n 30").stdout
    );
    until("it runs", || {
        let state = booted.run(&format!("podman inspect -f {{{{.State.Status}}}} {name}"));
        state.stdout == "running\n"
    });
    booted.run(&format!("tfgpu stop --grace 0 --name {name}"))
}

#[track_caller]
fn assert_is_service(booted: &Booted, name: &str) {
    let refusal = stop_under(booted, name).exits(exit::INVALID);
    assert_has(&refusal, &format!("use systemctl stop '{name}.service'"));
}

fn write_unit(name: &str, text: &str) {
    write(format!("/etc/systemd/system/{name}.service"), text);
}

#[test]
#[ignore = "needs root, systemd and Podman"]
fn quadlet_makes_a_service_in_each_cgroup_mode() {
    isolated_on("v2", || {
        let (_host, booted) = server();
        for (number, way_in) in WAYS_IN.iter().enumerate() {
            for mode in ["split", "no-conmon", "enabled"] {
                let name = format!("{mode}{number}");
                let quadlet = format!(
                    "[Container]\nContainerName={name}\nImage={IMAGE}\nCgroupsMode={mode}\nGlobalArgs={way_in}\nPodmanArgs={ASKING}\n"
                );
                write(scratch(&format!("{name}/{name}.container")), quadlet);
                Command::new(tool("podman5/libexec/podman/quadlet"))
                    .env("QUADLET_UNIT_DIRS", scratch(&name))
                    .env("PODMAN", "/usr/bin/podman")
                    .words("-no-kmsg-log /etc/systemd/system")
                    .ok();
                assert_is_service(&booted, &name);
            }
        }
    });
}

#[test]
#[ignore = "needs root, systemd and Podman"]
fn podman_generate_systemd_makes_a_service() {
    isolated_on("v2", || {
        let (_host, booted) = server();
        for (name, flags) in [("kept", ""), ("fresh", "--new")] {
            let podman = format!("podman {}", WAYS_IN[1]);
            booted
                .run(&format!("{podman} create --name {name} {ASKING} {IMAGE}"))
                .ok();
            let unit = booted.run(&format!("{podman} generate systemd --name {flags} {name}"));
            write_unit(name, &unit.ok());
            assert_is_service(&booted, name);
        }
    });
}

#[test]
#[ignore = "needs root, systemd and Podman"]
fn a_unit_whose_command_is_podman_is_a_service_and_a_shell_in_a_unit_is_not() {
    isolated_on("v2", || {
        let (_host, booted) = server();
        let run = |name| {
            format!(
                "/usr/bin/podman {} run --name {name} {ASKING} {IMAGE}",
                WAYS_IN[0]
            )
        };
        write_unit(
            "by-hand",
            &format!("[Service]\nExecStart={}", run("by-hand")),
        );
        assert_is_service(&booted, "by-hand");

        let shell = format!("[Service]\nExecStart=sh -c '{}; sleep 600'", run("login"));
        write_unit("login", &shell);
        stop_under(&booted, "login").ok();
    });
}

#[test]
#[ignore = "needs root, systemd and Podman"]
fn a_users_own_unit_is_a_service() {
    isolated_on("v2", || {
        command("useradd -m -d /opt/ann ann").ok();
        std::fs::copy(image_tar(), "/opt/image.tar").unwrap();
        let (_host, booted) = server();
        let uid = add_user("ann").uid;
        // The booted system's /proc/sys is read-only, so the container shares that /proc and sets nothing.
        write(
            "/etc/containers/containers.conf.d/sysctls.conf",
            "[containers]\ndefault_sysctls = []",
        );
        let run = format!(
            "/usr/bin/podman {} run --name llm --pid host {ASKING} {IMAGE} sleep inf",
            WAYS_IN[0]
        );
        let unit = format!(
            "[Service]\nEnvironment=PODMAN_SYSTEMD_UNIT=%n\nExecStartPre=podman import /opt/image.tar {IMAGE}\nExecStart={run}"
        );
        write("/etc/systemd/user/llm.service", unit);
        write(
            "/etc/systemd/system/user@.service.d/no-logind.conf",
            "[Service]\nPAMName=\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i",
        );
        booted.run("systemctl daemon-reload").ok();
        booted.run(&format!("systemctl start user@{uid}")).ok();
        let as_ann = format!(
            "setpriv --reuid ann --regid ann --clear-groups env XDG_RUNTIME_DIR=/run/user/{uid}"
        );
        let started = booted.run(&format!("{as_ann} systemctl --user start llm"));
        assert!(
            started.status.success(),
            "{}",
            booted.run("journalctl -n 30").stdout
        );
        until("it has a lease", || {
            let active = booted.run(&format!("{as_ann} systemctl --user is-active llm"));
            assert!(
                active.status.success(),
                "{}",
                booted.run("journalctl -n 30").stdout
            );
            booted
                .run("tfgpu status --json")
                .stdout
                .contains("\"bound\"")
        });
        let refusal = booted.run("tfgpu stop --name llm").exits(exit::INVALID);
        assert_has(&refusal, "use systemctl --user stop 'llm.service'");
    });
}
