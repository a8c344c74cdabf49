//! The recipes, as they are written. `servers::reboots` runs the one for Quadlet.

use crate::support::docker::{Docker, with_docker_tools};
use crate::support::engines::*;
use crate::support::manual::blocks_under;
use crate::support::*;
use std::process::Command;

const PYTORCH: &str = "docker.io/pytorch/pytorch";
const VLLM: &str = "docker.io/vllm/vllm-openai";
const OLLAMA: &str = "docker.io/ollama/ollama";
const USER: &str = "alice";
const MIB_IN_24_GIB: u64 = 24 * 1024;

/// Stands in for a recipe's program.
const PRINT_SHARE: &str = "#!/bin/sh\necho \"$* with $TFGPU_MEMORY_MIB MiB\"\n";

fn recipe(heading: &str, position: usize) -> String {
    blocks_under("recipes.md", heading).remove(position)
}

/// A host with the lab's rule that containers name their owner, and the stand-in images.
fn host_with_docker() -> (Host, Docker) {
    let host = Host::installed(1);
    host.configure("require_user = true");
    add_user(USER);
    for program in ["bin/python", "bin/vllm"] {
        write_program(rootfs("rootfs").join(program), PRINT_SHARE);
    }
    let docker = Docker::new("");
    for name in [PYTORCH, VLLM, OLLAMA] {
        docker.command("tag").args([IMAGE, name]).ok();
    }
    (host, docker)
}

fn shell(script: &str) -> String {
    with_docker_tools("sh -ec")
        .arg(script)
        .env("USER", USER)
        .ok()
}

fn compose_up(file: &str) -> String {
    Command::new(tool("compose/bin/docker-compose"))
        .env("DOCKER_HOST", "unix:///run/docker.sock")
        .env("USER", USER)
        .words("-p lab -f - up")
        .feed(file)
        .ok()
}

#[test]
#[ignore = "needs root, Docker and Compose"]
fn compose() {
    isolated(|| {
        let _server = host_with_docker();
        let said = compose_up(&recipe("Compose", 0));
        assert_has(&said, &format!("train.py with {QUARTER_MIB} MiB"));
    });
}

#[test]
#[ignore = "needs root, Docker and Compose"]
fn vllm_gets_the_fraction_through_compose() {
    isolated(|| {
        let _server = host_with_docker();
        let said = compose_up(&recipe("vLLM", 0));
        // That is nine tenths of the share less the context reserve, over the GPU's capacity.
        assert_has(&said, "--gpu-memory-utilization 0.261");
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn ollama() {
    isolated(|| {
        let (host, _docker) = host_with_docker();
        shell(&recipe("Ollama", 0));
        assert_has(&shell("docker inspect ollama"), "OLLAMA_VULKAN=0");
        let lease = &host.leases()[0];
        assert_eq!(lease["user"], USER);
        assert_eq!(lease["gpus"][0]["share_bytes"], MIB_IN_24_GIB * MIB);
    });
}

#[test]
#[ignore = "needs root, Docker and DockerSpawner"]
fn jupyterhub() {
    isolated(|| {
        let (host, _docker) = host_with_docker();
        Command::new(tool("jupyterhub/bin/python"))
            .arg(repo("tests/python/spawn.py"))
            .args([USER, IMAGE])
            .feed(&recipe("JupyterHub", 0))
            .ok();
        let lease = &host.leases()[0];
        assert_eq!([&lease["user"], &lease["name"]], [USER, "jupyter-alice"]);
        assert_eq!(lease["gpus"][0]["share_bytes"], 8192 * MIB);
    });
}

#[test]
#[ignore = "needs root, Docker and containerd"]
fn ctr() {
    isolated(|| {
        let _server = host_with_docker();
        let said = shell(&format!(
            "export CONTAINERD_ADDRESS=/run/docker/containerd/containerd.sock CONTAINERD_SNAPSHOTTER=native\n\
             docker save {PYTORCH} | ctr images import --local -\n{}",
            recipe("nerdctl and ctr", 1).trim_start_matches("sudo ")
        ));
        assert_has(&said, &format!("train.py with {QUARTER_MIB} MiB"));
    });
}

#[test]
fn rootless_docker_has_the_settings_that_its_engine_test_uses() {
    assert_eq!(
        json(&recipe("Rootless Docker", 0)),
        json(&read(repo("packaging/docker/daemon.json")))
    );
}

#[test]
#[ignore = "needs root and Podman"]
fn kube_play() {
    isolated(|| {
        let host = Host::installed(1);
        for version in [4, 5] {
            let podman = Podman::new(version, "runc");
            Podman::set_infra_image();
            // Podman would pull an image whose tag is "latest".
            let tagged = format!("{OLLAMA}:1");
            podman.command("tag").args([IMAGE, &tagged]).ok();
            let deployment = recipe("podman kube play", 0).replace(OLLAMA, &tagged);
            podman
                .command("kube play --network none -")
                .feed(&deployment)
                .ok();
            let promised = &host.status()["gpus"][0]["promised_bytes"];
            assert_eq!(*promised, MIB_IN_24_GIB * MIB, "Podman {version}");
            podman.command("pod rm -af -t 0").ok();
            podman.command("system reset -f").ok();
        }
    });
}

/// A shell on the simulated host, in its directory, that looks for programs in `programs` first.
fn shell_on(host: &Host, programs: &std::path::Path) -> Command {
    let built = std::path::Path::new(TFGPU).parent().unwrap();
    let mut shell = host.program("bash", "-ec");
    shell.current_dir(host.path("")).env(
        "PATH",
        format!("{}:{}:/usr/bin:/bin", programs.display(), built.display()),
    );
    shell
}

#[test]
#[ignore = "needs root and PyTorch"]
fn torchrun_gives_each_rank_both_gpus() {
    isolated(|| {
        let host = Host::new(2);
        write(
            host.path("ddp.py"),
            "import os\nopen('rank' + os.environ['RANK'], 'w').write(os.environ['CUDA_VISIBLE_DEVICES'])",
        );
        let mut shell = shell_on(&host, &tool("pytorch/bin"));
        shell.arg(recipe("torchrun", 0)).ok();
        for rank in ["rank0", "rank1"] {
            assert_eq!(read(host.path(rank)), "0,1");
        }
    });
}

#[test]
fn a_slurm_jobs_runs_all_go_to_the_gpu_that_slurm_gave_it() {
    const RUNS: usize = 8;
    let host = Host::new(2);
    write_program(host.path("bin/python"), "#!/bin/sh\necho $TFGPU_GPUS\n");
    let mut shell = shell_on(&host, &host.path("bin"));
    let said = shell
        .env("CUDA_VISIBLE_DEVICES", "1")
        .arg(recipe("Beside Slurm", 1))
        .ok();
    assert_eq!(Vec::from_iter(said.lines()), [host.uuid(1); RUNS]);
}
