//! For a machine with a real GPU: `cargo test -- --ignored hardware::`, or `tests/hardware/build`.
//!
//! They use nothing of the source tree, and no Rust, so that they can be carried to such a machine.

mod cap;

use crate::support::*;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::process::Command;

/// A throwaway ledger on the machine's own driver, or on the one under `TFGPU_TEST_DRIVER_ROOT`.
struct RealHost(tempfile::TempDir);

impl RealHost {
    fn new() -> Self {
        Self::with_settings("")
    }

    fn with_settings(settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let driver_root = std::env::var("TFGPU_TEST_DRIVER_ROOT").unwrap_or("/".into());
        let state = folder.path().join("state");
        let data = folder.path().join("data");
        let config = format!(
            "state_dir = {state:?}\ndata_dir = {data:?}\ndriver_root = {driver_root:?}\nsyslog = false\n{settings}"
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

    /// Runs CUDA in a container that has only what the spec gives it, and returns its answer.
    fn probe(&self, spec: &Value) -> String {
        let path = self.0.path().join("config.json");
        write(&path, spec.to_string());
        self.tfgpu("selftest-probe confined").arg(path).ok()
    }

    /// Runs a job on one GPU of the status. The job prints the UUID that it gets.
    fn run_on(&self, gpu: &Value) -> Outcome {
        let request = format!("--memory 1GiB --devices {}", gpu["index"]);
        self.tfgpu(&format!("run {request} printenv TFGPU_GPUS"))
            .run()
    }

    /// The status of each step, by its name. The findings are printed for the docs.
    fn selftest(&self, python: &str) -> BTreeMap<String, String> {
        let findings = json(
            &self
                .tfgpu(&format!("selftest --json -- {python}"))
                .run()
                .stdout,
        );
        println!("{findings:#}");
        let names = column(&findings["steps"], "name").into_iter();
        let steps = names.zip(column(&findings["steps"], "status"));
        steps
            .map(|(name, status)| (name.into(), status.into()))
            .collect()
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and root or user namespaces"]
fn the_inventory_confinement_attribution_and_any_hard_limit_hold() {
    // The frameworks have a test of their own.
    let steps = RealHost::new().selftest("false");
    for name in ["inventory", "container", "memory"] {
        assert_eq!(steps[name], "passed", "{name}");
    }
    for name in ["hard-limit", "busy"] {
        assert_ne!(steps[name], "failed", "{name}");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU, and a python3 with a CUDA build of TensorFlow, PyTorch, JAX or CuPy"]
fn frameworks_fit_just_under_the_share_and_fail_just_over_it() {
    let steps = RealHost::new().selftest("python3");
    let frameworks = ["tensorflow", "torch", "jax", "cupy"].map(|name| steps[name].as_str());
    assert!(
        frameworks.contains(&"passed") && !frameworks.contains(&"failed"),
        "{steps:?}"
    );
    assert_eq!(steps["cap-loader"], "passed");
    assert_ne!(steps["cap-cudart"], "failed");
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
    assert_has(&host.probe(&spec), env_of(&spec, "TFGPU_GPUS").unwrap());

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
        let answer = host.probe(&lacking);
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
    host.tfgpu(&format!("cordon {}", ready[0]["index"])).ok();
    assert_has(&host.run_on(ready[0]).exits(exit::NO_ROOM), "cordoned");
    for gpu in &ready[1..] {
        assert_eq!(host.run_on(gpu).ok().trim(), gpu["uuid"]);
    }
}
