//! Every name that the released version offers is still there. Wherever the released program can
//! list its names, the tests take them from it.

use super::wired_podman;
use crate::support::engines::isolated;
use crate::support::*;
use serde_json::Value;
use std::collections::BTreeSet;

type Names = BTreeSet<String>;

/// Lists names with the released programs and then with the new ones, which must lack none.
/// `example` is one of the released names, and proves that the listing finds what it should.
#[track_caller]
fn assert_none_is_lost(example: &str, list: impl Fn() -> Names) {
    Version::Released.install();
    let released = list();
    assert!(
        released.contains(example),
        "{example:?} is not among {released:#?}"
    );
    Version::New.install();
    let new = list();
    let lost: Vec<_> = released.difference(&new).collect();
    assert!(
        lost.is_empty(),
        "the new version lacks {lost:#?}, and has {new:#?}"
    );
}

/// The lines under a heading of a help text.
fn section<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    help.lines()
        .skip_while(move |line| !line.starts_with(heading))
        .skip(1)
        .take_while(|line| !line.is_empty())
}

/// The flags that a line of a help text defines. One that takes a value ends in ` VALUE`.
fn flags_on(line: &str) -> Vec<String> {
    let usage = line.trim_start().split("  ").next().unwrap();
    if !usage.starts_with('-') {
        return Vec::new();
    }
    let value = if usage.contains('<') { " VALUE" } else { "" };
    let flags = usage.split([' ', ',']).filter(|word| word.starts_with('-'));
    flags.map(|flag| format!("{flag}{value}")).collect()
}

/// Each flag and choice of a command, and of all the commands below it.
fn command_lines(host: &Host, command: &str) -> Names {
    let help = host.tfgpu(&format!("{command} --help")).ok();
    let mut words: Vec<String> = help.lines().flat_map(flags_on).collect();
    for rest in help.split("[possible values: ").skip(1) {
        let (choices, _) = rest.split_once(']').unwrap();
        words.extend(choices.split(',').map(|choice| choice.trim().to_owned()));
    }
    let mut lines: Names = words
        .iter()
        .map(|word| format!("tfgpu{command} {word}"))
        .collect();
    for line in section(&help, "Commands:") {
        let subcommand = line.split_whitespace().next().unwrap();
        if subcommand != "help" {
            lines.extend(command_lines(host, &format!("{command} {subcommand}")));
        }
    }
    lines
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_command_and_flag_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1, Version::Released);
        assert_none_is_lost("tfgpu hook bind --state-dir VALUE", || {
            command_lines(&host, "")
        });
    });
}

/// Between them, these use every released annotation. The last three keys have no flag, so the
/// released program cannot list them.
const REQUESTS: [&str; 14] = [
    "fraction=1/4",
    "memory=8GiB",
    "count=2",
    "min-free=40GiB",
    "devices=1",
    "model=t4",
    "fraction=25%;policy=pack",
    "fraction=0.25;allow-growth=no",
    "fraction=0.25;autoload=no",
    "count=3;fallback=cpu",
    "fraction=0.25;containers=main",
    "fraction=0.25;containers=side",
    "fraction=0.25;lease=0123456789abcdef",
    "fraction=0.25;assigned=main=GPU-a01",
];

/// What a pod's container `main` gets on an idle host, as lines such as `devices=1 gets TFGPU_GPUS=…`.
fn effects_of(host: &Host, request: &str) -> Vec<String> {
    let spec = json(
        &host
            .precreate(&spec("containerd-1.7-container", request))
            .ok(),
    );
    for lease in host.leases() {
        host.tfgpu("release --force")
            .arg(lease["id"].as_str().unwrap())
            .ok();
    }
    [
        "TFGPU_GPUS",
        "TFGPU_MEMORY_MIB",
        "CUDA_VISIBLE_DEVICES",
        "TF_FORCE_GPU_ALLOW_GROWTH",
        "PYTHONPATH",
    ]
    .iter()
    .map(|name| {
        format!(
            "{request} gets {name}={}",
            env_of(&spec, name).unwrap_or("(unset)")
        )
    })
    .collect()
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_annotation_has_the_same_effect() {
    isolated(|| {
        let mut host = Host::upgradable(2, Version::Released);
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

        assert_none_is_lost("memory=8GiB gets TFGPU_MEMORY_MIB=8192", || {
            REQUESTS
                .iter()
                .flat_map(|request| effects_of(&host, request))
                .collect()
        });
    });
}

/// With the four paths that `Host::configure` writes, these are all the released keys. The released
/// program cannot list them, but it refuses any other.
const SETTINGS: &str = r#"
runtime = "crun"
policy = "pack"
min_free = "2GiB"
idle_below = "128MiB"
context_reserve = "0MiB"
enforce = "off"
nvml_timeout = "40s"
pending_timeout = "5m"
lock_timeout = "30s"
[quota]
default = "unlimited"
[quota.users]
root = 0.5
"#;

#[test]
#[ignore = "needs root and the released programs"]
fn every_config_key_is_still_read() {
    isolated(|| {
        let host = Host::upgradable(2, Version::Released);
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
            assert_has(&host.ask("count=1").exits(exit::NO_ROOM), "quota of 0.5");
        }
    });
}

/// Adds the path and type of each value, such as `.gpus[].index: number`.
fn add_fields(fields: &mut Names, path: &str, value: &Value) {
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(values) => {
            for value in values {
                add_fields(fields, &format!("{path}[]"), value);
            }
            "array"
        }
        Value::Object(values) => {
            for (name, value) in values {
                add_fields(fields, &format!("{path}.{name}"), value);
            }
            "object"
        }
    };
    fields.insert(format!("{path}: {kind}"));
}

fn fields_of(value: &Value) -> Names {
    let mut fields = Names::new();
    add_fields(&mut fields, "", value);
    fields
}

/// A host whose status has something in every list, and the processes that keep it so.
fn busy_host() -> (Host, Vec<Background>) {
    let mut host = Host::upgradable(3, Version::Released);
    let (_, container) = host.start("fraction=0.25;devices=0");
    let job = host.job("--devices 1");
    let waiter = host.job("--devices 1 --wait 5m");
    let outsider = sleeper();
    host.tfgpu("cordon 2 --reason repair").ok();
    host.change(|scenario| {
        scenario.cards[0].processes = vec![(container.pid(), 1000), (outsider.pid(), 2000)];
    });
    write(host.path("state/0123456789abcdef.lease"), "not a record");
    (host, vec![container, job, waiter, outsider])
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_field_of_the_status_is_kept() {
    isolated(|| {
        let (host, _processes) = busy_host();
        let status = host.status();
        for list in ["gpus", "leases", "waiters", "ignored"] {
            assert!(
                !items(&status[list]).is_empty(),
                "{list} shows no fields in {status}"
            );
        }
        assert_none_is_lost(".gpus[].outsiders[].pid: number", || {
            fields_of(&host.status())
        });
    });
}

fn doctors_fields_and_checks(host: &Host) -> Names {
    let report = json(&host.tfgpu("doctor --json").run().stdout);
    let mut names = fields_of(&report);
    names.extend(
        column(&report["checks"], "name")
            .iter()
            .map(|name| format!("the check {name}")),
    );
    names
}

#[test]
#[ignore = "needs root, Podman and the released programs"]
fn every_field_and_check_of_the_doctor_is_kept() {
    isolated(|| {
        let mut host = Host::upgradable(1, Version::Released);
        host.tfgpu("install podman docker cri-o containerd").ok();
        // Only a check that warns or fails has a remedy.
        host.quirk(0, Quirk::NoPersistenceMode);
        assert_none_is_lost(".checks[].remedy: string", || {
            doctors_fields_and_checks(&host)
        });
    });
}

/// Each metric's type, and each series without its value.
fn metrics(host: &Host) -> Names {
    let mut names = Names::new();
    for line in host.tfgpu("metrics").ok().lines() {
        if line.starts_with("# TYPE") {
            names.insert(line.to_owned());
        } else if !line.starts_with('#') {
            let (series, _value) = line.rsplit_once(' ').unwrap();
            names.insert(series.to_owned());
        }
    }
    names
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_metric_and_label_is_kept() {
    isolated(|| {
        let (host, _processes) = busy_host();
        let labels = format!(
            r#"gpu="0",uuid="{}",model="{}""#,
            host.uuid(0),
            host.scenario.cards[0].name
        );
        assert_none_is_lost(&format!("tfgpu_gpu_room_bytes{{{labels}}}"), || {
            metrics(&host)
        });
    });
}

/// The names in the output of `env`.
fn variables(env: &str) -> Names {
    env.lines()
        .filter_map(|line| line.split_once('='))
        .map(|(name, _)| name.to_owned())
        .collect()
}

const QUARTER: &str = "--annotation tfgpu.fraction=0.25";

#[test]
#[ignore = "needs root, Podman and the released programs"]
fn every_variable_of_a_container_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1, Version::Released);
        let podman = wired_podman(&host);
        assert_none_is_lost("TFGPU_FRACTION", || {
            variables(&podman.shell(QUARTER, "env").ok())
        });
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_variable_of_a_job_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1, Version::Released);
        assert_none_is_lost("TFGPU_FRACTION", || {
            variables(&host.tfgpu("run --fraction 0.25 env").ok())
        });
    });
}

#[test]
#[ignore = "needs root, Podman and the released programs"]
fn every_path_in_a_container_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1, Version::Released);
        let podman = wired_podman(&host);
        let script = "find /run/tfgpu /usr /dev/nvidia*";
        assert_none_is_lost("/run/tfgpu/lib/libcuda.so", || {
            podman
                .shell(QUARTER, script)
                .ok()
                .lines()
                .map(str::to_owned)
                .collect()
        });
    });
}
