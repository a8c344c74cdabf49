//! `tfgpu demo`.

use crate::support::*;

const SCREEN_LINES: usize = 40;

fn demo_without_a_driver() -> String {
    let host = Host::new(1);
    std::fs::remove_dir_all(host.path("driver")).unwrap();
    host.tfgpu("demo").ok()
}

#[test]
fn with_no_driver_the_demo_shows_a_share_a_refusal_and_the_queue() {
    let said = demo_without_a_driver();
    for expected in [
        "SIMULATED",
        "19.7GiB of GPU 1",
        "/dev/nvidia0",
        "memory_fraction: 0.2374\n",
        "tfgpu: no room",
        "CAPACITY",
        "WAITING",
        "ddp gets 79.1GiB of GPU 1",
    ] {
        assert_has(&said, expected);
    }
}

#[test]
fn the_demo_fits_a_screen() {
    let said = demo_without_a_driver();
    assert!(said.lines().count() <= SCREEN_LINES, "{said}");
}

#[test]
fn the_demo_uses_the_hosts_gpus_but_not_its_ledger() {
    let host = Host::new(2);
    let said = host.tfgpu("demo").ok();
    assert!(!host.path("state").exists());
    assert_has(&said, "A100-SXM4");
    assert_has(&said, "tfgpu: no room");
    assert_has(&said, "ddp gets 79.1GiB of GPU 0");
    assert!(!said.contains("SIMULATED"), "{said}");
}

#[test]
fn the_demo_runs_on_a_host_whose_gpus_are_all_full() {
    let mut host = Host::new(1);
    host.set_processes(0, &[(OUTSIDER, driver::CAPACITY)]);
    let said = host.tfgpu("demo").ok();
    assert_has(&said, "outside tfgpu");
    assert!(!said.contains(" gets "), "{said}");
}
