//! The reference's tables of JSON fields and metrics list exactly what the programs print. Unit tests in
//! `src/commands` check its annotations, commands and config keys.

use crate::support::manual::{code_spans, table};
use crate::support::mig::MigDevice;
use crate::support::selftest::{findings, selftest};
use crate::support::*;
use serde_json::Value;
use std::collections::BTreeSet;

type Names = BTreeSet<String>;

/// Their keys are those of the annotations, and not fields.
const REQUESTS: [&str; 2] = ["waiters[].request", "[].request"];

/// A row is either "`a`, `b`", or "`parent` with `a`, `b`".
fn documented_fields(command: &str) -> Names {
    let mut fields = Names::new();
    for row in table("reference.md", &format!("`tfgpu {command} --json`")) {
        let (prefix, names) = match row[0].split_once(" with ") {
            Some((parent, names)) => (format!("{}.", parent.trim_matches('`')), names),
            None => (String::new(), row[0].as_str()),
        };
        fields.extend(code_spans(names).map(|name| format!("{prefix}{name}")));
    }
    fields
}

/// The path of each field that has no fields of its own, such as `gpus[].index`.
fn printed_fields(path: &str, value: &Value) -> Names {
    match value {
        Value::Object(fields) if !REQUESTS.contains(&path) => fields
            .iter()
            .flat_map(|(name, value)| {
                printed_fields(format!("{path}.{name}").trim_start_matches('.'), value)
            })
            .collect(),
        Value::Array(list) if list.iter().any(Value::is_object) => list
            .iter()
            .flat_map(|item| printed_fields(&format!("{path}[]"), item))
            .collect(),
        _ => Names::from([path.to_owned()]),
    }
}

#[track_caller]
fn assert_documented(command: &str, printed: &Value) {
    let documented = documented_fields(command);
    let mut printed = printed_fields("", printed);
    // A list that is empty in one item shows its fields in another.
    printed.retain(|field| {
        let inside = format!("{field}[].");
        !documented.iter().any(|known| known.starts_with(&inside))
    });
    let differing = Vec::from_iter(documented.symmetric_difference(&printed));
    assert!(differing.is_empty(), "{command}: {differing:?}");
}

/// It has no `--rm`, so its room is kept for a restart.
fn leave_a_stopped_container(host: &Host) {
    let asking = spec("docker-26", "fraction=0.25;devices=1");
    let edited = json(&host.precreate(&asking).ok());
    let container = sleeper();
    for stage in ["createRuntime", "poststop"] {
        host.run_hook(&edited, stage, "container", container.pid())
            .ok();
    }
}

/// A monitored host on which every optional field appears, and the processes that keep it so.
fn busy_host() -> (Host, Vec<Background>) {
    let mut host = Host::with_cuda(4);
    host.configure_monitor("restart_grace = '1h'\nenforce = 'library'");
    host.partition(3, &[MigDevice::new(0, "1g.10gb", 9728)]);
    let monitor = host.monitor();
    let outsider = sleeper();
    let over_its_share = host.job("--devices 0 --memory 2GiB --time 1h");
    let on_mig = host.job("--devices 3:0");
    host.set_processes(0, &[(over_its_share.pid(), 9000), (outsider.pid(), 2000)]);
    host.set_processes(1, &[(over_its_share.pid(), 100)]);

    let mut daemon = host.tfgpu("run --devices 0 --up-to 4GiB -- setsid --fork");
    daemon.arg(host.work()).ok();
    leave_a_stopped_container(&host);
    host.tfgpu("reserve 1 --until 1d --for")
        .arg(own_user_name())
        .ok();
    host.tfgpu("reserve 1 --from 2d --until 3d --for nobody")
        .ok();
    host.tfgpu("cordon 1 --at 9d").ok();
    host.tfgpu("cordon 2").ok();
    let waiter = host.job("--devices 2 --wait 5m");
    host.submit("--devices 2 --each n=1..3", "echo {n}");

    until("the monitor has warned, and has seen a lease idle", || {
        let fields = printed_fields("", &host.status());
        ["warning.reason", "idle_seconds", "in_background"]
            .iter()
            .all(|field| fields.contains(&format!("leases[].{field}")))
    });
    (
        host,
        vec![monitor, outsider, over_its_share, on_mig, waiter],
    )
}

#[test]
fn the_fields_of_status() {
    let (host, _processes) = busy_host();
    assert_documented("status", &host.status());
}

#[test]
fn the_fields_of_jobs_history_and_usage() {
    let (host, _processes) = busy_host();
    until("some hours are counted", || !host.usage("").is_empty());
    for command in ["jobs", "history", "usage"] {
        assert_documented(command, &json(&host.tfgpu(command).arg("--json").ok()));
    }
}

#[test]
fn the_fields_of_doctor() {
    let host = Host::new(1);
    assert_documented("doctor", &json(&host.doctor().arg("--json").run().stdout));
}

#[test]
fn the_fields_of_selftest() {
    let host = Host::with_cuda(1);
    assert_documented("selftest", &findings(&mut selftest(&host)));
}

/// A metric with the names of its labels, such as `tfgpu_gpu_healthy gpu uuid model`.
fn series(sample: &str) -> String {
    let (series, _value) = sample.rsplit_once(' ').unwrap();
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let labels = labels.split(',').filter_map(|pair| pair.split_once('='));
    let mut words = vec![name];
    words.extend(labels.map(|(label, _value)| label));
    words.join(" ")
}

#[test]
fn the_metrics_and_their_labels() {
    let mut documented = Names::new();
    for row in table("reference.md", "Metrics") {
        for name in code_spans(&row[0]) {
            let words = Vec::from_iter([name].into_iter().chain(code_spans(&row[1])));
            documented.insert(format!("tfgpu_{}", words.join(" ")));
        }
    }
    let (host, _processes) = busy_host();
    let metrics = host.tfgpu("metrics").ok();
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    assert_eq!(documented, samples.map(series).collect());
    assert_eq!(documented.len(), metrics.matches("# TYPE").count());
}
