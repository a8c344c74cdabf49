//! `tfgpu status` and `tfgpu metrics`.

use crate::support::*;

use unicode_width::UnicodeWidthStr;

const NASTY: &str = "a\"b\\c\nd\u{1b}[2J\u{9b}界界界界界界界界界界界界";
const NASTY_AS_TEXT: &str = r#"a"b\c\nd\u{1b}[2J\u{9b}界界界界界界界界界界界界"#;

/// A host with a cordon, an outsider, a sick GPU, a container with a hostile name, and a waiter.
fn busy() -> (Host, [Background; 2]) {
    let mut host = Host::new(4);
    let mut named = spec("podman-5", "fraction=0.5");
    named["hostname"] = NASTY.into();
    let edited = json(&host.precreate(&named).ok());
    let container = sleeper();
    host.run_hook(&edited, "createRuntime", "container", container.pid())
        .ok();
    host.set_processes(0, &[(container.pid(), QUARTER_MIB), (OUTSIDER, 8108)]);
    host.quirk(3, Quirk::Fails("Memory", nvml::GPU_IS_LOST));
    host.tfgpu("cordon 2 --reason").arg(NASTY).ok();
    let waiter = host.job("--count 2 --wait 5m");
    (host, [container, waiter])
}

#[test]
fn the_table_fits_80_columns_and_keeps_names_as_text() {
    let (host, _running) = busy();
    let table = host.tfgpu("status").ok();
    for line in table.lines() {
        assert!(line.width() <= 80, "{table}");
        assert!(!line.contains(char::is_control), "{table}");
    }
    for expected in [
        "Available now: a share of up to 79.1GiB, or 1 whole GPU",
        "[####====!......]",
        r#"a"b\c\nd"#,
        "WAITING",
    ] {
        assert_has(&table, expected);
    }
}

#[test]
fn the_json_has_names_whole_with_their_control_characters_escaped() {
    let (host, _running) = busy();
    assert_eq!(host.leases()[0]["name"], NASTY);
    let text = host.tfgpu("status --json").ok();
    assert!(!text.contains(['\u{1b}', '\u{9b}']));
}

#[test]
fn colour_is_for_a_terminal_that_does_not_refuse_it() {
    let host = Host::new(1);
    for (no_color, coloured) in [("", true), ("1", false)] {
        let mut terminal = Terminal::open();
        host.tfgpu("status")
            .env("NO_COLOR", no_color)
            .env("TERM", "xterm")
            .stdout(terminal.writer())
            .status()
            .unwrap();
        assert_eq!(terminal.shown().contains('\u{1b}'), coloured);
    }
}

#[test]
fn watch_repeats_and_ends_quietly_with_its_pipe() {
    let host = Host::new(1);
    let said = host
        .program("sh", "-c")
        .arg(format!("{TFGPU} status --json --watch 10ms | head -n 3"))
        .run()
        .exits(exit::DONE);
    assert_eq!(
        said.lines()
            .map(|line| json(line)["whole_gpus"].clone())
            .collect::<Vec<_>>(),
        [1, 1, 1]
    );
}

/// Prints each sample as `METRIC LABEL VALUE`, where the label is the lease's name or the GPU.
const PRINT_SAMPLES: &str = "
import sys
from prometheus_client.parser import text_string_to_metric_families
for family in text_string_to_metric_families(sys.stdin.read()):
    for s in family.samples:
        print(s.name, s.labels.get('name', s.labels.get('gpu')), int(s.value))
";

/// The metrics as Prometheus's parser reads them, once its linter has passed them.
fn samples(host: &Host) -> String {
    let file = host.path("tfgpu.prom");
    host.tfgpu("metrics --output").arg(&file).ok();
    let text = read(file);
    host.program(tool("prometheus/usr/bin/promtool"), "check metrics")
        .feed(&text)
        .ok();
    host.program(tool("linters/bin/python"), "-c")
        .arg(PRINT_SAMPLES)
        .feed(&text)
        .ok()
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_reads_the_metrics_and_names_stay_text() {
    let (host, _running) = busy();
    let used = format!(
        "tfgpu_lease_used_bytes {NASTY_AS_TEXT} {}\n",
        QUARTER_MIB * MIB
    );
    let samples = samples(&host);
    for expected in [
        &used,
        "tfgpu_gpu_cordoned 2 1\n",
        "tfgpu_gpu_healthy 3 0\n",
        "tfgpu_waiters None 1\n",
    ] {
        assert_has(&samples, expected);
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn the_metrics_say_when_the_driver_is_down() {
    let (mut host, _running) = busy();
    host.driver_quirk(Quirk::Fails("Init", nvml::DRIVER_NOT_LOADED));
    assert_has(&samples(&host), "tfgpu_up None 0\n");
}

/// A test for `promtool`, in which each series has its present value and each query must find something.
fn promtool_test(metrics: &str, queries: &[String]) -> serde_json::Value {
    let mut series = Vec::new();
    for line in metrics.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.rsplit_once(' ').unwrap();
        let name = match name.split_once('{') {
            Some((name, labels)) => format!(r#"{name}{{instance="host",{labels}"#),
            None => format!(r#"{name}{{instance="host"}}"#),
        };
        series.push(serde_json::json!({"series": name, "values": value}));
    }
    let checks = queries.iter().map(|query| {
        let found = serde_json::json!([{"labels": "{}", "value": 1}]);
        serde_json::json!({"expr": format!("group({query})"), "exp_samples": found})
    });
    let test = serde_json::json!({
        "interval": "1m",
        "input_series": series,
        "promql_expr_test": checks.collect::<Vec<_>>(),
    });
    serde_json::json!({"tests": [test]})
}

#[test]
#[ignore = "needs Prometheus"]
fn every_query_of_the_dashboard_finds_something_in_a_monitored_hosts_metrics() {
    let mut host = Host::new(2);
    host.configure_monitor("");
    let _monitor = host.monitor();
    let busy = host.job("--name busy --devices 0 --time 1h");
    let _idle = host.job("--name idle");
    host.set_processes(0, &[(busy.pid(), 1000)]);
    host.set_work(0, &[(busy.pid(), 100)]);
    until("one is idle", || {
        host.leases()[1]["idle_seconds"].as_u64() > Some(0)
    });
    let samples = samples(&host);
    for expected in [
        "tfgpu_gpu_utilization_ratio 0 1\n",
        "tfgpu_lease_utilization_ratio busy 1\n",
        "tfgpu_lease_utilization_ratio idle 0\n",
        &format!("tfgpu_lease_peak_bytes busy {}\n", 1000 * MIB),
    ] {
        assert_has(&samples, expected);
    }

    let dashboard = json(&read(repo("packaging/grafana.json")));
    let panels = items(&dashboard["panels"]).iter();
    let queries = panels.flat_map(|panel| column(&panel["targets"], "expr"));
    let queries: Vec<String> = queries
        .map(|query| query.replace("$instance", ".*"))
        .collect();
    assert!(!queries.is_empty());
    let test = promtool_test(&read(host.path("tfgpu.prom")), &queries);
    write(host.path("test.yaml"), test.to_string());
    let mut promtool = host.program(tool("prometheus/usr/bin/promtool"), "test rules");
    promtool.arg(host.path("test.yaml")).ok();
}

#[test]
fn waiters_are_shown_with_their_ids_and_users_with_their_quotas() {
    let host = Host::new(2);
    let me = own_user_name();
    host.configure(&format!("quota.users.{me:?} = 1"));
    let _running = host.job("--fraction 0.25");
    let _waiter = host.job("--wait 5m --name train");
    let table = host.tfgpu("status").ok();
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    let id = host.id_of("train");
    assert_has(&words, &format!("{} {me:.10} train 1 count=1", &id[..8]));
    assert_has(&words, "waiting for quota, so others may pass it");
    assert_has(&words, &format!("QUOTA LEASES WAITING {me} 0.25 1.00 1 1"));
    let user = &host.status()["users"][0];
    assert_eq!(user["held"], 0.25);
    assert_eq!(user["quota"], 1.0);
}

#[test]
fn a_capped_lease_that_is_clearly_over_its_share_has_escaped() {
    let mut host = cap::capping_host(1);
    let job = host.job("--memory 2GiB");
    for (used_mib, has_escaped, limit) in [(2100, false, " capped "), (9000, true, " escaped ")] {
        host.set_processes(0, &[(job.pid(), used_mib)]);
        assert_eq!(host.leases()[0]["escaped_cap"] == true, has_escaped);
        assert_eq!(host.leases()[0]["limit"], "capped");
        assert_has(&host.tfgpu("status").ok(), limit);
    }
}

#[test]
fn a_lease_that_uses_a_gpu_outside_its_own_has_escaped() {
    let mut host = cap::capping_host(2);
    let job = host.job("--memory 2GiB --devices 0");
    host.set_processes(1, &[(job.pid(), 1000)]);
    assert_eq!(host.leases()[0]["other_gpus"], json("[1]"));
    let shown = host.tfgpu("status").ok();
    assert_has(&shown, " escaped ");
    assert_has(&shown, "it uses GPU 1, which is outside its lease");
}
