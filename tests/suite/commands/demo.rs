//! `tfgpu demo`.

use crate::support::*;

#[test]
fn the_demo_needs_no_driver() {
    let host = Host::new(1);
    std::fs::remove_dir_all(host.path("driver")).unwrap();
    let said = host.tfgpu("demo").ok();
    for expected in [
        "SIMULATED",
        "19.7GiB of GPU 1",
        "/dev/nvidia0",
        "memory_fraction: 0.2373",
        "tfgpu: no room",
        "CAPACITY",
    ] {
        assert_has(&said, expected);
    }
    assert!(said.lines().count() < 50, "{said}");
}

#[test]
fn the_demo_uses_the_hosts_gpus_but_not_its_ledger() {
    let host = Host::new(2);
    let said = host.tfgpu("demo").ok();
    assert!(!host.path("state").exists());
    assert_has(&said, "A100-SXM4");
    assert_has(&said, "tfgpu: no room");
    assert!(!said.contains("SIMULATED"), "{said}");
}
