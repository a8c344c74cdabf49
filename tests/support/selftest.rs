//! Running `tfgpu selftest`, and reading its findings.

use super::{Host, Quirk, Run, exit, items, json, repo, tool};
use serde_json::Value;
use std::process::Command;

/// The self-test, with no Python on its `PATH`.
pub fn selftest(host: &Host) -> Command {
    let mut command = host.tfgpu("selftest --json");
    command.env("PATH", host.path("nothing"));
    command
}

/// The self-test's JSON. The exit code must agree with it.
#[track_caller]
pub fn findings(command: &mut Command) -> Value {
    let outcome = command.run();
    let findings = json(&outcome.stdout);
    let has_passed = findings["ok"] == true;
    outcome.exits(if has_passed {
        exit::DONE
    } else {
        exit::HOST_FAULT
    });
    findings
}

/// One step of the findings, as `STATUS: DETAIL`.
pub fn step(findings: &Value, name: &str) -> String {
    let step = items(&findings["steps"])
        .iter()
        .find(|step| step["name"] == name)
        .unwrap();
    format!(
        "{}: {}",
        step["status"].as_str().unwrap(),
        step["detail"].as_str().unwrap()
    )
}

#[track_caller]
pub fn assert_fails(command: &mut Command, name: &str, why: &str) {
    let findings = findings(command);
    let step = step(&findings, name);
    assert!(
        step.starts_with("failed: ") && step.contains(why) && findings["ok"] == false,
        "{why}: {findings:#}"
    );
}

pub fn with_quirk(gpus: u32, quirk: Quirk) -> Host {
    let mut host = Host::with_cuda(gpus);
    host.configure("nvml_timeout = '3s'");
    host.driver_quirk(quirk);
    host
}

pub fn with_stand_in_cupy(host: &Host, mut command: Command) -> Command {
    command
        .env("PYTHONPATH", repo("tests/python/stand-in"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
        .env("LD_LIBRARY_PATH", &host.nvml_folder)
        .env("PATH", tool("python36/bin"));
    command
}
