//! Containers to which the engine has added GPUs and the driver from NVIDIA's CDI file. From release
//! 29.2, Docker reads `--gpus all` as the device that these tests name.

use crate::support::docker::Docker;
use crate::support::driver::{LIBRARIES, TRIPLET, VERSION};
use crate::support::engines::*;
use crate::support::*;
use serde_json::{Value, json};
use std::process::Command;

const ALL_GPUS: &str = "--device nvidia.com/gpu=all";
/// Each hook that runs leaves a line here.
const HOOK_LOG: &str = "/var/log/cdi-hooks";

/// Writes the file as `nvidia-ctk cdi generate` does in toolkit 1.20 (`pkg/nvcdi` and `internal/discover`).
fn write_cdi_file(host: &Host) {
    let in_driver = |path: &str| host.path(&format!("driver{path}"));
    let node = |path: &str| json!({"path": path, "hostPath": in_driver(path)});
    let mount = |path: String| {
        let options = ["ro", "nosuid", "nodev", "rbind", "rprivate"];
        json!({"hostPath": in_driver(&path), "containerPath": path, "options": options})
    };
    let hook = |words: String| {
        json!({
            "hookName": "createContainer",
            "path": "/usr/bin/nvidia-cdi-hook",
            "args": Vec::from_iter(["nvidia-cdi-hook"].into_iter().chain(words.split(' '))),
            "env": ["NVIDIA_CTK_DEBUG=false"],
        })
    };
    let folder = format!("/usr/lib/{TRIPLET}");
    let libraries = LIBRARIES.iter().map(|(name, _)| *name);
    let mut mounts: Vec<Value> = libraries
        .chain(["libnvidia-ml"])
        .map(|name| mount(format!("{folder}/{name}.so.{VERSION}")))
        .collect();
    mounts.push(mount("/usr/bin/nvidia-smi".into()));
    let file = json!({
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [{"name": "all", "containerEdits": {"deviceNodes": [node(&host.node(0)), node(&host.node(1))]}}],
        "containerEdits": {
            "env": [format!("NVIDIA_CTK_LIBCUDA_DIR={folder}"), "NVIDIA_VISIBLE_DEVICES=void"],
            "deviceNodes": (["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"].map(node)),
            "hooks": [
                hook(format!("create-symlinks --link libcuda.so.1::{folder}/libcuda.so")),
                hook(format!("enable-cuda-compat --host-driver-version={VERSION}")),
                hook(format!("update-ldcache --folder {folder}")),
                hook("disable-device-node-modification".into()),
                hook("update-application-profile".into()),
            ],
            "mounts": mounts,
        },
    });
    write("/etc/cdi/nvidia.json", file.to_string());
    write_program(
        "/usr/bin/nvidia-cdi-hook",
        &format!("#!/bin/sh\necho $1 >>{HOOK_LOG}\n"),
    );
}

fn host_with_cdi() -> Host {
    let host = Host::installed(2).playing_cuda();
    host.configure("enforce = 'library'");
    write_cdi_file(&host);
    write(HOOK_LOG, "");
    host
}

/// `shell` runs a script in a container with the given flags.
fn assert_capped_with_our_driver(host: &Host, shell: impl Fn(&str, &str) -> Command) {
    let flags = format!("{ALL_GPUS} --cap-add mknod --annotation tfgpu.memory=8GiB");
    let script = format!(
        "client gpu=0 size; env -i /bin/client gpu=0 take=9000; ls /usr/lib/{TRIPLET}; {}",
        device_probe(host)
    );
    let said = shell(&flags, &script).ok();
    assert_has(&said, "7424 free of 8192\n");
    assert_has(&said, "9000: refused\n");
    assert!(!said.contains(&format!("libcuda.so.{VERSION}")), "{said}");
    assert_reaches_only(host, &said, 0);
    assert_eq!(read(HOOK_LOG), "");

    // A container that asks tfgpu for nothing keeps all that CDI gave it.
    let said = shell(ALL_GPUS, &format!("ls /usr/lib/{TRIPLET}")).ok();
    assert_has(&said, &format!("libcuda.so.{VERSION}"));
    assert_has(&read(HOOK_LOG), "create-symlinks");
}

#[test]
#[ignore = "needs root and Docker"]
fn under_docker_a_share_stays_capped_beside_cdi() {
    isolated(|| {
        let host = host_with_cdi();
        write("/etc/docker/daemon.json", r#"{"features": {"cdi": true}}"#);
        command("tfgpu install docker").ok();
        let docker = Docker::as_configured("");
        assert_capped_with_our_driver(&host, |flags, script| docker.shell(flags, script));
    });
}

#[test]
#[ignore = "needs root and Podman"]
fn under_podmans_hook_a_share_stays_capped_beside_cdi() {
    isolated(|| {
        let host = host_with_cdi();
        let podman = Podman::new(5, "crun");
        assert_capped_with_our_driver(&host, |flags, script| podman.shell(flags, script));
    });
}
