//! A dry run reads the host as a start does, but leaves it as it was.

use crate::support::cap::saving_selftest;
use crate::support::*;

const DRY_RUNS: [&str; 2] = ["explain --fraction 0.25", "monitor --once --dry-run"];

fn assert_nothing_is_written(host: &Host) {
    for words in DRY_RUNS {
        host.tfgpu(words).ok();
        for folder in ["data", "state"] {
            assert!(!host.path(folder).exists(), "{words} made {folder}");
        }
    }
}

#[test]
fn no_note_is_taken_of_the_gpus() {
    let host = Host::new(2);
    assert_nothing_is_written(&host);
    host.tfgpu("status").ok();
    assert!(host.path("data/notes/roster").exists());
}

#[test]
fn the_capping_library_is_counted_on_but_not_written() {
    let host = Host::with_cuda(1);
    saving_selftest(&host).ok();
    host.configure("enforce = 'require'");
    let find = format!("find {} -name *.so*", host.path("data/cap").display());
    let library_files = || command(&find);
    library_files().arg("-delete").ok();

    assert_has(&host.tfgpu(DRY_RUNS[0]).ok(), "would get");
    assert_eq!(library_files().ok(), "");
    host.tfgpu("run --fraction 0.25 true").ok();
    assert_has(&library_files().ok(), "libcuda.so.1");
}

#[test]
#[ignore = "needs root or user namespaces"]
fn no_note_is_taken_of_a_gpu_that_crashes_nvml() {
    let mut host = Host::new(3);
    host.quirk(1, Quirk::Crashes("open"));
    assert_nothing_is_written(&host);
    assert_has(&host.tfgpu(DRY_RUNS[0]).ok(), "makes NVML crash");
}
