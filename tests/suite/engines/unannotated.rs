//! The config key `unannotated`, under real Docker and Podman.

use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::host::MAJOR;
use crate::support::*;
use serde_json::json;

/// What every CUDA image has in its env.
const CUDA_IMAGE: &str = "-e NVIDIA_VISIBLE_DEVICES=all";
const NO_GPU_WANTED: [&str; 4] = [
    "",
    CUDA_IMAGE,
    "--privileged",
    "-e NVIDIA_VISIBLE_DEVICES=void",
];

/// Gives the host what engines look for of NVIDIA's toolkit: its hook, and its CDI file.
fn add_toolkit(host: &Host) {
    write_program("/usr/bin/nvidia-container-runtime-hook", "#!/bin/sh\n");
    let cards = host.scenario.cards.iter().enumerate();
    let devices = cards.map(|(index, card)| {
        let path = host.node(index);
        let on_host = host.path(&format!("driver{path}"));
        let node = json!({"path": path, "hostPath": on_host, "type": "c", "major": MAJOR, "minor": card.minor});
        json!({"name": index.to_string(), "containerEdits": {"deviceNodes": [node]}})
    });
    let spec = json!({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": Vec::from_iter(devices)});
    write("/etc/cdi/nvidia.json", spec.to_string());
}

fn docker_host(setting: &str) -> (Host, Docker) {
    let host = Host::installed(3);
    host.configure(setting);
    add_toolkit(&host);
    let settings = json!({
        "runtimes": {"tfgpu": {"path": "/usr/bin/tfgpu-runtime"}},
        "default-runtime": "tfgpu",
        "features": {"cdi": true},
    });
    write("/etc/docker/daemon.json", settings.to_string());
    (host, Docker::as_configured(""))
}

#[test]
#[ignore = "needs root and Docker"]
fn refuse_stops_each_route_and_says_what_to_add() {
    isolated(|| {
        let (host, docker) = docker_host("unannotated = 'refuse'");
        for (flags, route) in [
            ("--gpus all", "through --gpus"),
            ("--gpus device=1", "through --gpus"),
            ("--device nvidia.com/gpu=1", "or CDI"),
            (
                "-e NVIDIA_VISIBLE_DEVICES=1",
                "through NVIDIA_VISIBLE_DEVICES",
            ),
        ] {
            let said = docker.shell(flags, "true").run().fails();
            assert_has(&said, route);
            assert_has(&said, "add --annotation tfgpu.fraction=0.25");
            let asking = format!("{flags} --annotation tfgpu.fraction=0.25");
            docker.shell(&asking, "test $TFGPU_LEASE").ok();
        }

        write_program(
            "/usr/bin/nvidia-container-runtime",
            "#!/bin/sh\nexec runc \"$@\"",
        );
        host.configure("unannotated = 'refuse'\nruntime = 'nvidia-container-runtime'");
        assert_has(
            &docker.shell(CUDA_IMAGE, "true").run().fails(),
            "set NVIDIA_VISIBLE_DEVICES=void",
        );
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn whole_leases_the_gpus_that_the_container_would_have_got() {
    isolated(|| {
        let (host, docker) = docker_host("unannotated = 'whole'");
        let granted =
            |flags: &str| host.indices(docker.shell(flags, "echo $TFGPU_GPUS").ok().trim());
        assert_eq!(granted("--gpus all"), [0, 1, 2]);
        assert_eq!(granted("--gpus device=2"), [2]);
        assert_eq!(granted("--device nvidia.com/gpu=1"), [1]);

        let first = format!("run -d --name first --network none --gpus 1 {IMAGE}");
        docker.command(&first).ok();
        assert_eq!(host.leases()[0]["limit"], "whole");
        let in_exec = docker.command("exec first env").ok();
        assert_has(&in_exec, &format!("TFGPU_GPUS={}", host.uuid(0)));
        let second = docker.shell("--gpus 1", &device_probe(&host)).ok();
        assert_reaches_only(&host, &second, 1);
        let said = docker.shell("--gpus all", "true").run().fails();
        assert_has(&said, "no room");
        assert_has(&said, "tfgpu.count=1");

        docker.command("rm -f first").ok();
        assert_eq!(host.ledger_files_but_resting(), 0);
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn containers_that_want_no_gpu_start_whatever_the_config_says() {
    isolated(|| {
        let (host, docker) = docker_host("");
        docker.shell("--gpus all", "test -z $TFGPU_LEASE").ok();
        for setting in [
            "'refuse'",
            "'whole'",
            "'refuze'",
            "whole",
            "'whole'\n[broken",
        ] {
            host.configure(&format!("unannotated = {setting}"));
            for flags in NO_GPU_WANTED {
                docker.shell(flags, "test -z $TFGPU_LEASE").ok();
            }
        }
        assert!(!host.path("state").exists());

        for (slip, remedy) in [
            ("unannotated = 'refuze'", "write allow or refuse or whole"),
            ("unanotated = 'refuse'", "did you mean unannotated?"),
        ] {
            host.configure(slip);
            assert_has(&docker.shell("--gpus all", "true").run().fails(), remedy);
        }
    });
}
