//! NVML is slow on real hardware, so what is asked of it, and when, is fixed here.

use crate::support::*;
use nix::fcntl::{Flock, FlockArg};

fn logging(gpus: u32) -> Host {
    let mut host = Host::new(gpus);
    host.driver_quirk(Quirk::LogsCalls);
    host
}

#[test]
fn only_what_the_request_needs_is_asked() {
    let host = logging(8);
    let count = |request: &str, calls: [&str; 3]| {
        host.grant(request);
        let made = host.nvml_calls();
        calls.map(|call| made.iter().filter(|line| line.contains(call)).count())
    };
    assert_eq!(
        count("fraction=0.1", ["Init", "Handle", "Topology"]),
        [1, 8, 0]
    );
    assert_eq!(
        count(
            "fraction=0.1;devices=2 5",
            ["Handle", "P2P", "HandleByIndex_v2 5"]
        ),
        [2, 0, 1]
    );
    assert_eq!(
        count("fraction=0.1;count=2", ["Init", "MemoryInfo", "P2P"]),
        [1, 8, 28]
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
