//! Whatever is wrong with tfgpu or its proof, a program gets the real driver, and `doctor` says why.

use crate::support::cap::*;
use crate::support::selftest::{findings, step};
use crate::support::*;
use std::fs;

const STEPS: &str = "list gpu=1 take=70000";

/// Its logins are installed, as far as `doctor` can tell, and its library has a real proof.
fn proved_host() -> Host {
    let host = Host::with_cuda(2);
    let report = findings(&mut saving_selftest(&host));
    assert_has(
        &step(&report, "cap-login"),
        "passed: a bare program takes a lease",
    );
    write(host.path("etc/profile.d/tfgpu-logins.sh"), "");
    std::os::unix::fs::symlink("session", host.path("data/logins")).unwrap();
    assert_eq!(bare(&host, "list").ok(), listing(&host, &[0]));
    host
}

/// Returns what the program was told.
#[track_caller]
fn assert_real_driver(host: &Host) -> String {
    let outcome = bare(host, STEPS).run();
    let told = outcome.stderr.clone();
    assert_eq!(
        outcome.ok(),
        listing(host, &[0, 1]) + "context: granted\n70000: granted\n"
    );
    told
}

#[track_caller]
fn assert_doctor_says(host: &Host, why: &str) {
    let report = json(
        &host
            .tfgpu("doctor --json --root")
            .arg(host.path(""))
            .run()
            .stdout,
    );
    let mut checks = items(&report["checks"]).iter();
    let check = checks.find(|check| check["name"] == "logins").unwrap();
    assert_eq!(check["status"], "fail");
    assert_has(
        check["detail"].as_str().unwrap(),
        "programs get the real driver",
    );
    assert_has(check["detail"].as_str().unwrap(), why);
}

/// Has the libraries run another program in place of tfgpu.
fn replace_tfgpu(host: &Host, script: Option<&str>) {
    let other = host.path("other");
    if let Some(script) = script {
        write_program(&other, &format!("#!/bin/sh\n{script}\n"));
    }
    let terms = host.path("data/session/driver/terms");
    let edited = read(&terms).replace(TFGPU, other.to_str().unwrap());
    write(terms, edited.replace("patience 150000", "patience 1000"));
}

#[test]
fn with_no_proof() {
    let host = proved_host();
    fs::remove_dir_all(host.path("data/cap")).unwrap();
    assert_eq!(assert_real_driver(&host), "");
    assert_doctor_says(&host, "cap-login has not passed");
}

#[test]
fn just_after_a_driver_upgrade_and_until_the_renewal() {
    let mut host = proved_host();
    host.upgrade_driver("590.48.01");
    assert_eq!(assert_real_driver(&host), "");
    assert_doctor_says(&host, "has not passed on driver 590.48.01");
    host.tfgpu("selftest --renew").ok();
    assert_eq!(bare(&host, "list").ok(), listing(&host, &[0]));
}

#[test]
fn on_a_driver_that_fails_the_self_test_the_libraries_are_taken_away() {
    let mut host = proved_host();
    host.driver_quirk(Quirk::Defect("reads_early"));
    saving_selftest(&host).run().fails();
    assert!(!host.path("data/session/lib").exists());
    assert_eq!(assert_real_driver(&host), "");
}

#[test]
fn on_a_model_of_gpu_that_has_no_proof() {
    let mut host = proved_host();
    host.change(|scenario| scenario.cards[0].name = "NVIDIA T4".into());
    assert_eq!(bare(&host, "list").ok(), listing(&host, &[1]));
    let said = bare(&host, "list")
        .env("CUDA_VISIBLE_DEVICES", "0")
        .arg("! printenv TFGPU_GPUS")
        .ok();
    assert_eq!(said, listing(&host, &[0]));
}

#[test]
fn with_enforce_off() {
    let host = proved_host();
    host.configure("enforce = 'off'");
    assert_eq!(assert_real_driver(&host), "");
    assert_doctor_says(&host, "enforce is off");
}

#[test]
fn with_tfgpu_removed() {
    let host = proved_host();
    replace_tfgpu(&host, None);
    assert_has(
        &assert_real_driver(&host),
        "(No such file or directory), so this program runs with no lease",
    );
    assert_doctor_says(&host, "users cannot run");
    fs::remove_dir_all(host.path("data")).unwrap();
    assert_eq!(assert_real_driver(&host), "");
}

#[test]
fn with_a_tfgpu_that_crashes_hangs_or_answers_in_part() {
    for (script, why) in [
        ("kill -KILL $$", "ended with no answer"),
        ("echo 'gpus '", "ended with no answer"),
        ("exec sleep 60", "does not answer"),
    ] {
        let host = session_host(2);
        replace_tfgpu(&host, Some(script));
        assert_has(&assert_real_driver(&host), why);
    }
}

#[test]
fn with_a_broken_config_file_or_ledger() {
    let host = session_host(2);
    host.configure("nonsense");
    assert_has(&assert_real_driver(&host), "no lease, because of a fault");
    host.configure("enforce = 'library'");
    drop(fs::remove_dir_all(host.path("state")));
    write(host.path("state"), "");
    assert_has(&assert_real_driver(&host), "no lease, because of a fault");
}

#[test]
fn with_damaged_terms() {
    let host = proved_host();
    write(host.path("data/session/driver/terms"), b"\xff\0tested");
    assert_eq!(assert_real_driver(&host), "");
    assert_doctor_says(&host, "has not been written for this driver");
}

#[test]
fn on_a_host_whose_programs_load_a_forward_compatible_libcuda() {
    let host = proved_host();
    write(
        host.path("driver/etc/ld.so.cache"),
        "libcuda.so.1\0/usr/local/cuda-13/compat/libcuda.so.1\0",
    );
    host.tfgpu("selftest --renew").ok();
    assert_eq!(assert_real_driver(&host), "");
    assert_doctor_says(&host, "cuda-compat");
}
