//! What programs read from tfgpu: JSON fields, CSV columns and metrics.

use super::{Names, assert_none_is_lost};
use crate::support::engines::isolated;
use crate::support::mig::MigDevice;
use crate::support::selftest::selftest;
use crate::support::*;
use serde_json::Value;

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
            let mut names = metrics(&host);
            // The changelog says that a cordoned GPU is no longer opened for these.
            for figure in [
                "capacity_bytes",
                "outside_bytes",
                "room_bytes",
                "used_bytes",
                "utilization_ratio",
            ] {
                names.retain(|name| !name.starts_with(&format!("tfgpu_gpu_{figure}{{gpu=\"2\"")));
            }
            names
        });
    });
}
