//! The library is off until the self-test has proved it on the host's driver.

use crate::support::cap::*;
use crate::support::driver::{VERSION, compile, stand_in};
use crate::support::engines::{add_user, as_user, isolated};
use crate::support::selftest::*;
use crate::support::*;
use std::fs;

/// The limit that a job with these flags gets.
pub(super) fn limit(host: &Host, flags: &str) -> String {
    let _job = host.job(&format!("--memory 8GiB {flags}"));
    host.leases()[0]["limit"].as_str().unwrap().to_owned()
}

/// `doctor`'s findings about the library, on one line.
pub(super) fn doctor(host: &Host) -> String {
    let findings = json(&host.doctor().arg("--json").run().stdout);
    let mut checks = items(&findings["checks"]).iter();
    checks
        .find(|check| check["name"] == "cap")
        .unwrap()
        .to_string()
}

#[test]
fn a_pass_that_is_not_saved_changes_nothing() {
    let host = Host::with_cuda(1);
    let found = findings(&mut selftest(&host));
    for (name, expected) in [
        ("cap-names", "of the driver's functions are wrapped"),
        (
            "cap-size",
            "passed: the GPU's size is given as the share of 2.5GiB",
        ),
        (
            "cap-kinds",
            "has: plain, pitched, managed, array, virtual, pool, graph",
        ),
        (
            "cap-shared",
            "passed: a second process got 960MiB beside the first, and 1GiB more",
        ),
        (
            "cap-resize",
            "passed: a share grew from 1GiB to 2.5GiB on demand, and then held at 1.5GiB",
        ),
        (
            "cap-number",
            "passed: in a job, the number 0 means the granted GPU",
        ),
        ("cap-cudart", "skipped: no CUDA runtime was found"),
    ] {
        assert_has(&step(&found, name), expected);
    }
    assert_eq!(limit(&host, ""), "advisory");
    assert!(!host.path("data/cap").exists());
    assert_has(&doctor(&host), "advisory until the library is proved");
}

#[test]
fn a_saved_pass_turns_the_library_on() {
    let host = Host::with_cuda(1);
    let found = findings(&mut saving_selftest(&host));
    assert_has(
        &step(&found, "cap-cudart"),
        "runs, and is out of memory at 1.9GiB in a share of 2.5GiB",
    );
    assert_has(
        &step(&found, "cap-save"),
        "passed: the library is proved on driver",
    );
    assert_has(
        &doctor(&host),
        &format!("the library is proved on driver {VERSION}"),
    );
    for (enforce, flags, expected) in [
        ("auto", "", "capped"),
        ("auto", "--cap false", "advisory"),
        ("require", "", "capped"),
        ("require", "--cap false", "capped"),
        ("off", "", "advisory"),
    ] {
        host.configure(&format!("enforce = '{enforce}'"));
        assert_eq!(limit(&host, flags), expected, "{enforce} {flags}");
    }
}

#[test]
fn a_pass_with_no_cuda_runtime_is_not_saved() {
    let host = Host::with_cuda(1);
    assert_fails(
        selftest(&host).arg("--save"),
        "cap-save",
        "the step cap-cudart was skipped",
    );
    assert_eq!(limit(&host, ""), "advisory");
}

#[test]
fn the_hosts_own_cuda_runtime_is_found() {
    let host = Host::with_cuda(1);
    fs::copy(
        stand_in("cudart.c", "libcudart.so.12"),
        host.nvml_folder.join("libcudart.so.12"),
    )
    .unwrap();
    let found = findings(&mut selftest(&host));
    assert_has(&step(&found, "cap-cudart"), "/libcudart.so.12 runs");
}

#[test]
#[ignore = "needs Python 3.6"]
fn a_framework_counts_as_a_cuda_runtime() {
    let host = Host::with_cuda(1);
    let found = findings(with_stand_in_cupy(&host, selftest(&host)).arg("--save"));
    assert_has(
        &step(&found, "cap-cudart"),
        "passed: cupy runs, and is out of memory at 1.9GiB",
    );
    assert_eq!(limit(&host, ""), "capped");
}

#[test]
#[ignore = "needs Python 3.6"]
fn a_framework_that_the_library_never_refuses_is_no_runtime_and_must_get_its_share() {
    let host = Host::with_cuda(1);
    let found = findings(with_stand_in_cupy(&host, selftest(&host)).env("FAULT", "stops"));
    assert_has(&step(&found, "cupy"), "passed");
    assert_has(&step(&found, "cap-cudart"), "skipped");
    assert_has(&step(&found, "cap-loader"), "failed: cupy gets 1GiB");
}

/// The stand-in for the runtime, built with this macro.
fn runtime_with(definition: &str) -> std::path::PathBuf {
    compile(
        "stand-in/cudart.c",
        &format!("-shared -fPIC -D{definition}"),
    )
}

#[test]
fn a_runtime_that_finds_the_whole_gpus_size_fails() {
    let host = Host::with_cuda(1);
    assert_fails(
        selftest(&host)
            .arg("--cuda-runtime")
            .arg(runtime_with("PRIVATE_TOTAL")),
        "cap-cudart",
        "cudaGetDeviceProperties gives 80GiB as the GPU's size",
    );
}

#[test]
fn a_runtime_that_is_newer_than_the_driver_is_named_and_the_next_is_tried() {
    let host = Host::with_cuda(1);
    let with_too_new = || {
        let mut command = selftest(&host);
        let found = findings(
            command
                .words("--save --cuda-runtime")
                .arg(runtime_with("RELEASE=14000")),
        );
        assert_has(&step(&found, "cap-cudart"), "is newer than the driver");
        step(&found, "cap-cudart")
    };
    assert_has(&with_too_new(), "skipped");
    saving_selftest(&host).ok();
    assert_has(&with_too_new(), "passed: .../libcudart.so runs");
    assert_eq!(limit(&host, ""), "capped");
}

#[test]
fn a_driver_on_which_a_jobs_numbers_lead_to_another_gpu_fails() {
    for (defect, name, why) in [
        ("reverses", "memory", "the job's own variable gives GPU-a00"),
        (
            "reads_early",
            "cap-number",
            "CUDA_VISIBLE_DEVICES=0 gives GPU-a00",
        ),
    ] {
        assert_fails(
            &mut selftest(&with_quirk(2, Quirk::Defect(defect))),
            name,
            why,
        );
    }
}

/// The real runtime refuses the stand-in, as it might refuse the library on a real GPU.
#[test]
#[ignore = "needs NVIDIA's CUDA runtime"]
fn a_runtime_that_refuses_the_driver_withdraws_the_proof() {
    let host = Host::with_cuda(1);
    saving_selftest(&host).ok();
    let found = findings(
        selftest(&host)
            .words("--save --cuda-runtime")
            .arg(real_runtime(12)),
    );
    assert_has(
        &step(&found, "cap-cudart"),
        "cudaMemGetInfo failed with error",
    );
    assert_has(
        &step(&found, "cap-save"),
        "failed: the earlier proof is withdrawn",
    );
    // The runtime that passed earlier must not bring it back unasked.
    host.tfgpu("selftest --renew").run().fails();
    assert_eq!(limit(&host, ""), "advisory");
}

#[test]
fn after_a_driver_upgrade_shares_are_advisory_until_the_proof_is_renewed() {
    let mut host = Host::with_cuda(1);
    saving_selftest(&host).ok();
    host.upgrade_driver("590.48.01");
    assert_eq!(limit(&host, ""), "advisory");
    assert_has(&doctor(&host), r#""status":"fail""#);
    assert_has(&doctor(&host), "no proof for driver 590.48.01");
    host.configure("enforce = 'require'");
    assert_has(
        &host.tfgpu("run --memory 8GiB true").run().fails(),
        "sudo tfgpu selftest --save",
    );

    saving_selftest(&host).ok();
    assert_eq!(limit(&host, ""), "capped");
}

#[test]
fn a_proof_is_for_one_model_and_the_next_run_takes_another() {
    let mut host = Host::with_cuda(2);
    host.change(|scenario| scenario.cards[0].name = "NVIDIA L4".into());
    saving_selftest(&host).ok();
    assert_eq!(limit(&host, "--devices 0"), "advisory");
    assert_eq!(limit(&host, ""), "capped");
    assert_has(&doctor(&host), "shares of the NVIDIA L4 are advisory");
    saving_selftest(&host).ok();
    assert_eq!(limit(&host, "--devices 0"), "capped");
}

#[test]
fn a_damaged_proof_leaves_the_library_off() {
    let host = Host::with_cuda(1);
    saving_selftest(&host).ok();
    let folder = fs::read_dir(host.path("data/cap"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    write(folder.path().join("proof.json"), "{\"version\": 1, \"mod");
    assert_eq!(limit(&host, ""), "advisory");
}

#[test]
fn memory_that_gets_past_the_count_fails_the_step_and_saves_nothing() {
    let host = with_quirk(1, Quirk::Defect("pads_arrays"));
    let found = findings(&mut saving_selftest(&host));
    assert_has(&step(&found, "cap-kinds"), "failed: array memory: ");
    assert_has(
        &step(&found, "cap-save"),
        "nothing is saved, because the step cap-kinds failed",
    );
    assert_eq!(limit(&host, ""), "advisory");
}

#[test]
fn a_gpu_without_pools_passes_with_the_kinds_that_it_has() {
    let found = findings(&mut saving_selftest(&with_quirk(
        1,
        Quirk::Defect("no_pools"),
    )));
    assert!(
        step(&found, "cap-kinds").ends_with("array, virtual"),
        "{found:#}"
    );
    assert_eq!(found["ok"], true);
}

#[test]
fn a_driver_with_an_unknown_way_to_allocate_cannot_be_proved() {
    let host = Host::with_cuda(1);
    host.rename_export("libcuda", "cuGetErrorString", "cuMemAllocFaster");
    let found = findings(&mut saving_selftest(&host));
    assert_has(
        &step(&found, "cap-names"),
        "that tfgpu does not know (cuMemAllocFaster)",
    );
    assert_has(&step(&found, "cap-save"), "failed: nothing is saved");
    assert_eq!(findings(&mut selftest(&host))["ok"], true);
}

#[test]
#[ignore = "needs root or user namespaces"]
fn the_namespace_step_says_whether_nvml_can_measure_there() {
    for (defect, expected) in [
        ("none", "NVML measures its context there at 530MiB"),
        ("zero_in_namespace", "NVML cannot measure it there"),
    ] {
        let found = findings(&mut selftest(&with_quirk(1, Quirk::Defect(defect))));
        assert_has(&step(&found, "cap-pidns"), expected);
        assert_has(&step(&found, "cap-size"), "the right answer in a container");
    }
}

#[test]
#[ignore = "needs root"]
fn any_user_can_run_the_steps_and_only_root_can_save_them() {
    isolated(|| {
        let host = Host::installed(1).playing_cuda();
        host.open_ledger_to_all();
        let ann = add_user("ann");
        let as_ann = |words: &str| {
            let mut command = as_user(&ann, "/usr/bin/tfgpu");
            command.env("PATH", "/nothing").words(words);
            command
        };
        let found = findings(&mut as_ann("selftest --json"));
        assert_has(&step(&found, "cap-kinds"), "passed");
        assert_has(&step(&found, "cap-pidns"), "passed");
        let refusal = as_ann("selftest --save").run().exits(exit::HOST_FAULT);
        assert_has(&refusal, "run sudo tfgpu selftest --save");

        host.configure("enforce = 'library'");
        assert_has(&as_ann("doctor").run().fails(), "run sudo tfgpu doctor");
        host.doctor().run();
        assert_has(
            &as_ann("run --memory 8GiB /usr/bin/tfgpu status").ok(),
            " capped ",
        );
    });
}
