//! What is stored about the host: its settings, its engines, and its GPUs.

use super::{find, fixture, restore, unix_seconds};
use crate::support::driver::{CAPACITY, VERSION};
use crate::support::*;
use crate::upgrade::assert_includes;
use serde_json::json;
use std::fs;

/// The keys that name the host's paths are rebound to those of the simulated host.
#[test]
fn a_config_file_with_every_key_is_read() {
    for (name, context_mib) in [("e737293/config", 512), ("ddffc2b/config", 1024)] {
        let host = Host::new(1);
        let paths = read(host.config_path());
        let is_path = |line: &str| {
            let key = line.split_once(" = ");
            key.is_some_and(|(key, _)| paths.contains(&format!("{key} = ")))
        };
        let stored = read(fixture(name).join("config.toml"));
        let others: Vec<&str> = stored.lines().filter(|line| !is_path(line)).collect();
        host.configure(&others.join("\n"));

        let spec = host.grant("memory=8GiB");
        let fraction: f64 = env_of(&spec, "TFGPU_FRACTION").unwrap().parse().unwrap();
        let usable_mib = (fraction * CAPACITY as f64).round();
        assert_eq!(usable_mib, f64::from(8192 - context_mib), "{name}");
    }
}

#[test]
fn uninstall_brings_back_the_bytes_that_install_found() {
    for fixture in ["e737293/install", "ddffc2b/install"] {
        let host = Host::new(1);
        restore(&host, fixture);
        let system = host.path("system");
        host.tfgpu("uninstall --root").arg(&system).ok();

        let mut left = find(&system, "-type f");
        left.sort();
        assert_eq!(
            left,
            ["etc/containerd/config.toml", "etc/docker/daemon.json"]
        );
        // Only the backups have this spacing.
        assert_eq!(
            read(system.join("etc/containerd/config.toml")),
            "# By hand.\nversion   = 2\n\n\n[metrics]\n\taddress = ''"
        );
        assert_eq!(
            read(system.join("etc/docker/daemon.json")),
            "{ \"mtu\" :1450,\n\t\"runtimes\": { } }"
        );
    }
}

#[test]
fn a_cordon_keeps_its_gpu_and_its_reason() {
    for fixture in ["e737293/cordon", "ddffc2b/cordon"] {
        let host = Host::new(2);
        restore(&host, fixture);
        assert_eq!(host.gpu_states(), ["ready", "cordoned"]);
        assert_has(&host.ask("devices=1").exits(exit::NO_ROOM), "fan is broken");
    }
}

#[test]
fn a_cordon_of_all_gpus_keeps_them_all() {
    for fixture in ["e737293/cordon-all", "ddffc2b/cordon-all"] {
        let host = Host::new(3);
        restore(&host, fixture);
        assert_eq!(host.gpu_states(), ["cordoned"; 3]);
        assert_has(&host.tfgpu("status").ok(), "new driver");
    }
}

#[test]
fn a_reservation_keeps_its_holder_and_its_deadline() {
    const THREE_DAYS: i64 = 3 * 24 * 3600;
    let host = Host::new(2);
    let before = unix_seconds();
    restore(&host, "ddffc2b/reservations");
    let status = host.status();
    for (index, holder) in ["ann", "@students"].into_iter().enumerate() {
        let reserved = &status["gpus"][index]["reserved"];
        assert_eq!(reserved["holder"], holder);
        let made = reserved["until"].as_i64().unwrap() - THREE_DAYS;
        assert!((before..=unix_seconds()).contains(&made), "{reserved}");
    }
}

#[test]
fn the_roster_still_has_a_gpu_that_has_left_the_bus() {
    let mut host = Host::new(3);
    restore(&host, "ddffc2b/roster");
    host.change(|scenario| scenario.cards[1].removed = true);
    let gone = json!({
        "index": 1, "uuid": host.uuid(1), "name": "NVIDIA A100-SXM4-80GB", "state": "unusable",
    });
    let last = json!({"index": 2, "uuid": host.uuid(2), "state": "ready"});
    assert_includes(
        &host.status()["gpus"],
        &json!([{"state": "ready"}, gone, last]),
    );
}

#[test]
fn a_gpu_that_root_or_the_user_found_sick_stays_out_of_service() {
    for fixture in ["ddffc2b/sick", "ddffc2b/users-note"] {
        let host = Host::new(2);
        restore(&host, fixture);
        assert_has(
            &host.ask("devices=1").exits(exit::HOST_FAULT),
            "GPU 1 makes NVML crash",
        );
    }
}

#[test]
fn the_doctor_still_knows_why_a_hard_limit_failed() {
    for (fixture, why) in [
        ("ddffc2b/failed-cap", "an internal driver error occurred"),
        (
            "ddffc2b/failed-controller",
            "train lacks the misc controller",
        ),
    ] {
        let mut host = Host::new(1);
        host.offer_hard_limits("misc");
        restore(&host, fixture);
        assert_has(&host.doctor().arg("--json").run().stdout, why);
    }
}

/// The directory's name is rebound to the hash of today's library, because a proof is for one library.
#[test]
fn the_cap_is_on_for_the_model_that_it_was_proved_on() {
    let mut host = Host::with_cuda(2);
    host.change(|scenario| scenario.cards[1].name = "NVIDIA L4".into());
    restore(&host, "ddffc2b/cap-proof");
    let copies = host.path("data/cap");
    let stored = copies.join(&find(&copies, "-mindepth 1 -type d")[0]);
    fs::rename(
        stored,
        copies.join(format!("{VERSION}-{}", env!("TFGPU_CAP_HASH"))),
    )
    .unwrap();

    let _jobs = [0, 1].map(|gpu| host.job(&format!("--memory 8GiB --devices {gpu}")));
    assert_eq!(
        column(&host.status()["leases"], "limit"),
        ["capped", "advisory"]
    );
}
