//! The monitor's files, and history.

use super::{GIB, restore};
use crate::support::driver::CAPACITY;
use crate::support::engines::{isolated, tfgpu_as};
use crate::support::*;
use crate::upgrade::assert_includes;
use serde_json::{Value, json};

#[test]
fn status_has_the_monitor_and_its_figures() {
    let host = Host::new(1);
    let _work = restore(&host, "ddffc2b/monitor");
    let busy = json!({
        "name": "busy", "utilization_percent": 70, "peak_bytes": 12 * GIB, "idle_seconds": 0,
        "warning": {
            "reason": "over_share", "detail": "its memory is 4GiB over its share", "stop_in_seconds": null,
        },
    });
    let idle =
        json!({"name": "idle", "utilization_percent": 0, "peak_bytes": GIB, "idle_seconds": 3});
    assert_includes(
        &host.status(),
        &json!({"monitor": true, "leases": [busy, idle]}),
    );
}

#[test]
fn the_next_monitor_saves_the_figures_of_the_last() {
    let host = Host::new(1);
    drop(restore(&host, "ddffc2b/monitor"));
    host.tfgpu("monitor --once").ok();
    let busy = json!({
        "name": "busy", "request": "memory=8GiB", "peak_bytes": 12 * GIB,
        "busy_seconds": 3.077, "mean_utilization_percent": 70,
    });
    let idle = json!({"name": "idle", "peak_bytes": GIB, "idle_seconds": 3.039});
    assert_includes(&host.history().into(), &json!([busy, idle]));
}

#[test]
fn the_journal_reaches_history() {
    let host = Host::new(1);
    restore(&host, "ddffc2b/journal");
    host.tfgpu("monitor --once").ok();
    let refusal = json!({
        "id": "fc418e879f475c93", "name": "large", "request": "count=2", "gpus": [], "reason": "refused",
        "detail": "no room for 2 whole GPUs (count=2): this host has only 1 suitable GPU",
    });
    let lease = json!({
        "id": "c723624a8b6826ec", "name": "train", "user": own_user_name(), "request": "fraction=0.25",
        "gpus": [{"index": 0, "share_bytes": QUARTER_MIB * MIB, "capacity_bytes": CAPACITY * MIB}],
        "queued_seconds": 2.272, "seconds": 2.177, "reason": "released", "detail": "by root",
    });
    assert_includes(&host.history().into(), &json!([refusal, lease]));
}

/// What the stored database has.
fn stored_history(host: &Host) -> Value {
    let gpu = json!({
        "uuid": host.uuid(1), "index": 1,
        "share_bytes": CAPACITY / 2 * MIB, "capacity_bytes": CAPACITY * MIB,
    });
    let lease = json!({
        "id": "d505fbb4d613ddc1", "user": "ann", "uid": 1500, "name": "train",
        "request": "devices=1 fraction=0.5", "gpus": [gpu],
        "queued_seconds": 0.015, "started": 1_798_691_694, "ended": 1_798_691_700, "seconds": 6.631,
        "reason": "stopped", "detail": "by root", "peak_bytes": 6 * GIB,
        "mean_utilization_percent": 23, "busy_seconds": 2.044, "idle_seconds": 3.999,
    });
    let refusal = json!({
        "id": "ececdd7b9768cab9", "user": "bob", "uid": 1501, "name": "large", "request": "count=3",
        "gpus": [], "reason": "refused", "peak_bytes": null,
        "detail": "no room for 3 whole GPUs (count=3): this host has only 2 suitable GPUs",
    });
    json!([lease, refusal])
}

#[test]
fn history_lists_its_leases_and_refusals() {
    let host = Host::new(2);
    restore(&host, "ddffc2b/history");
    assert_includes(&host.history().into(), &stored_history(&host));
}

#[test]
fn usage_adds_up_its_hours() {
    let host = Host::new(2);
    restore(&host, "ddffc2b/history");
    let rows = host.usage("--since 2026-12-01 --by gpu");
    assert_eq!(
        column(&json!(rows), "name"),
        [format!("1 {}", host.uuid(1))]
    );
    for (field, seconds) in [
        ("promised_hours", 6.631),
        ("used_hours", 2.044),
        ("idle_hours", 3.999),
    ] {
        let on_half_a_gpu = seconds / 3600.0 / 2.0;
        let hours = rows[0][field].as_f64().unwrap();
        assert!((hours - on_half_a_gpu).abs() < 1e-9, "{field} in {rows:?}");
    }
}

#[test]
fn the_next_monitor_adds_to_history_and_loses_none() {
    let host = Host::new(2);
    host.configure("history.keep = '50y'");
    restore(&host, "ddffc2b/history");
    let _job = host.job("--name later");
    host.tfgpu("monitor --once").ok();
    let (later, earlier): (Vec<Value>, Vec<Value>) = host
        .history()
        .into_iter()
        .partition(|item| item["name"] == "later");
    assert_eq!(later.len(), 1);
    assert_includes(&earlier.into(), &stored_history(&host));
}

/// A day later, Ann's UID was Eve's, who ran the same job.
const UID_REUSED: &str = "
    INSERT INTO leases SELECT '00000000000000ee', uid, 'eve', name, request, gpus, boot_id, queued_ms,
        started_ms + 86400000, duration_ms, busy_ms, idle_ms, percent_ms, peak_bytes, ending, detail
    FROM leases WHERE user = 'ann';
    INSERT INTO hours SELECT hour + 24, uid, gpu, promised / 2, used / 2, idle / 2 FROM hours";

#[test]
fn stored_hours_go_to_whoever_had_the_uid_then_both_before_and_after_the_migration() {
    let host = Host::new(2);
    restore(&host, "ddffc2b/history");
    let database = rusqlite::Connection::open(host.path("data/history.db")).unwrap();
    database.execute_batch(UID_REUSED).unwrap();
    let version = || database.query_row("PRAGMA user_version", [], |row| row.get(0));
    let all = || (host.usage("--since 2026-12-01"), host.history());

    let before = all();
    assert_eq!(column(&json!(before.0), "name"), ["ann", "eve"]);
    assert_eq!(version(), Ok(1));
    host.tfgpu("monitor --once").ok();
    assert_eq!(version(), Ok(3));
    assert_eq!(all(), before);
}

#[test]
#[ignore = "needs root"]
fn a_user_reads_history_that_no_monitor_has_migrated() {
    isolated(|| {
        let host = Host::installed(2);
        restore(&host, "ddffc2b/history");
        // This makes the -shm file, which the fixture leaves out.
        host.history();
        for words in ["history", "usage"] {
            let said = tfgpu_as("eve", words).words("--since 2026-12-01").ok();
            assert_has(&said, "ann");
        }
    });
}
