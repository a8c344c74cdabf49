//! The driver's cap on a container's cgroup.

use crate::support::engines::*;
use crate::support::*;

const QUARTER: &str = "--annotation tfgpu.fraction=0.25";

#[test]
#[ignore = "needs root, Podman and cgroup v2"]
fn the_cap_is_the_share_on_the_containers_own_cgroup() {
    isolated_on("v2", || {
        let (host, podman) = (Host::installed(2), Podman::new(4, "runc"));
        podman.detached("train", &format!("{QUARTER} --annotation tfgpu.count=2")).ok();
        let lease = &host.leases()[0];
        assert_eq!(lease["limit"], "hard");
        let cgroup = read(format!("/proc/{}/cgroup", lease["pid"]));
        let cgroup = cgroup.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
        assert_has(cgroup, lease["container"].as_str().unwrap());
        let caps =
            [0, 1].map(|gpu| format!("{} /sys/fs/cgroup{cgroup} 0 {}\n", host.uuid(gpu), 20_270 * MIB));
        assert_eq!(read(host.nvml_folder.join("nvml.caps")), caps.concat());

        // CUDA reports the cap as the card's size.
        let fraction = podman.shell(QUARTER, "echo $TFGPU_FRACTION").ok();
        assert_eq!((fraction.trim().parse::<f64>().unwrap() * 20_270.0).round(), 20_270.0 - 512.0);
    });
}

#[test]
#[ignore = "needs root, Podman and cgroup v2"]
fn a_planned_cap_that_cannot_be_set_fails_the_start() {
    isolated_on("v2", || {
        let (mut host, podman) = (Host::installed(1), Podman::new(4, "runc"));
        for (quirk, why) in [
            ("fail SetMemoryLimits 999", "cannot set the hard limit"),
            ("cap_error 9000000", "were read back"),
        ] {
            host.change(|scenario| scenario.cards[0].quirks = vec![quirk.into()]);
            let said = podman.shell(QUARTER, "true").run().fails();
            assert_has(&said, why);
            assert_has(&said, "enforce = ");
            assert!(host.leases().is_empty());
        }
        host.configure("enforce = 'off'");
        assert_has(&podman.shell(QUARTER, "echo $TFGPU_FRACTION").ok(), "0.243");
    });
}

#[test]
#[ignore = "needs root and cgroup v2"]
fn without_the_call_a_lease_is_advisory_or_refused() {
    isolated_on("v2", || {
        let host = Host::new(2);
        host.withhold("nvmlDeviceSetMemoryLimits_v1");
        host.grant("fraction=0.25");
        host.configure("enforce = 'require'");
        assert_has(
            &host.ask("fraction=0.25").exits(1),
            "requires a hard limit, but the driver cannot cap memory",
        );
        host.grant("count=1");
        assert_eq!(column(&host.status()["leases"], "limit"), ["advisory", "whole"]);
    });
}
