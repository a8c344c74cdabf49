//! Good hosts that are unusual, on which the self-test must pass, and the report that their admins send.

use crate::support::cap::*;
use crate::support::engines::{add_user, as_user, isolated};
use crate::support::selftest::*;
use crate::support::*;
use serde_json::Value;
use std::fs;

#[track_caller]
fn assert_proves(host: &Host) -> Value {
    let found = findings(&mut saving_selftest(host));
    assert_eq!(found["ok"], true, "{found:#}");
    assert_has(&step(&found, "cap-save"), "passed");
    found
}

fn gvisor_host() -> Host {
    let mut host = Host::with_cuda(1);
    host.enter_gvisor();
    host
}

#[test]
fn under_gvisor_it_judges_by_the_gpus_total() {
    let found = assert_proves(&gvisor_host());
    assert_has(&step(&found, "memory"), "NVML cannot tell processes apart");
    assert_has(&step(&found, "busy"), "skipped: the driver does not say");
    assert_eq!(found["context_bytes"], CONTEXT_MIB * MIB);
    assert_eq!(found["host"]["gvisor"], true);
}

#[test]
fn so_it_does_wherever_nvml_lists_none_of_its_processes() {
    let found = assert_proves(&with_quirk(1, Quirk::Defect("unlisted")));
    assert_has(&step(&found, "memory"), "NVML cannot tell processes apart");
}

#[test]
fn the_total_shows_memory_that_gets_past_the_count_but_blames_nobody_on_a_shared_gpu() {
    let mut host = gvisor_host();
    host.driver_quirk(Quirk::Defect("pads_arrays"));
    assert_fails(&mut selftest(&host), "cap-kinds", "array memory: with");
    host.set_processes(0, &[(OUTSIDER, 5000)]);
    let kinds = step(&findings(&mut selftest(&host)), "cap-kinds");
    assert_has(&kinds, "skipped: array memory: other work on the GPU");
    assert_has(&kinds, "the GPU shows");
}

#[test]
fn under_gvisor_a_leases_memory_is_not_counted_twice_and_a_container_needs_no_tools_node() {
    let mut host = gvisor_host();
    let job = host.job("--fraction 0.5");
    host.set_processes(0, &[(job.pid(), 30_000)]);
    assert_eq!(host.status()["gpus"][0]["outside_bytes"], 0);
    assert_eq!(host.chosen("fraction=0.5"), [0]);
}

#[test]
fn a_lost_first_gpu_does_not_fail_the_memory_step_on_another() {
    let mut host = Host::with_cuda(2);
    host.quirk(0, Quirk::Fails("nvmlDeviceGetUUID", nvml::GPU_IS_LOST));
    let found = findings(&mut selftest(&host));
    assert_has(&step(&found, "memory"), "passed");
}

#[test]
fn a_run_that_cannot_start_still_gives_a_report() {
    let host = Host::with_cuda(1);
    host.configure("enforse = 'off'");
    assert_fails(&mut selftest(&host), "start", "enforse");
}

#[test]
fn gpus_that_are_slow_to_start_are_started_once() {
    let mut host = Host::with_cuda(8);
    // Together they take longer than that.
    host.configure("nvml_timeout = '3s'");
    for index in 0..8 {
        host.quirk(index, Quirk::NoPersistenceMode);
        host.quirk(index, Quirk::BootsInMs(500));
    }
    assert_proves(&host);
}

#[test]
#[ignore = "needs root"]
fn the_uvm_nodes_need_not_exist_before_cuda_has_started() {
    let host = Host::with_cuda(1);
    for node in ["nvidia-uvm", "nvidia-uvm-tools"] {
        fs::remove_file(host.path("driver/dev").join(node)).unwrap();
    }
    assert_has(&step(&assert_proves(&host), "container"), "passed");
}

#[test]
#[ignore = "needs Python 3.6"]
fn a_framework_finds_a_driver_that_the_loader_does_not_know() {
    let host = Host::with_cuda(1);
    let found = findings(with_stand_in_cupy(&host, selftest(&host)).env_remove("LD_LIBRARY_PATH"));
    assert_has(&step(&found, "cupy"), "passed");
    assert_has(
        &step(&found, "cap-loader"),
        "passed: with the loader too, cupy gets 1.5GiB",
    );
}

#[test]
#[ignore = "needs Python 3.6"]
fn a_broken_framework_does_not_block_the_proof() {
    let host = Host::with_cuda(1);
    let found = findings(with_stand_in_cupy(&host, saving_selftest(&host)).env("FAULT", "crashes"));
    assert_has(&step(&found, "cupy"), "failed: ImportError");
    assert_has(&step(&found, "cap-save"), "passed");
}

#[test]
#[ignore = "needs root and Python 3.6"]
fn the_report_explains_a_failure_and_names_nobody() {
    isolated(|| {
        let host = Host::installed(1).playing_cuda();
        host.open_ledger_to_all();
        write(
            host.path("bartholomew/cupy.py"),
            read(repo("tests/python/stand-in/cupy.py")),
        );
        let user = add_user("annabel");
        let report = || {
            let mut selftest = as_user(&user, "/usr/bin/tfgpu");
            selftest
                .words("selftest --json --")
                .arg(tool("python36/bin/python3"));
            findings(
                selftest
                    .env("PYTHONPATH", host.path("bartholomew"))
                    .env("FAULT", "crashes"),
            )
        };
        let found = report();
        assert_has(&step(&found, "cupy"), "USER@HOST has no cuDNN");
        assert_has(&found["steps"].to_string(), r#"File \".../cupy.py\", line"#);
        assert_eq!(found["host"]["tfgpu"], env!("CARGO_PKG_VERSION"));
        assert_eq!(found["cuda"], "13.0");
        assert_eq!(found["gpus"][0]["persistent"], true);

        host.tfgpu("cordon --all --reason bartholomew").ok();
        let both = format!("{found} {}", report());
        let host_name = format!("@{}", command("uname -n").ok().trim());
        for name in ["annabel", "bartholomew", &host_name] {
            assert!(!both.contains(name), "{name} is in {both}");
        }
    });
}
