//! A real Docker daemon with `tfgpu-runtime`.

use crate::support::docker::Docker;
use crate::support::engines::*;
use crate::support::*;

const QUARTER: &str = "--annotation tfgpu.fraction=0.25";

/// Checks that the container `train` has GPU 0 and no other, and returns its lease.
#[track_caller]
fn lease_of_train(host: &Host, docker: &Docker) -> serde_json::Value {
    let script = format!("env; load libcuda.so; {}", device_probe(host));
    let said = docker.command("exec train sh -c").arg(script).ok();
    let leases = host.leases();
    assert_eq!(leases.len(), 1);
    let lease = &leases[0];
    assert_eq!(lease["name"], "train");
    assert_eq!(lease["confined"], true);
    assert_has(
        &said,
        &format!("TFGPU_LEASE={}\n", lease["id"].as_str().unwrap()),
    );
    assert_has(&said, &format!("TFGPU_GPUS={}\n", host.uuid(0)));
    assert_has(&said, "LD_LIBRARY_PATH=/run/tfgpu/lib:/own\n");
    assert_has(&said, "libcuda.so host");
    assert_reaches_only(host, &said, 0);
    lease.clone()
}

fn a_containers_whole_life(runtime: &str) {
    let host = Host::installed(2);
    let docker = Docker::new("");
    host.configure(&format!("runtime = '{runtime}'"));
    let flags =
        "--name train --network none --restart always --stop-timeout 0 -e LD_LIBRARY_PATH=/own";
    docker
        .command(&format!(
            "run -d {flags} {QUARTER} --health-interval 100ms --health-cmd"
        ))
        .args(["test -n \"$TFGPU_GPUS\"", IMAGE])
        .ok();
    let first = lease_of_train(&host, &docker);
    assert_eq!(docker.command("logs train").run().exits(exit::DONE), "");
    until("it is healthy", || {
        docker
            .command("inspect -f {{.State.Health.Status}} train")
            .ok()
            == "healthy\n"
    });

    docker.command("update --cpu-shares 512 train").ok();
    assert_eq!(lease_of_train(&host, &docker)["id"], first["id"]);
    docker.command("restart train").ok();
    let second = lease_of_train(&host, &docker);
    assert_ne!(second["id"], first["id"]);

    command(&format!("kill -9 {}", second["pid"])).ok();
    until("the policy restarts it", || {
        host.leases()
            .first()
            .is_some_and(|lease| lease["id"] != second["id"])
            && docker.command("exec train true").run().status.success()
    });
    lease_of_train(&host, &docker);
    docker.command("kill train").ok();
    until("its lease is gone", || host.ledger_files_but_resting() == 0);
    docker.command("start train").ok();
    lease_of_train(&host, &docker);

    let refusal = docker
        .shell("--runtime tfgpu --annotation tfgpu.count=2", "true")
        .run()
        .fails();
    assert_has(&refusal, "tfgpu: no room for 2 whole GPUs");
    assert_has(&refusal, "root/train");
    assert_eq!(refusal.matches("tfgpu: ").count(), 1, "{refusal}");
    docker
        .command(&format!(
            "run --rm --network none {QUARTER} {IMAGE} /missing"
        ))
        .run()
        .fails();
    assert_eq!(host.leases().len(), 1);

    docker.command("rm -f train").ok();
    host.grant("count=2");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_containers_whole_life_with_runc() {
    isolated(|| a_containers_whole_life("runc"));
}

#[test]
#[ignore = "needs root, Docker and Podman 5's crun"]
fn a_containers_whole_life_with_crun() {
    isolated(|| a_containers_whole_life(tool("podman5/bin/crun").to_str().unwrap()));
}

fn half_gpu_service(name: &str) -> String {
    format!(
        "  {name}:
    image: {IMAGE}
    network_mode: none
    runtime: tfgpu
    annotations:
      tfgpu.fraction: 0.5
"
    )
}

/// Runs Compose on a project `lab` with the services `a` and `b`.
fn compose(words: &str) {
    let services = ["a", "b"].map(half_gpu_service).concat();
    std::process::Command::new(tool("compose/bin/docker-compose"))
        .env("DOCKER_HOST", "unix:///run/docker.sock")
        .words("-p lab -f -")
        .words(words)
        .feed(&format!("services:\n{services}"))
        .ok();
}

#[test]
#[ignore = "needs root, Docker and Compose"]
fn two_compose_services_share_a_card() {
    isolated(|| {
        let host = Host::installed(1);
        let docker = Docker::new("");
        compose("up -d");
        assert_eq!(
            host.status()["gpus"][0]["promised_bytes"],
            driver::CAPACITY * MIB
        );
        assert_has(
            &docker.command("exec lab-b-1 env").ok(),
            "TFGPU_MEMORY_MIB=40540",
        );
        compose("down -t 0");
        assert_eq!(host.ledger_files_but_resting(), 0);
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn nvidias_hook_and_a_named_device_leave_only_the_granted_gpu() {
    isolated(|| {
        write_program(
            "/usr/bin/nvidia-container-runtime-hook",
            "#!/bin/sh\ntouch /run/nvidia-hook-ran\n",
        );
        let host = Host::installed(2);
        let docker = Docker::new("");
        let other = format!(
            "--device {}:{}",
            host.path(&format!("driver{}", host.node(1))).display(),
            host.node(1)
        );
        let said = docker
            .shell(
                &format!("{QUARTER} --gpus all {other}"),
                &format!("env; {}", device_probe(&host)),
            )
            .ok();
        assert_reaches_only(&host, &said, 0);
        assert_has(&said, "NVIDIA_VISIBLE_DEVICES=void");
        assert!(!std::path::Path::new("/run/nvidia-hook-ran").exists());
        docker.shell("--gpus all", "true").ok();
        assert!(std::path::Path::new("/run/nvidia-hook-ran").exists());
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_privileged_container_gets_uuids_and_is_marked_unconfined() {
    isolated(|| {
        let host = Host::installed(2);
        let docker = Docker::new("");

        docker
            .command(&format!(
                "run -d --name open --network none --privileged {QUARTER} {IMAGE}"
            ))
            .ok();
        assert_has(
            &docker.command("exec open env").ok(),
            &format!("CUDA_VISIBLE_DEVICES={}\n", host.uuid(0)),
        );
        assert_eq!(host.leases()[0]["confined"], false);
        assert_has(&host.tfgpu("status").ok(), "unconfined");
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn as_the_default_runtime_a_broken_host_stops_only_gpu_starts() {
    isolated(|| {
        let host = Host::installed(1);
        let docker = Docker::new("");
        host.configure(&format!("runtime = {:?}", tool("podman5/bin/crun")));
        docker
            .command(&format!(
                "run -d --name gpu --network none {QUARTER} {IMAGE}"
            ))
            .ok();
        write(host.config_path(), "runtime = \"");
        std::fs::remove_dir_all(host.path("driver")).unwrap();
        command("mount -t tmpfs -o ro none")
            .arg(host.path("state"))
            .ok();

        assert_eq!(
            docker.shell("", "echo plain").run().exits(exit::DONE),
            "plain\n"
        );
        assert_has(
            &docker.shell(QUARTER, "true").run().fails(),
            "tfgpu: /etc/tfgpu/config.toml line 1",
        );
        docker.command("stop -t 0 gpu").ok();
        docker.command("rm gpu").ok();
    });
}
