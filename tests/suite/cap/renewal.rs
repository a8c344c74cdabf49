//! A proof is made and renewed with nobody to remember it, and its loss is never silent.

use super::proof::{doctor, limit};
use crate::support::cap::*;
use crate::support::driver::stand_in;
use crate::support::engines::{add_user, as_user, isolated};
use crate::support::selftest::*;
use crate::support::*;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

const NEW_DRIVER: &str = "590.48.01";
const ADVISORY: &str = "the share is only advisory";
/// Where `pip install --target` puts a runtime, if it is given the directory that tfgpu suggests.
const FROM_PIP: &str = "data/cudart/nvidia/cuda_runtime/lib/libcudart.so.12";

fn renew(host: &Host) -> Outcome {
    host.tfgpu("selftest --renew").run()
}

fn add_runtime(path: PathBuf) {
    write(
        path,
        fs::read(stand_in("cudart.c", "libcudart.so.12")).unwrap(),
    );
}

fn host_with_runtime(gpus: u32) -> Host {
    let host = Host::with_cuda(gpus);
    add_runtime(host.path(FROM_PIP));
    host
}

fn copies(host: &Host) -> Vec<String> {
    let listing = command("ls").arg(host.path("data/cap")).ok();
    listing.lines().map(String::from).collect()
}

#[test]
fn every_model_is_proved_in_one_go_and_only_once() {
    let mut host = host_with_runtime(3);
    host.change(|scenario| scenario.cards[0].name = "NVIDIA L4".into());
    assert_eq!(renew(&host).ok().matches("Testing a share").count(), 2);
    for flags in ["--devices 0", "--devices 1"] {
        assert_eq!(limit(&host, flags), "capped");
    }
    assert!(renew(&host).ok().starts_with("Shares are capped"));
}

#[test]
fn the_runtime_that_passed_serves_later_proofs_after_the_original_is_gone() {
    let mut host = Host::with_cuda(1);
    add_runtime(host.path("venv/libcudart.so.12"));
    let mut first = selftest(&host);
    first
        .words("--save --cuda-runtime")
        .arg(host.path("venv/libcudart.so.12"))
        .ok();
    fs::remove_dir_all(host.path("venv")).unwrap();

    host.upgrade_driver(NEW_DRIVER);
    renew(&host).ok();
    assert_eq!(limit(&host, ""), "capped");
}

#[test]
#[ignore = "needs Python 3.6"]
fn so_does_the_runtime_that_a_framework_had_loaded() {
    let mut host = Host::with_cuda(1);
    let runtime = host.path("a venv/libcudart-1a2b.so.12");
    add_runtime(runtime.clone());
    let start = format!(
        "import ctypes, sys; ctypes.CDLL({runtime:?}); del sys.argv[:2]; exec(sys.argv[0])"
    );
    let mut first = with_stand_in_cupy(&host, selftest(&host));
    first.words("--save -- python3 -c").arg(start).ok();

    host.upgrade_driver(NEW_DRIVER);
    renew(&host).ok();
    assert_eq!(limit(&host, ""), "capped");
}

#[test]
#[ignore = "needs root"]
fn with_no_runtime_install_ends_with_the_command_that_mends_that() {
    isolated(|| {
        let host = Host::installed(1).playing_cuda();
        let said = host.tfgpu("install").ok();
        let last = said.lines().last().unwrap();
        assert_has(last, "shares are advisory");

        let pip = format!(
            "#!/bin/sh\ninstall -D {:?} \"$4/nvidia/cuda_runtime/lib/libcudart.so.12\"\n",
            stand_in("cudart.c", "libcudart.so.12")
        );
        write_program("/usr/bin/pip", &pip);
        write_program("/usr/bin/sudo", "#!/bin/sh\nexec \"$@\"\n");
        let (_, mend) = last.split_once(": run ").unwrap();
        command("sh -c").arg(mend).env("PATH", "/usr/bin").ok();
        assert_eq!(limit(&host, ""), "capped");
    });
}

#[test]
fn a_lost_proof_is_told_to_each_job_that_it_leaves_advisory() {
    let mut host = host_with_runtime(1);
    let said = |host: &Host, flags: &str| host.tfgpu(&format!("run {flags} true")).run().stderr;
    assert_eq!(said(&host, "--memory 4G"), "");
    renew(&host).ok();
    assert_eq!(said(&host, "--memory 4G"), "");

    host.upgrade_driver(NEW_DRIVER);
    for flags in ["--count 1", "--memory 4G --cap false"] {
        assert_eq!(said(&host, flags), "", "{flags}");
    }
    for flags in ["--memory 4G", "--memory 4G --detach"] {
        assert_has(&said(&host, flags), ADVISORY);
    }
}

#[test]
fn a_library_that_failed_is_tested_again_only_for_a_person() {
    let mut host = host_with_runtime(1);
    host.driver_quirk(Quirk::Defect("pads_arrays"));
    assert_has(
        &renew(&host).fails(),
        "the self-test's step cap-kinds failed",
    );
    assert_has(&doctor(&host), "the self-test did not pass there");

    host.change(|scenario| scenario.quirks.clear());
    assert!(!renew(&host).fails().contains("Testing"));
    selftest(&host).arg("--save").ok();
    assert_eq!(limit(&host, ""), "capped");
}

#[test]
fn a_fault_of_the_host_that_passes_does_not_end_the_renewals() {
    let mut host = host_with_runtime(1);
    host.driver_quirk(Quirk::Fails("cuInit", cuda::SYSTEM_NOT_READY));
    assert_has(&renew(&host).fails(), "failed");
    host.change(|scenario| scenario.quirks.clear());
    renew(&host).ok();
}

#[test]
fn a_host_that_was_full_is_proved_at_the_next_try() {
    let host = host_with_runtime(1);
    let job = host.job("");
    assert_has(&renew(&host).fails(), "it could not be tested (no room");
    drop(job);
    until("the job has ended", || host.leases().is_empty());
    renew(&host).ok();
}

#[test]
fn a_copy_of_the_library_is_removed_once_no_lease_uses_it() {
    let mut host = host_with_runtime(2);
    renew(&host).ok();
    let job = host.job("");
    let (_, container) = host.start("memory=8GiB");
    host.upgrade_driver(NEW_DRIVER);
    for work in [job, container] {
        renew(&host).ok();
        assert_eq!(copies(&host).len(), 2);
        let count = host.leases().len();
        drop(work);
        until("it has ended", || host.leases().len() < count);
    }
    renew(&host).ok();
    let copies = copies(&host);
    assert!(
        copies.len() == 1 && copies[0].starts_with(NEW_DRIVER),
        "{copies:?}"
    );
}

#[test]
#[ignore = "needs root"]
fn only_root_can_test_a_closed_server_and_not_a_gpu_that_is_cordoned_by_itself() {
    isolated(|| {
        let host = Host::installed(3).playing_cuda();
        host.open_ledger_to_all();
        host.tfgpu("cordon 1 2").ok();
        host.tfgpu("cordon --all").ok();
        let _waiter = host.job("--wait 1h");
        assert_eq!(findings(&mut saving_selftest(&host))["gpu"]["index"], 0);
        assert_has(&doctor(&host), "the library is proved");
        assert_eq!(host.waiters().len(), 1);

        let mut as_ann = as_user(&add_user("ann"), "/usr/bin/tfgpu");
        assert_has(&as_ann.arg("selftest").run().fails(), "cordoned");
    });
}

/// Runs the build script on a copy of `hooks/cap` after `edit`, and returns the key that it gives a proof.
fn key_after(edit: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let run = |command: &mut Command| command.current_dir(&folder).ok();
    run(command("cp -r")
        .args([repo("hooks"), repo("build.rs")])
        .arg("."));
    run(command("sh -c").arg(edit));
    run(command("rustc --edition 2024 build.rs").env("CARGO_PKG_VERSION", "0"));
    let target = run(&mut command("rustc --print host-tuple"));
    let said = run(Command::new(folder.path().join("build"))
        .envs([("RUSTC", "rustc"), ("TARGET", target.trim())])
        .env("OUT_DIR", folder.path()));
    said.split_once("TFGPU_CAP_HASH=")
        .unwrap()
        .1
        .trim()
        .to_owned()
}

#[test]
#[ignore = "builds the library twice"]
fn an_edited_comment_keeps_the_proof_and_edited_code_does_not() {
    let host = capping_host(1);
    host.status();
    let copy = copies(&host).remove(0);
    let comments = "find hooks/cap -name '*.rs' | xargs sed -i '1i // A new first line.'";
    assert!(copy.ends_with(&key_after(comments)), "{copy}");
    let code = "sed -i 's/RETRIES: usize = 2/RETRIES: usize = 3/' hooks/cap/common/budget.rs";
    assert!(!copy.ends_with(&key_after(code)));
}
