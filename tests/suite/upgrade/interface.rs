//! Every name that the released version offers is still there. Wherever the released program can
//! list its names, the tests take them from it.

use super::wired_podman;
use crate::support::engines::isolated;
use crate::support::mig::MigDevice;
use crate::support::selftest::selftest;
use crate::support::*;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;

type Names = BTreeSet<String>;

/// Lists names with the released programs and then with the new ones, which must lack none.
/// The `examples` are released names, and prove that the listing finds what it should.
#[track_caller]
fn assert_none_is_lost(examples: &[&str], list: impl Fn() -> Names) {
    Version::Released.install();
    let released = list();
    Version::New.install();
    assert_all_kept(examples, &released, &list());
}

#[track_caller]
fn assert_all_kept(examples: &[&str], released: &Names, new: &Names) {
    for example in examples {
        assert!(
            released.contains(*example),
            "{example:?} is not among {released:#?}"
        );
    }
    let lost: Vec<_> = released.difference(new).collect();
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

fn help_of(program: &Path, command: &str) -> String {
    let mut program = std::process::Command::new(program);
    program.words(command).arg("--help").ok()
}

/// A command of a released program, and all the commands below it.
fn commands_from(released: &Path, command: &str) -> Vec<String> {
    let mut commands = vec![command.to_owned()];
    for line in section(&help_of(released, command), "Commands:") {
        let name = line.split_whitespace().next().unwrap();
        if name != "help" {
            commands.extend(commands_from(released, format!("{command} {name}").trim()));
        }
    }
    commands
}

/// Each flag and choice of these commands, such as `usage --by VALUE` and `usage day`.
fn command_lines(program: &Path, commands: &[String]) -> Names {
    let mut lines = Names::new();
    for command in commands {
        let help = help_of(program, command);
        let mut words: Vec<String> = help.lines().flat_map(flags_on).collect();
        for rest in help.split("[possible values: ").skip(1) {
            let (choices, _) = rest.split_once(']').unwrap();
            words.extend(choices.split(',').map(|choice| choice.trim().to_owned()));
        }
        lines.extend(words.iter().map(|word| format!("{command} {word}")));
    }
    lines
}

/// The new program is asked for each command by name, because its own list may hide some.
#[track_caller]
fn assert_command_lines_are_kept(examples: &[&str], released: &Path, new: &Path) {
    let commands = commands_from(released, "");
    assert_all_kept(
        examples,
        &command_lines(released, &commands),
        &command_lines(new, &commands),
    );
}

#[test]
#[ignore = "needs the released programs"]
fn every_command_and_flag_is_kept() {
    assert_command_lines_are_kept(
        &["hook bind --state-dir VALUE", "logs -f", "usage day"],
        &tool("released/tfgpu"),
        TFGPU.as_ref(),
    );
}

#[cfg(feature = "cluster")]
#[test]
#[ignore = "needs the released programs"]
fn every_command_and_flag_for_clusters_is_kept() {
    assert_command_lines_are_kept(
        &["report --host-root VALUE"],
        &tool("released/tfgpu-cluster"),
        env!("CARGO_BIN_EXE_tfgpu-cluster").as_ref(),
    );
}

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

/// Adds the path of each value, and its type if it has one, such as `.gpus[].index: number`.
fn add_fields(fields: &mut Names, path: &str, value: &Value) {
    fields.insert(path.to_owned());
    let kind = match value {
        Value::Null => return,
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

/// A host whose status has all its optional fields, and the processes that keep it so.
fn busy_host() -> (Host, Vec<Background>) {
    let mut host = Host::upgradable(5);
    host.configure_monitor("restart_grace = '1h'\nreclaim.over_share = 'stop'");
    host.partition(3, &[MigDevice::new(0, "1g.10gb", 9728)]);
    let _monitor = host.monitor();

    let (_, container) = host.start("fraction=0.25;devices=0;time=1h");
    let mut processes = vec![
        host.job("--devices 1"),
        host.job("--devices 1 --wait 1h"),
        host.job("--devices 3:0"),
        host.job("--devices 2 --fraction 0.5"),
        host.job("--devices 2 --wait 1h"),
    ];
    let mut leaves_work = host.tfgpu("run --fraction 0.1 --devices 0 sh -c");
    leaves_work.arg("$0 &").arg(host.work()).ok();
    let pod = spec("containerd-1.7-container", "fraction=0.1;devices=0");
    let pod = json(&host.precreate(&pod).ok());
    let stopped = sleeper();
    host.run_hook(&pod, "createRuntime", "stopped", stopped.pid())
        .ok();
    drop(stopped);
    host.ask("count=9").exits(exit::NO_ROOM);

    host.tfgpu("cordon 2 --reason repair").ok();
    host.tfgpu("reserve 4 --for nobody --until 1d").ok();
    let outsider = sleeper();
    host.set_processes(0, &[(container.pid(), 30_000), (outsider.pid(), 2000)]);
    host.set_work(0, &[(container.pid(), 50)]);
    write(host.path("state/0123456789abcdef.lease"), "not a record");
    processes.extend([container, outsider]);
    (host, processes)
}

/// Starts the installed version's monitor, and waits until it has measured the leases of `busy_host`.
fn measuring(host: &Host) -> Background {
    let monitor = host.monitor();
    host.await_samples(3);
    until("it warns", || host.leases()[0]["warning"].is_object());
    monitor
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_field_of_the_status_is_kept() {
    isolated(|| {
        let (host, _processes) = busy_host();
        let examples = [
            ".gpus[].mig_index: number",
            ".gpus[].outsiders[].pid: number",
            ".gpus[].reserved.until: number",
            ".vanished: array",
            ".leases[].in_background: boolean",
            ".leases[].peak_bytes: number",
            ".leases[].idle_seconds: number",
            ".leases[].warning.stop_in_seconds: number",
            ".leases[].gpus[].mig_index: number",
            ".waiters[].obstacle: string",
            ".resting[].seconds_left: number",
            ".users[].held: number",
            ".ignored[]: string",
        ];
        assert_none_is_lost(&examples, || {
            let _monitor = measuring(&host);
            fields_of(&host.status())
        });
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_field_of_history_is_kept() {
    isolated(|| {
        let (host, _processes) = busy_host();
        let examples = [
            "[].gpus[].mig_index: number",
            "[].peak_bytes: number",
            "[].detail: string",
        ];
        assert_none_is_lost(&examples, || {
            let _monitor = measuring(&host);
            fields_of(&host.history().into())
        });
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_field_and_column_of_usage_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1);
        let _job = host.job("");
        assert_none_is_lost(&[".rows[].idle_hours: number", "idle_hours"], || {
            host.tfgpu("monitor --once").ok();
            let mut names = fields_of(&json(&host.tfgpu("usage --json").ok()));
            let table = host.tfgpu("usage --csv").ok();
            names.extend(table.lines().next().unwrap().split(',').map(String::from));
            names
        });
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_field_of_a_notice_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1);
        host.configure_monitor(&host.notify_setting());
        assert_none_is_lost(&["[].event: string"], || {
            write(host.path("notify.log"), "");
            let _monitor = host.monitor();
            host.tfgpu("run --name brief --time 2s sleep 600").run();
            until("the stop is told", || {
                host.notices("brief").contains(&"stop time_limit".into())
            });
            fields_of(&read(host.path("notify.log")).lines().map(json).collect())
        });
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_field_and_step_of_the_selftest_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1).playing_cuda();
        assert_none_is_lost(&[".context_bytes: number", "the step memory"], || {
            let findings = json(&selftest(&host).run().stdout);
            let mut names = fields_of(&findings);
            for name in column(&findings["steps"], "name") {
                names.insert(format!("the step {name}"));
            }
            names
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
        let mut host = Host::upgradable(1);
        host.tfgpu("install podman docker cri-o containerd").ok();
        // Only a check that warns or fails has a remedy.
        host.quirk(0, Quirk::NoPersistenceMode);
        assert_none_is_lost(&[".checks[].remedy: string"], || {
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
        let room = format!("tfgpu_gpu_room_bytes{{{labels}}}");
        let examples = [
            &room,
            "# TYPE tfgpu_lease_peak_bytes gauge",
            "# TYPE tfgpu_lease_time_left_seconds gauge",
        ];
        assert_none_is_lost(&examples, || {
            let _monitor = measuring(&host);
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
        let host = Host::upgradable(1);
        let podman = wired_podman(&host);
        assert_none_is_lost(&["TFGPU_FRACTION"], || {
            variables(&podman.shell(QUARTER, "env").ok())
        });
    });
}

#[test]
#[ignore = "needs root and the released programs"]
fn every_variable_of_a_job_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1);
        assert_none_is_lost(&["TFGPU_FRACTION"], || {
            variables(&host.tfgpu("run --fraction 0.25 env").ok())
        });
    });
}

#[test]
#[ignore = "needs root, Podman and the released programs"]
fn every_path_in_a_container_is_kept() {
    isolated(|| {
        let host = Host::upgradable(1);
        let podman = wired_podman(&host);
        let script = "find /run/tfgpu /usr /dev/nvidia*";
        assert_none_is_lost(&["/run/tfgpu/lib/libcuda.so"], || {
            podman
                .shell(QUARTER, script)
                .ok()
                .lines()
                .map(str::to_owned)
                .collect()
        });
    });
}
