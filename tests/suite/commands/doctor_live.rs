//! `tfgpu doctor` on a live host, where it runs the engines' programs and asks their daemons.

use super::doctor::findings;
use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;
use nix::sys::signal::Signal;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

/// A host on which the doctor finds nothing.
fn host() -> Host {
    let host = Host::installed(1);
    host.configure("enforce = 'off'");
    Podman::new(4, "runc");
    Podman::set_default_runtime("runc");
    host.tfgpu("install podman").ok();
    host
}

fn found(host: &Host) -> String {
    findings(&mut host.tfgpu("doctor")).join("\n")
}

#[test]
#[ignore = "needs root and Podman"]
fn versions_and_runtimes_are_judged_on_the_live_host() {
    isolated(|| {
        let host = host();
        let doctor = || findings(&mut host.tfgpu("doctor")).join("\n");
        write_program(
            "/usr/bin/dockerd",
            "#!/bin/sh\necho Docker version 20.10.24+dfsg1, build 5d6db84",
        );
        host.tfgpu("install").ok();
        host.configure("enforce = 'off'\nruntime = 'youki'");
        assert_eq!(
            doctor(),
            "docker fail upgrade it to 24 or later\nruntime fail install it, or change runtime in the config file"
        );
        write(
            "/etc/docker/daemon.json",
            r#"{"default-runtime": "nvidia"}"#,
        );
        assert_has(
            &doctor(),
            "nvidia fail make runc or tfgpu the default runtime of docker",
        );
    });
}

#[test]
#[ignore = "needs root, Podman and Docker"]
fn a_docker_that_was_never_reloaded_is_found() {
    isolated(|| {
        let host = host();
        write("/etc/docker/daemon.json", "{}");
        let docker = Docker::as_configured("");
        host.tfgpu("install docker").ok();
        assert_has(&found(&host), "docker fail systemctl reload docker");
        docker.0.signal(Signal::SIGHUP);
        until("it has reloaded", || found(&host).is_empty());

        let as_ann = findings(&mut tfgpu_as("ann", "doctor")).join("\n");
        assert_has(&as_ann, "docker warn run this as root");
        command("rm /usr/bin/curl").ok();
        assert_eq!(found(&host), "docker warn install curl");
        drop(docker);
        assert_eq!(found(&host), "docker warn start it, and run this again");
    });
}

#[test]
#[ignore = "needs root, Podman and Docker"]
fn a_default_runtime_that_is_in_no_file_is_found() {
    isolated(|| {
        let host = host();
        host.tfgpu("install docker").ok();
        let settings = read("/etc/docker/daemon.json");
        write(
            "/etc/docker/daemon.json",
            settings
                .replace(r#""default-runtime": "tfgpu""#, r#""debug": false"#)
                .replace(
                    r#""tfgpu": {"#,
                    r#""gpu": {"path": "nvidia-container-runtime"}, "tfgpu": {"#,
                ),
        );
        let _docker = Docker::as_configured("--default-runtime gpu");
        assert_eq!(
            found(&host),
            "docker warn tfgpu install docker --wrapper\nnvidia fail make runc or tfgpu the default runtime of docker"
        );
    });
}

/// CRI-O is in neither Debian nor conda-forge. This answers one `GET /config` as its source does.
fn answer_as_cri_o(host: &Host, config: &str) -> String {
    drop(std::fs::remove_file("/run/crio/crio.sock"));
    std::fs::create_dir_all("/run/crio").unwrap();
    let listener = UnixListener::bind("/run/crio/crio.sock").unwrap();
    let answer = format!("HTTP/1.1 200 OK\r\nContent-Type: application/toml\r\n\r\n{config}");
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            if head
                .first()
                .is_some_and(|line| line.starts_with("GET /config "))
            {
                return stream.write_all(answer.as_bytes()).unwrap();
            }
        }
    });
    found(host)
}

#[test]
#[ignore = "needs root and Podman"]
fn a_cri_o_that_was_never_restarted_is_found() {
    isolated(|| {
        let host = host();
        host.tfgpu("install cri-o").ok();
        let before = "[crio.runtime]\ndefault_runtime = 'crun'\n";
        assert_has(
            &answer_as_cri_o(&host, before),
            "cri-o fail systemctl restart crio",
        );
        let after = before.to_owned() + &read("/etc/crio/crio.conf.d/50-tfgpu.conf");
        assert_eq!(answer_as_cri_o(&host, &after), "");
        assert_has(
            &answer_as_cri_o(&host, "<html>"),
            "cri-o fail look in its own log",
        );
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_users_own_podman_settings_are_judged() {
    isolated(|| {
        let _host = host();
        let file = add_user("ann")
            .dir
            .join(".config/containers/containers.conf");
        let as_ann = || findings(&mut tfgpu_as("ann", "doctor")).join("\n");
        assert_eq!(as_ann(), "");
        write(&file, "[engine]\nhooks_dir = ['/opt/mine']");
        assert_eq!(as_ann(), "", "the wrapper serves her containers");
        write(
            &file,
            "[engine]\nhooks_dir = ['/opt/mine']\nruntime = '/usr/sbin/runc'",
        );
        assert_eq!(
            as_ann(),
            "podman fail add /usr/share/tfgpu/hooks.d to its hooks_dir"
        );
        write(&file, "[engine]\nruntime = 'missing'");
        assert_has(&as_ann(), "podman fail look in its own log");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_user_who_may_not_open_the_nodes_is_told_which_group_to_join() {
    isolated(|| {
        let host = host();
        let node = host.path("driver/dev/nvidiactl");
        command("chgrp video").arg(&node).ok();
        command("chmod 660").arg(&node).ok();
        let as_ann = findings(&mut tfgpu_as("ann", "doctor")).join("\n");
        assert_has(
            &as_ann,
            "access fail as root, run usermod -aG 'video' 'ann'",
        );
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn a_k3s_node_needs_no_runc_of_the_hosts() {
    isolated(|| {
        let host = host();
        command("rm /usr/bin/podman /usr/sbin/runc /usr/bin/crun").ok();
        host.tfgpu("uninstall").ok();
        write(
            "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
            "version = 3",
        );
        host.tfgpu("install").ok();
        assert_eq!(found(&host), "k3s warn start it, and run this again");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn the_runtime_behind_a_link_is_checked() {
    isolated(|| {
        let host = host();
        write_program("/opt/engine/crun", "#!/bin/sh");
        write(
            "/etc/crio/crio.conf",
            "crio.runtime.runtimes.crun.runtime_path = '/opt/engine/crun'",
        );
        host.tfgpu("install cri-o").ok();
        assert_has(
            &host.tfgpu("doctor").ok(),
            "ok   runtime      /opt/engine/crun",
        );
        command("rm /opt/engine/crun").ok();
        assert_has(&found(&host), "runtime fail install it");
    });
}
