//! For a machine with a real GPU: `cargo test -- --ignored hardware::`, or `tests/hardware/build`.
//!
//! They use nothing of the source tree, and no compiler, so that they can be carried to such a machine.

use crate::support::*;
use serde_json::{Value, json};
use std::process::Command;

/// A throwaway ledger on the machine's own driver, or on the one under `TFGPU_TEST_DRIVER_ROOT`.
struct RealHost(tempfile::TempDir);

impl RealHost {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let driver_root = std::env::var("TFGPU_TEST_DRIVER_ROOT").unwrap_or("/".into());
        let [state, data] = ["state", "data"].map(|name| folder.path().join(name));
        let config = format!(
            "state_dir = {state:?}\ndata_dir = {data:?}\ndriver_root = {driver_root:?}\nsyslog = false"
        );
        write(folder.path().join("config.toml"), config);
        Self(folder)
    }

    fn tfgpu(&self, words: &str) -> Command {
        let mut command =
            Command::new(std::env::var_os("TFGPU_TEST_PROGRAM").unwrap_or(TFGPU.into()));
        command
            .env("TFGPU_CONFIG", self.0.path().join("config.toml"))
            .words(words);
        command
    }

    /// The status of each step. The findings are printed for the docs.
    fn selftest(&self, python: &str) -> Vec<String> {
        let findings = json(
            &self
                .tfgpu(&format!("selftest --json -- {python}"))
                .run()
                .stdout,
        );
        println!("{findings:#}");
        column(&findings["steps"], "status")
            .into_iter()
            .map(str::to_owned)
            .collect()
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and root or user namespaces"]
fn the_inventory_confinement_attribution_and_any_hard_limit_hold() {
    // The frameworks have a test of their own.
    let steps = RealHost::new().selftest("false");
    assert_eq!(steps[..3], ["passed"; 3]);
    assert_ne!(steps[3], "failed");
}

#[test]
#[ignore = "needs an NVIDIA GPU, and a python3 with a CUDA build of TensorFlow, PyTorch, JAX or CuPy"]
fn frameworks_fit_just_under_the_share_and_fail_just_over_it() {
    let steps = RealHost::new().selftest("python3");
    assert!(
        steps[4..].contains(&"passed".into()) && !steps[4..].contains(&"failed".into()),
        "{steps:?}"
    );
}

/// Without this, the self-test's pass could mean that CUDA had helped itself to what it lacked.
#[test]
#[ignore = "needs an NVIDIA GPU, and root or user namespaces"]
fn cuda_fails_in_the_container_without_any_one_node_or_library_that_it_needs() {
    let host = RealHost::new();
    let unedited = json!({
        "annotations": {"tfgpu.memory": "1GiB"},
        "process": {"env": ["LD_LIBRARY_PATH=/image"]},
        "linux": {"namespaces": [{"type": "user"}]},
    });
    let spec = json(
        &host
            .tfgpu("hook precreate")
            .feed(&unedited.to_string())
            .ok(),
    );
    let run = |spec: &Value| {
        let path = host.0.path().join("config.json");
        write(&path, spec.to_string());
        host.tfgpu("selftest-probe confined").arg(path).ok()
    };
    assert_has(&run(&spec), env_of(&spec, "TFGPU_GPUS").unwrap());

    let gpu = column(&spec["mounts"], "destination")
        .into_iter()
        .find(|at| at.starts_with("/dev/nvidia"))
        .unwrap();
    for needed in [
        gpu,
        "/dev/nvidiactl",
        "/dev/nvidia-uvm",
        "libcuda.so.1",
        "libnvidia-ptxjitcompiler.so.1",
    ] {
        let mut lacking = spec.clone();
        let mounts = lacking["mounts"].as_array_mut().unwrap();
        mounts.retain(|mount| !mount["destination"].as_str().unwrap().ends_with(needed));
        let answer = run(&lacking);
        assert!(answer.contains(r#"{"Err":"#), "without {needed}: {answer}");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and root or user namespaces"]
fn hiding_a_cordoned_gpu_from_nvml_leaves_the_others_as_they_were() {
    let host = RealHost::new();
    let status = json(&host.tfgpu("status --json").ok());
    let ready: Vec<&Value> = items(&status["gpus"])
        .iter()
        .filter(|gpu| gpu["state"] == "ready")
        .collect();
    let run = |gpu: &Value| {
        host.tfgpu(&format!(
            "run --memory 1GiB --devices {} printenv TFGPU_GPUS",
            gpu["index"]
        ))
        .run()
    };
    host.tfgpu(&format!("cordon {}", ready[0]["index"])).ok();
    assert_has(&run(ready[0]).exits(exit::NO_ROOM), "cordoned");
    for gpu in &ready[1..] {
        assert_eq!(run(gpu).ok().trim(), gpu["uuid"]);
    }
}
