//! The annotations and the config keys.

use super::{Names, assert_none_is_lost, flags_on, section};
use crate::support::engines::isolated;
use crate::support::*;

/// Between them, these use every released annotation. The last four keys have no flag, so the
/// released program cannot list them.
const REQUESTS: [&str; 19] = [
    "fraction=1/4",
    "memory=8GiB",
    "count=2",
    "min-free=40GiB",
    "devices=1",
    "model=t4",
    "fraction=25%;policy=pack",
    "fraction=0.25;allow-growth=no",
    "fraction=0.25;autoload=no",
    "fraction=0.25;cap=no",
    "fraction=0.25;compat=true",
    "fraction=0.25;committable=true",
    "count=3;fallback=cpu",
    "fraction=0.25;time=1h",
    "fraction=0.25;user=nobody",
    "fraction=0.25;containers=main",
    "fraction=0.25;containers=side",
    "fraction=0.25;lease=0123456789abcdef",
    "fraction=0.25;assigned=main=GPU-a01",
];

/// What a container gets on an idle host, as lines such as `devices=1 gets TFGPU_GPUS=…`.
fn effects_of(host: &Host, recorded_spec: &str, request: &str) -> Vec<String> {
    let outcome = host.precreate(&spec(recorded_spec, request));
    let mut effects = vec![outcome.status.to_string()];
    if outcome.status.success() {
        let spec = json(&outcome.stdout);
        for name in [
            "TFGPU_GPUS",
            "TFGPU_MEMORY_MIB",
            "CUDA_VISIBLE_DEVICES",
            "TF_FORCE_GPU_ALLOW_GROWTH",
            "PYTHONPATH",
        ] {
            let value = env_of(&spec, name).unwrap_or("(unset)");
            effects.push(format!("{name}={value}"));
        }
        let has_smi = source_of(&spec, "/usr/bin/nvidia-smi").is_some();
        effects.push(format!("a mount in /usr: {has_smi}"));
    }
    for lease in host.leases() {
        effects.push(format!("the limit {}", lease["limit"]));
        effects.push(format!("the user {}", lease["user"]));
        effects.push(format!("a time limit: {}", lease["seconds_left"].is_u64()));
        host.tfgpu("release --force")
            .arg(lease["id"].as_str().unwrap())
            .ok();
    }
    effects
        .iter()
        .map(|effect| format!("{recorded_spec} with {request} gets {effect}"))
        .collect()
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_annotation_has_the_same_effect() {
    isolated(|| {
        let mut host = Host::upgradable(2).playing_cuda();
        host.configure_monitor("enforce = 'library'");
        host.change(|scenario| {
            scenario.cards[1].name = "Tesla T4".into();
            scenario.cards[1].capacity = 15_000;
        });
        let help = host.tfgpu("explain --help").ok();
        let request_flags: Vec<String> = section(&help, "Request").flat_map(flags_on).collect();
        assert!(!request_flags.is_empty(), "{help}");
        for flag in request_flags {
            assert_has(
                &REQUESTS.join(";"),
                &flag.trim_start_matches('-').replace(" VALUE", "="),
            );
        }

        let examples = [
            "podman-5 with memory=8GiB gets TFGPU_MEMORY_MIB=8192",
            r#"podman-5 with memory=8GiB gets the limit "capped""#,
            r#"podman-5 with fraction=0.25;cap=no gets the limit "advisory""#,
            "podman-5 with fraction=0.25;time=1h gets a time limit: true",
            r#"podman-5 with fraction=0.25;user=nobody gets the user "nobody""#,
            "containerd-1.7-container with fraction=0.25;containers=side gets TFGPU_GPUS=(unset)",
        ];
        assert_none_is_lost(&examples, || {
            let _monitor = host.monitor();
            let mut effects = Names::new();
            for request in REQUESTS {
                effects.extend(effects_of(&host, "podman-5", request));
                effects.extend(effects_of(&host, "containerd-1.7-container", request));
            }
            // The changelog says that an amount of memory now takes the smaller card.
            effects.retain(|effect| !effect.contains("memory=8GiB gets TFGPU_GPUS"));
            effects
        });
    });
}

/// With the paths that `Host::configure` writes, these are all the released keys. The released program
/// cannot list them, but it refuses any other.
const SETTINGS: &str = r#"
runtime = "crun"
policy = "pack"
keep_whole = 1
min_free = "2GiB"
idle_below = "128MiB"
context_reserve = "0MiB"
enforce = "off"
nvml_timeout = "40s"
pending_timeout = "5m"
lock_timeout = "30s"
restart_grace = "1m"
require_user = false
unannotated = "whole"
log = "debug"
queue.order = "fifo"
queue.priority_after = "2h"
queue.backfill = "off"
queue.limit = 10
queue.limit_per_user = 5
monitor.interval = "5s"
history.keep = "2y"
reclaim.max_time = "8h"
reclaim.idle_after = "1h"
reclaim.idle_when = "always"
reclaim.over_share = "stop"
reclaim.notice = "5m"
reclaim.terminals = false
reclaim.notify = "/bin/true"
reclaim.exempt = ["nobody", "@staff"]
[quota]
default = "unlimited"
[quota.users]
root = 0.5
[quota.groups]
staff = 1
"#;

#[test]
#[ignore = "needs root and the released programs"]
fn every_config_key_is_still_read() {
    isolated(|| {
        let host = Host::upgradable(2);
        host.configure(SETTINGS);
        for version in [Version::Released, Version::New] {
            version.install();
            let spec = host.grant("fraction=0.25");
            assert_eq!(
                env_of(&spec, "TFGPU_GPUS"),
                Some(host.uuid(0)),
                "{version:?}"
            );
            assert_eq!(env_of(&spec, "TFGPU_FRACTION"), Some("0.25"), "{version:?}");
            assert!(host.leases()[0]["seconds_left"].is_u64(), "{version:?}");
            assert_has(&host.ask("count=1").exits(exit::NO_ROOM), "quota of 0.5");
        }
    });
}
