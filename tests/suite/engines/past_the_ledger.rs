//! The ways in which a container could hide the ledger, or get GPUs that it has no lease on.

use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

const WHOLE: &str = "--annotation tfgpu.count=1";
const SHARED_VOLUMES: [&str; 5] = [
    "/run:/run:rshared",
    "/run:/var/run:rshared",
    "/run/tfgpu:/run/tfgpu:shared",
    "/etc:/etc:rshared",
    "/dev/shm:/usr/lib64:rshared",
];

/// Its ledger is `/run/tfgpu`, as on a real host.
fn host_with_usual_ledger() -> Host {
    let host = Host::installed(1);
    host.use_default("state_dir");
    command("install -d -m 1777 /run/tfgpu").ok();
    let root = rootfs("rootfs");
    fs::create_dir_all(root.join("var")).unwrap();
    fs::create_dir_all(root.join("run")).unwrap();
    std::os::unix::fs::symlink("/run", root.join("var/run")).unwrap();
    host
}

/// The mounts on the host whose source is a lease's directory or the driver.
fn leaked_mounts() -> Vec<String> {
    let table = read("/proc/self/mountinfo");
    let is_ours = |line: &&str| line.contains("/tfgpu/") || line.contains("/driver");
    table.lines().filter(is_ours).map(String::from).collect()
}

fn assert_no_mount_reaches_the_host(host: &Host, engine: impl Fn(&str) -> Command, runtime: &str) {
    for volume in SHARED_VOLUMES {
        let flags = format!("--name gpu --network none {runtime} {WHOLE} -v {volume}");
        engine(&format!("run -d --stop-timeout 0 {flags} {IMAGE} sh -c"))
            .arg("load libcuda.so; cat $TFGPU_CONFIG_PROTO >/dev/null && echo read; exec sleep inf")
            .ok();
        until("it has spoken", || engine("logs gpu").ok().contains("read"));
        assert_eq!(
            engine("logs gpu").ok(),
            "libcuda.so host\nread\n",
            "{volume}"
        );
        assert_eq!(leaked_mounts(), [""; 0], "{volume}");
        assert_eq!(host.lease_names(), ["gpu"], "{volume}");
        host.ask("count=1").exits(exit::NO_ROOM);
        engine("rm -f gpu").ok();
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn under_docker_no_mount_spreads_through_a_shared_volume() {
    isolated(|| {
        let host = host_with_usual_ledger();
        let docker = Docker::new("");
        assert_no_mount_reaches_the_host(&host, |words| docker.command(words), "--runtime tfgpu");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn under_podman_no_mount_spreads_through_a_shared_volume() {
    isolated(|| {
        let host = host_with_usual_ledger();
        let podman = Podman::new(5, "crun");
        assert_no_mount_reaches_the_host(&host, |words| podman.command(words), "");
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn no_mount_spreads_from_a_capped_container_under_any_runtime() {
    isolated(|| {
        let host = Host::installed(1).playing_cuda();
        host.configure("enforce = 'library'");
        let mut podman = Podman::new(4, "runc");
        let old = ["/usr/sbin/runc", "/usr/bin/crun"].map(PathBuf::from);
        let new = ["podman5/bin/runc", "podman5/bin/crun"].map(tool);
        for runtime in [old, new].concat() {
            podman.runtime = runtime.clone();
            for namespace in ["", "--uidmap 0:200000:65536"] {
                let flags = format!("--annotation tfgpu.memory=8GiB {namespace}");
                podman.shell(&flags, "true").ok();
                assert_eq!(leaked_mounts(), [""; 0], "{runtime:?} {namespace}");
            }
        }
    });
}

fn ledger_findings(host: &Host) -> String {
    let report = json(&host.doctor().arg("--json").run().stdout);
    let checks = items(&report["checks"]).iter();
    let failed = checks.filter(|check| check["name"] == "ledger" && check["status"] == "fail");
    failed
        .map(|check| format!("{}\n", check["detail"]))
        .collect()
}

#[test]
#[ignore = "needs root and Podman"]
fn doctor_finds_a_ledger_that_is_covered_or_deleted_while_a_container_runs() {
    isolated(|| {
        let host = host_with_usual_ledger();
        let podman = Podman::new(4, "runc");
        podman.detached("train", WHOLE).ok();
        let lease = host.leases()[0].clone();
        let id = lease["id"].as_str().unwrap();
        let stray = format!("process {} runs on lease {id:.8}", lease["pid"]);
        assert_eq!(ledger_findings(&host), "");

        // This is what a container's mount leaves if it spreads to the host.
        command(&format!(
            "mount --bind -o ro /run/tfgpu/{id}.files /run/tfgpu"
        ))
        .ok();
        assert_has(
            &ledger_findings(&host),
            "is covered by one lease's directory",
        );
        assert_has(
            &host.ask("count=1").exits(exit::HOST_FAULT),
            "umount -R /run/tfgpu",
        );
        command("umount -R /run/tfgpu").ok();
        assert_eq!(ledger_findings(&host), "");

        command("mount -t tmpfs none /run/tfgpu").ok();
        assert_has(&ledger_findings(&host), &stray);
        command("umount /run/tfgpu").ok();

        fs::remove_dir_all("/run/tfgpu").unwrap();
        assert_has(&ledger_findings(&host), &stray);
    });
}

/// NVIDIA's runtime is in neither Debian nor conda-forge. This one only keeps what it is given.
const RECORDING_RUNTIME: &str = r#"#!/bin/sh
for word; do
  [ "$last" != --bundle ] || cp "$word/config.json" /run/given.json
  last=$word
done
exec runc "$@"
"#;

#[test]
#[ignore = "needs root and Docker"]
fn a_runtime_behind_ours_is_asked_for_no_gpu() {
    isolated(|| {
        let host = Host::installed(2);
        write_program("/usr/bin/nvidia-container-runtime", RECORDING_RUNTIME);
        host.configure("runtime = '/usr/bin/nvidia-container-runtime'");
        let docker = Docker::new("");
        let flags = format!(
            "--runtime tfgpu {WHOLE} --annotation cdi.k8s.io/x=nvidia.com/gpu=all,lab.org/fpga=0 \
             -e NVIDIA_VISIBLE_DEVICES=all -v /dev/null:/var/run/nvidia-container-devices/all"
        );
        assert_reaches_only(&host, &docker.shell(&flags, &device_probe(&host)).ok(), 0);
        let given = json(&read("/run/given.json"));
        assert_eq!(given["annotations"]["cdi.k8s.io/x"], "lab.org/fpga=0");
        assert_eq!(env_of(&given, "NVIDIA_VISIBLE_DEVICES"), Some("void"));
        assert!(!given.to_string().contains("nvidia-container-devices"));
    });
}
