//! The wrapper as Docker's default runtime, and what is left when it is removed.

use super::install::{contents, system, tfgpu};
use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::path::Path;

const DAEMON: &str = "etc/docker/daemon.json";
const QUARTER: &str = "--annotation tfgpu.fraction=0.25";

fn settings(root: &Path) -> Value {
    json(&read(root.join(DAEMON)))
}

#[test]
fn the_former_default_stays_behind_the_wrapper_and_comes_back_after_later_edits() {
    let former = json!({"path": "crun", "runtimeArgs": ["--debug"]});
    let before =
        json!({"default-runtime": "mine", "runtimes": {"plain": {"path": "crun"}, "mine": former}});
    let system = system(&[
        (DAEMON, &before.to_string()),
        ("var/lib/docker/engine-id", ""),
    ]);
    let root = system.path();
    write_program(root.join("usr/bin/crun"), "#!/bin/sh");
    for _ in 0..2 {
        tfgpu(root, "install").ok();
        assert_eq!(settings(root)["default-runtime"], "tfgpu");
        assert_eq!(
            settings(root)["runtimes"]["tfgpu"],
            json!({"runtimeArgs": ["--debug"], "path": "/etc/tfgpu/wrapped/usr/bin/crun"})
        );
    }
    write(root.join(DAEMON), settings(root).to_string());

    let mut expected = before;
    expected["runtimes"]["tfgpu"] = json!({"runtimeArgs": ["--debug"], "path": "/usr/bin/crun"});
    for _ in 0..2 {
        tfgpu(root, "uninstall").ok();
        assert_eq!(settings(root), expected);
    }
}

#[test]
fn a_former_defaults_arguments_go_when_the_admin_chooses_another_default() {
    let before = json!({"default-runtime": "mine", "runtimes": {"mine": {"path": "crun", "runtimeArgs": ["--debug"]}}});
    let system = system(&[(DAEMON, &before.to_string())]);
    let root = system.path();
    write_program(root.join("usr/bin/crun"), "#!/bin/sh");
    tfgpu(root, "install").ok();
    let mut changed = settings(root);
    changed["default-runtime"] = "runc".into();
    write(root.join(DAEMON), changed.to_string());
    tfgpu(root, "install").ok();
    assert_eq!(
        settings(root)["runtimes"]["tfgpu"],
        json!({"path": "/usr/bin/tfgpu-runtime"})
    );
}

#[test]
fn a_default_that_is_a_shim_stays_the_default_and_the_admin_is_told() {
    let root = system(&[(DAEMON, r#"{"default-runtime": "io.containerd.kata.v2"}"#)]);
    let advice = "give GPU containers --runtime tfgpu";
    assert_has(&tfgpu(root.path(), "install --wrapper").fails(), advice);
    assert_has(&tfgpu(root.path(), "install").exits(exit::DONE), advice);
    assert_eq!(
        settings(root.path())["default-runtime"],
        "io.containerd.kata.v2"
    );
}

#[test]
fn runtimes_that_the_daemon_gets_as_flags_stop_the_install() {
    let unit = "etc/systemd/system/docker.service.d/override.conf";
    let root = system(&[
        (DAEMON, "{}"),
        (unit, "ExecStart=dockerd --default-runtime=nvidia"),
    ]);
    let before = contents(root.path());
    assert_has(&tfgpu(root.path(), "install").exits(exit::HOST_FAULT), unit);
    assert_eq!(contents(root.path()), before);
}

/// Has the daemon read its file again, and waits until its runtime `tfgpu` is `program`.
fn reload(docker: &Docker, program: &str) {
    docker.0.signal(Signal::SIGHUP);
    until("it has reloaded", || {
        let runtimes = json(&docker.command("info -f").arg("{{json .Runtimes}}").ok());
        runtimes["tfgpu"]["path"] == program
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn every_container_of_the_meantime_starts_once_tfgpu_is_gone() {
    isolated(|| {
        let host = Host::installed(1);
        write_program(
            "/usr/bin/mine",
            "#!/bin/sh\necho $* >>/var/log/mine\nexec runc \"$@\"\n",
        );
        write(
            "/etc/docker/daemon.json",
            r#"{"default-runtime": "mine", "runtimes": {"mine": {"path": "/usr/bin/mine", "runtimeArgs": ["--debug"]}}}"#,
        );
        let docker = Docker::as_configured("");
        host.tfgpu("install docker").ok();
        reload(&docker, "/etc/tfgpu/wrapped/usr/bin/mine");
        let run = |name: &str, flags: &str| {
            docker
                .command(&format!(
                    "run --network none --name {name} {flags} {IMAGE} env"
                ))
                .ok()
        };
        assert_has(&run("gpu", QUARTER), "TFGPU_MEMORY_MIB=20270");
        assert!(!run("plain", "").contains("TFGPU"));
        assert_eq!(read("/var/log/mine").matches(" create ").count(), 2);

        let id = docker
            .command(&format!("run -d --network none {IMAGE}"))
            .ok();
        assert_has(&host.tfgpu("uninstall").run().fails(), &id[..12]);
        docker.command("rm -f").arg(id.trim()).ok();
        host.tfgpu("uninstall").ok();
        command("rm -r /usr/bin/tfgpu /usr/bin/tfgpu-runtime /etc/tfgpu").ok();
        reload(&docker, "/usr/bin/mine");
        for name in ["gpu", "plain"] {
            assert_has(
                &docker.command("start --attach").arg(name).ok(),
                "HOSTNAME=",
            );
        }
        run("later", "");
        assert_eq!(read("/var/log/mine").matches(" create ").count(), 6);
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn under_userns_remap_its_containers_are_still_known_to_be_dockers() {
    isolated(|| {
        let host = Host::installed(1);
        add_user("remap");
        let docker = Docker::new("--userns-remap remap");
        let start = |name: &str, flags: &str| {
            let flags = format!("--network none --restart always --name {name} {flags}");
            docker.command(&format!("run -d {flags} {IMAGE}")).ok()
        };
        start("train", QUARTER);
        assert_has(&host.tfgpu("uninstall docker").run().fails(), "(train)");
        docker::with_docker_tools("tfgpu stop --grace 1s --name train").ok();
        let state = docker.command("inspect -f {{.State.Status}} train").ok();
        assert_eq!(state, "exited\n");

        let id = start("plain", "");
        assert_has(&host.tfgpu("uninstall docker").run().fails(), &id[..12]);
    });
}
