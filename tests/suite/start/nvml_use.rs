//! NVML is slow on real hardware, so what is asked of it, and when, is fixed here.

use crate::support::*;
use nix::fcntl::{Flock, FlockArg};
use nix::sys::signal::Signal;

fn logging(gpus: u32) -> Host {
    let mut host = Host::new(gpus);
    host.driver_quirk(Quirk::LogsCalls);
    host
}

/// Checks how many calls with each of these words in their name a request on eight GPUs makes.
#[track_caller]
fn assert_calls(request: &str, expected: &[(&str, usize)]) {
    let host = logging(8);
    host.grant(request);
    let made = host.nvml_calls();
    for (word, count) in expected {
        let matching = made.iter().filter(|call| call.contains(word));
        assert_eq!(matching.count(), *count, "{word} in {made:?}");
    }
}

#[test]
fn a_request_for_one_gpu_reads_each_once_and_no_topology() {
    assert_calls(
        "fraction=0.1",
        &[("Init", 1), ("Handle", 8), ("Topology", 0)],
    );
}

#[test]
fn a_request_that_names_gpus_reads_only_those() {
    let host = logging(8);
    let request = format!("fraction=0.1;devices=2 {}", host.uuid(5));
    assert_calls(&request, &[("Init", 1), ("Handle", 2), ("P2P", 0)]);
}

#[test]
#[ignore = "needs root"]
fn a_request_that_names_its_gpu_never_opens_another() {
    let mut host = Host::new(3);
    host.configure("nvml_timeout = '10min'");
    host.quirk(0, Quirk::Hangs("open"));
    for name in ["2", host.uuid(2)] {
        let granted = host.grant(&format!("fraction=0.1;devices={name}"));
        assert_eq!(env_of(&granted, "TFGPU_GPUS"), Some(host.uuid(2)));
    }
}

#[test]
fn beside_a_queue_a_request_that_names_its_gpu_reads_all_only_once() {
    let host = logging(2);
    let _running = host.job("--devices 0");
    let waiter = host.job("--devices 0 --wait 5m");
    waiter.signal(Signal::SIGSTOP);
    host.nvml_calls();
    host.grant("fraction=0.1;devices=1");
    let calls = host.nvml_calls().concat();
    assert_eq!(calls.matches("Init").count(), 1, "{calls}");
}

#[test]
fn a_request_for_two_gpus_asks_about_each_pair_once() {
    const PAIRS: usize = 8 * 7 / 2;
    assert_calls(
        "fraction=0.1;count=2",
        &[("Init", 1), ("MemoryInfo", 8), ("P2P", PAIRS)],
    );
}

#[test]
fn a_pass_through_and_the_added_hooks_never_load_it() {
    let host = logging(1);
    host.configure("runtime = '/bin/true'\nenforce = 'off'");
    let spec = host.grant("fraction=0.25");
    host.nvml_calls();
    host.ask("").ok();
    host.program(RUNTIME, "state container").ok();
    for stage in ["createRuntime", "poststop"] {
        host.run_hook(&spec, stage, "container", std::process::id())
            .ok();
    }
    assert_eq!(host.nvml_calls(), [""; 0]);
}

#[test]
fn cards_are_read_side_by_side_and_outside_the_lock() {
    let mut host = logging(8);
    host.grant("fraction=0.1");
    host.driver_quirk(Quirk::Hangs("Handle"));
    host.nvml_calls();
    let _stuck = host.tfgpu("run true").start("");
    let calls = || read(host.nvml_folder.join("nvml.calls"));
    until("all eight are being attached", || {
        calls().matches("Handle").count() == 8
    });
    Flock::lock(
        std::fs::File::open(host.path("state")).unwrap(),
        FlockArg::LockExclusiveNonblock,
    )
    .unwrap();
}

#[test]
fn the_drivers_cuda_version_is_asked_for_only_if_the_image_names_one() {
    let mut host = Host::new(1);
    host.driver_quirk(Quirk::LogsCalls);
    for (variable, expected) in [("OTHER=1", false), ("CUDA_VERSION=12.4", true)] {
        let mut request = spec("podman-5", "memory=1GiB");
        request["process"]["env"] = [variable].as_slice().into();
        host.precreate(&request).ok();
        let calls = host.nvml_calls().concat();
        assert_eq!(calls.contains("CudaDriverVersion"), expected, "{variable}");
    }
}
