//! Containers' leases, and the files beside them.

use super::{GIB, restore};
use crate::support::*;
use crate::upgrade::assert_includes;
use serde_json::{Value, json};
use std::time::Duration;

const PODS_CONTAINER: &str = "c0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0ffeec0de";
const RUNTIME_ROOT: &str = "/run/runc";
/// The `restart_grace` with which the stopped containers were started, in seconds.
const GRACE: u64 = 600;
const HOUR: u64 = 3600;

#[test]
fn a_pods_lease_keeps_its_shares() {
    for (fixture, id) in [
        ("e737293/pod", "bf5cb92f20c5e660"),
        ("ddffc2b/pod", "e44f17b58f1c0fba"),
    ] {
        let host = Host::new(2);
        let work = restore(&host, fixture);
        let share = |index| json!({"uuid": host.uuid(index), "share_bytes": QUARTER_MIB * MIB});
        let lease = json!({
            "id": id, "state": "bound", "name": "default/p/train", "user": own_user_name(),
            "container": PODS_CONTAINER, "pod": "004dfa70-4cf2-4ad0-a79e-a6b047a9d6f5",
            "pid": work[0].pid(), "job": false, "limit": "advisory", "confined": true,
            "gpus": [share(0), share(1)],
        });
        assert_includes(&host.status(), &json!({"leases": [lease], "ignored": []}));
        host.ask("fraction=0.76").exits(exit::NO_ROOM);
    }
}

/// The env of a process that `exec` starts with `env` in the host's only container.
fn env_of_exec(host: &Host, runtime_root: &str, env: &[&str]) -> Value {
    host.configure("runtime = '/bin/true'");
    let process = host.path("process.json");
    write(&process, json!({"env": env}).to_string());
    host.program(RUNTIME, &format!("--root {runtime_root} exec --process"))
        .arg(&process)
        .arg(host.leases()[0]["container"].as_str().unwrap())
        .ok();
    json!({"process": json(&read(process))})
}

#[test]
fn exec_gets_the_env_that_its_container_was_started_with() {
    for (fixture, id, fraction, libraries) in [
        (
            "e737293/pod",
            "bf5cb92f20c5e660",
            "0.24368524913665515",
            "/app:/run/tfgpu/lib",
        ),
        (
            "ddffc2b/pod",
            "e44f17b58f1c0fba",
            "0.2373704982733103",
            "/run/tfgpu/lib:/app",
        ),
    ] {
        let host = Host::new(2);
        let _work = restore(&host, fixture);
        let own = [
            "PYTHONPATH=/app",
            "LD_LIBRARY_PATH=/app",
            "TF_DEVICE_MIN_SYS_MEMORY_IN_MB=1",
        ];
        let exec = env_of_exec(&host, RUNTIME_ROOT, &own);
        let uuids = format!("{},{}", host.uuid(0), host.uuid(1));
        for (name, value) in [
            ("CUDA_VISIBLE_DEVICES", Some("0,1")),
            ("CUDA_DEVICE_ORDER", Some("PCI_BUS_ID")),
            ("NVIDIA_VISIBLE_DEVICES", Some("void")),
            ("TF_FORCE_GPU_ALLOW_GROWTH", Some("false")),
            ("TFGPU_GPUS", Some(&uuids)),
            ("TFGPU_MEMORY_MIB", Some("20270")),
            ("TFGPU_FRACTION", Some(fraction)),
            ("TFGPU_CONFIG_PROTO", Some("/run/tfgpu/config.pb")),
            ("TFGPU_LEASE", Some(id)),
            ("PYTHONPATH", Some("/run/tfgpu/python:/app")),
            ("LD_LIBRARY_PATH", Some(libraries)),
            ("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", None),
        ] {
            assert_eq!(env_of(&exec, name), value, "{name} of {fixture}");
        }
    }
}

#[test]
fn a_container_of_the_same_id_under_another_runtime_root_gets_no_env() {
    for fixture in ["e737293/pod", "ddffc2b/pod"] {
        let host = Host::new(2);
        let _work = restore(&host, fixture);
        let exec = env_of_exec(&host, "/run/other", &["A=b"]);
        assert_eq!(exec["process"]["env"], json!(["A=b"]), "{fixture}");
    }
}

#[test]
fn exec_may_choose_among_its_containers_gpus() {
    let host = Host::new(2);
    let _work = restore(&host, "ddffc2b/pod");
    let exec = env_of_exec(&host, RUNTIME_ROOT, &["CUDA_VISIBLE_DEVICES=1"]);
    assert_eq!(env_of(&exec, "CUDA_VISIBLE_DEVICES"), Some("1"));
}

#[test]
fn exec_in_a_capped_container_gets_the_tripwire() {
    let host = Host::new(2);
    let _work = restore(&host, "ddffc2b/restarted");
    assert_eq!(
        env_of(
            &env_of_exec(&host, RUNTIME_ROOT, &[]),
            "CUDA_INJECTION64_PATH"
        ),
        Some("/run/tfgpu/driver/libtfgpu-tripwire.so")
    );
}

#[test]
fn a_container_that_is_not_created_yet_keeps_its_room() {
    for (fixture, limit) in [("e737293/pending", "advisory"), ("ddffc2b/pending", "hard")] {
        let host = Host::new(2);
        restore(&host, fixture);
        let lease = json!({
            "state": "pending", "name": "notebook", "container": null, "pid": null, "limit": limit,
            "gpus": [{"index": 1, "share_bytes": 8 * GIB}],
        });
        assert_includes(&host.status()["leases"], &json!([lease]));
        host.ask("devices=1").exits(exit::NO_ROOM);
    }
}

#[test]
fn a_capped_container_is_still_capped() {
    let host = Host::new(2);
    let _work = restore(&host, "ddffc2b/restarted");
    let lease = json!({
        "name": "train", "limit": "capped", "gpus": [{"index": 1, "share_bytes": 8 * GIB}],
    });
    assert_includes(&host.status()["leases"], &json!([lease]));
}

#[test]
fn an_extended_time_limit_counts_from_the_containers_first_start() {
    const SECONDS_BEFORE_RESTART: u64 = 20;
    let host = Host::new(2);
    let _work = restore(&host, "ddffc2b/restarted");
    let left = host.leases()[0]["seconds_left"].as_u64().unwrap();
    assert!(
        (2 * HOUR..3 * HOUR - SECONDS_BEFORE_RESTART).contains(&left),
        "{left}"
    );
}

#[test]
fn a_restarted_container_is_still_known_by_its_first_id() {
    let host = Host::new(2);
    let _work = restore(&host, "ddffc2b/restarted");
    let said = host.tfgpu("extend 0695a79ef3da6ff9 1h").ok();
    assert_has(&said, "now has 4h in total");
}

#[test]
fn a_stopped_containers_room_is_kept_unless_its_user_has_waived_it() {
    let host = Host::new(2);
    drop(restore(&host, "ddffc2b/resting"));
    let status = host.status();
    let resting = json!({"id": "f3794042258c1ec3", "name": "resting"});
    assert_includes(
        &status,
        &json!({"leases": [], "resting": [resting], "ignored": []}),
    );
    // Docker may be pausing before it restarts the container, which adds to the grace.
    let left = status["resting"][0]["seconds_left"].as_u64().unwrap();
    assert!(left > GRACE, "{left}");
}

#[test]
fn the_grace_of_a_container_that_was_seen_to_stop_is_running_out() {
    const PAUSE: u64 = 2;
    let host = Host::new(2);
    drop(restore(&host, "ddffc2b/stopped"));
    std::thread::sleep(Duration::from_secs(PAUSE));
    let resting = &host.status()["resting"];
    assert_eq!(column(resting, "name"), ["stopped"]);
    let left = resting[0]["seconds_left"].as_u64().unwrap();
    assert!((GRACE / 2..=GRACE - PAUSE).contains(&left), "{left}");
}
