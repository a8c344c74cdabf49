//! Nothing that one user writes makes the monitor harm another.

use crate::support::engines::*;
use crate::support::*;
use serde_json::{Value, json};
use std::path::Path;

const FORGED_ID: &str = "00000000000000ee";

/// Ann's job, on a host with these settings, and its record.
fn anns_job(settings: &str) -> (Host, Background, Value) {
    let host = Host::installed(1);
    host.open_ledger_to_all();
    host.configure_monitor(settings);
    let job = tfgpu_as("ann", "run --name anns --memory 2GiB sleep 600").start("");
    until("it runs", || host.lease_names() == ["anns"]);
    let record = json(&read(
        host.path(&format!("state/{}.lease", host.id_of("anns"))),
    ));
    (host, job, record)
}

fn write_as_eve(path: &Path, content: impl ToString) {
    let mut tee = as_user(&add_user("eve"), "/usr/bin/tee");
    tee.arg(path).feed(&content.to_string()).ok();
}

/// Eve's copy of a record, which names the same user and process, and is older.
fn forge(host: &Host, record: &Value, changes: Value) {
    let mut forged = record.clone();
    let common = json!({"id": FORGED_ID, "name": "forged", "locked": false, "since": 0});
    for fields in [common, changes] {
        forged
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
    }
    write_as_eve(&host.path(&format!("state/{FORGED_ID}.lease")), forged);
}

#[test]
#[ignore = "needs root"]
fn a_record_that_is_past_its_time_stops_only_what_its_writer_could() {
    isolated(|| {
        let (host, mut job, record) = anns_job("");
        for is_job in [true, false] {
            forge(&host, &record, json!({"time_ms": 1, "job": is_job}));
            let said = host.tfgpu("monitor --once").run().exits(exit::HOST_FAULT);
            assert_has(&said, "may not be signalled by the lease's owner");
            assert!(job.is_running());
        }
        let extension = format!("state/{}.extended", host.id_of("anns"));
        write_as_eve(&host.path(&extension), 1);
        assert!(
            host.leases()
                .iter()
                .all(|lease| lease["user"] == "eve" || lease["seconds_left"].is_null())
        );
        let refusal = tfgpu_as("eve", "extend")
            .args([&host.id_of("anns"), "1h"])
            .run();
        assert_has(&refusal.exits(exit::HOST_FAULT), "is not yours");
    });
}

#[test]
#[ignore = "needs root"]
fn a_record_that_claims_anothers_process_does_not_make_their_lease_idle() {
    isolated(|| {
        let rules =
            "reclaim.idle_after = '1s'\nreclaim.idle_when = 'always'\nreclaim.notice = '0s'";
        let (mut host, mut job, record) = anns_job(rules);
        forge(&host, &record, json!({}));
        host.set_processes(0, &[(job.pid(), 1000)]);
        host.set_work(0, &[(job.pid(), 90)]);
        let _monitor = host.monitor();
        host.await_samples(30);
        assert!(job.is_running());
    });
}

#[test]
#[ignore = "needs root"]
fn a_process_that_poses_as_part_of_anothers_job_does_not_put_it_over_its_share() {
    isolated(|| {
        let (mut host, mut job, _) = anns_job("reclaim.over_share = 'stop'\nreclaim.notice = '0s'");
        let mut poser = as_user(&add_user("eve"), "/bin/sleep");
        let poser = poser
            .arg("600")
            .env("TFGPU_LEASE", host.id_of("anns"))
            .start("");
        host.set_processes(0, &[(poser.pid(), 50_000)]);
        let _monitor = host.monitor();
        host.await_samples(10);
        assert!(job.is_running());
    });
}

#[test]
#[ignore = "needs root"]
fn forged_hours_go_to_the_forger() {
    isolated(|| {
        let (host, _job, record) = anns_job("");
        host.tfgpu("monitor --once").ok();
        forge(&host, &record, json!({"granted": 0}));
        let news = json!({"version": 1, "episode": {
            "id": record["id"], "uid": record["uid"], "name": "news", "gpus": record["gpus"],
            "started_ms": 0, "duration_ms": u64::MAX, "queued_ms": u64::MAX, "ending": "refused",
            "measures": {"busy_ms": u64::MAX, "idle_ms": u64::MAX, "percent_ms": 0, "peak": null},
        }});
        let journal = host.path("state/monitor/journal");
        write_as_eve(&journal.join("news"), news);
        write_as_eve(&journal.join("rubbish"), "{");
        as_user(&add_user("eve"), "/usr/bin/mkfifo")
            .arg(journal.join("fifo"))
            .ok();
        host.tfgpu("monitor --once").ok();

        for item in host.history() {
            let is_real = item["name"] == "anns";
            assert_eq!(item["user"], if is_real { "ann" } else { "eve" });
            assert!(!is_real || item["reason"].is_null(), "{item}");
        }
        let usage = Value::from(host.usage("--since 10y"));
        assert_eq!(column(&usage, "name"), ["eve", "ann"]);
        assert!(usage[1]["promised_hours"].as_f64().unwrap() < 0.01);
        assert_eq!(std::fs::read_dir(journal).unwrap().count(), 0);
    });
}

#[test]
#[ignore = "needs root"]
fn another_users_directory_neither_passes_for_the_monitors_nor_keeps_it_from_starting() {
    isolated(|| {
        let host = Host::installed(1);
        host.open_ledger_to_all();
        host.configure_monitor("");
        let monitor = host.monitor();
        monitor.signal(nix::sys::signal::Signal::SIGSTOP);
        command("chown -R")
            .arg(add_user("eve").name)
            .arg(host.path("state/monitor"))
            .ok();
        assert_eq!(host.status()["monitor"], false);
        drop(monitor);
        let _monitor = host.monitor();
        tfgpu_as("ann", "run --time 1h true").ok();
    });
}
