//! History through kills, reboots and full disks, and what is left behind with no monitor.

mod clock;
mod files;

use crate::support::engines::*;
use crate::support::*;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// Each way of adding up must give what the leases themselves add up to.
#[track_caller]
fn assert_usage_is_the_sum_of_history(host: &Host) {
    let history = host.history();
    for (column, field) in [
        ("promised_hours", "seconds"),
        ("used_hours", "busy_seconds"),
        ("idle_hours", "idle_seconds"),
    ] {
        let mut expected = 0.0;
        for item in &history {
            for gpu in items(&item["gpus"]) {
                let part = number(&gpu["share_bytes"]) / number(&gpu["capacity_bytes"]);
                expected += number(&item[field]) / 3600.0 * part;
            }
        }
        for by in ["user", "gpu", "day"] {
            let rows = host.usage(&format!("--by {by}"));
            let found: f64 = rows.iter().map(|row| number(&row[column])).sum();
            assert!(
                (found - expected).abs() < 1e-9,
                "{column} by {by}: {found} for {expected}"
            );
        }
    }
}

fn journal_files(host: &Host) -> usize {
    fs::read_dir(host.path("state/monitor/journal"))
        .unwrap()
        .count()
}

/// Runs a job to its end, and returns the least and the most seconds that its lease can have lasted.
fn run_timed(host: &Host, name: &str) -> [f64; 2] {
    let start = Instant::now();
    let words = format!("run --detach --name {name} --fraction 0.25 --count 2 sleep 0.05");
    let id = host.tfgpu(&words).ok();
    host.tfgpu("wait").arg(id.trim()).ok();
    let folder = host.path(&format!("state/{}.files", id.trim()));
    until("its keeper has told of it", || !folder.exists());
    [0.05, start.elapsed().as_secs_f64()]
}

#[test]
fn killing_the_monitor_at_random_loses_no_lease_and_counts_no_hour_twice() {
    const JOBS: usize = 40;
    let mut host = Host::new(2);
    host.configure("monitor.interval = '1ms'");
    host.tfgpu("monitor --once").ok();
    let start = Instant::now();
    let long = host.job("--name long --fraction 0.5");
    host.set_processes(0, &[(long.pid(), 1000)]);
    host.set_work(0, &[(long.pid(), 50)]);

    let is_done = AtomicBool::new(false);
    let bounds = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let _killed_when_dropped = host.tfgpu("monitor").start("");
                let micros = getrandom::u64().unwrap() % 80_000;
                std::thread::sleep(Duration::from_micros(micros));
            }
        });
        let jobs = threads.spawn(|| {
            let timed = (0..JOBS).map(|job| run_timed(&host, &format!("job{job}")));
            timed.collect::<Vec<_>>()
        });
        let bounds = jobs.join();
        is_done.store(true, Ordering::Relaxed);
        bounds.unwrap()
    });
    until("the last monitor's lock is free", || {
        host.tfgpu("monitor --once").run().status.success()
    });

    let history = host.history();
    assert_eq!(history.len(), 1 + JOBS);
    assert!(number(&history[0]["seconds"]) <= start.elapsed().as_secs_f64());
    assert!(number(&history[0]["busy_seconds"]) <= number(&history[0]["seconds"]));
    for (item, [least, most]) in history[1..].iter().zip(bounds) {
        assert_eq!(item["reason"], "finished", "{item}");
        assert!((least..=most).contains(&number(&item["seconds"])), "{item}");
    }
    assert_usage_is_the_sum_of_history(&host);
}

#[test]
fn news_that_is_read_again_changes_nothing() {
    let host = Host::new(2);
    host.tfgpu("monitor --once").ok();
    run_timed(&host, "job");
    command("cp -a")
        .args([host.path("state/monitor"), host.path("copy")])
        .ok();
    host.tfgpu("monitor --once").ok();
    let before = (host.history(), host.usage(""));

    command("cp -aT")
        .args([host.path("copy"), host.path("state/monitor")])
        .ok();
    assert_eq!(journal_files(&host), ["its end", "its exit code"].len());
    host.tfgpu("monitor --once").ok();
    assert_eq!((host.history(), host.usage("")), before);
}

#[test]
#[ignore = "needs root"]
fn a_reboot_ends_the_running_leases_when_they_were_last_seen() {
    isolated(|| {
        let host = Host::installed(2);
        host.tfgpu("monitor --once").ok();
        run_timed(&host, "finished");
        let _running = host.job("--name running");
        host.tfgpu("monitor --once").ok();
        let before = host.history();

        fs::remove_dir_all(host.path("state")).unwrap();
        write(scratch("boot_id"), "11111111-2222-3333-4444-555555555555\n");
        command("mount --bind")
            .arg(scratch("boot_id"))
            .arg("/proc/sys/kernel/random/boot_id")
            .ok();
        host.tfgpu("monitor --once").ok();

        let after = host.history();
        assert_eq!(after[0], before[0]);
        assert_eq!(after[1]["reason"], "reboot");
        assert_eq!(after[1]["seconds"], before[1]["seconds"]);
        assert_usage_is_the_sum_of_history(&host);
    });
}

#[test]
#[ignore = "needs root"]
fn what_ends_while_the_disk_is_full_is_saved_once_there_is_space() {
    isolated(|| {
        let mut host = Host::installed(2);
        host.configure_monitor("");
        command("mount -t tmpfs -o size=2m none")
            .arg(host.path("data"))
            .ok();
        let monitor = host.monitor();
        run_timed(&host, "before");
        host.await_end("before", "finished");

        fs::write(host.path("data/filler"), vec![0; 2 << 20]).unwrap_err();
        let measured = host.job("--name measured --devices 0 --fraction 0.5");
        host.set_processes(0, &[(measured.pid(), 1234)]);
        until("it complains", || monitor.stderr().contains("free space"));
        host.await_samples(3);
        drop(measured);
        run_timed(&host, "during");
        host.await_samples(3);
        drop(monitor);
        host.tfgpu("monitor --once").run().exits(exit::HOST_FAULT);

        fs::remove_file(host.path("data/filler")).unwrap();
        host.tfgpu("monitor --once").ok();
        let history = Value::from(host.history());
        assert_eq!(column(&history, "name"), ["before", "measured", "during"]);
        assert_eq!(column(&history, "reason"), ["finished"; 3]);
        assert_eq!(history[1]["peak_bytes"], 1234 * MIB);
        assert_usage_is_the_sum_of_history(&host);
        command("umount").arg(host.path("data")).ok();
    });
}

#[test]
fn where_no_monitor_has_run_an_ended_lease_leaves_nothing() {
    let host = Host::new(2);
    run_timed(&host, "job");
    host.tfgpu("run --count 3 true").run().exits(exit::NO_ROOM);
    assert_eq!(host.ledger_files(), 0);
}

#[test]
fn the_journal_of_a_monitor_that_is_down_stops_growing() {
    const MOST_LEASES: usize = 10_000;
    const MOST_REFUSALS: usize = 2000;
    let host = Host::new(2);
    host.tfgpu("monitor --once").ok();
    let one_of_each = || {
        run_timed(&host, "job");
        host.tfgpu("run --count 3 true").run().exits(exit::NO_ROOM);
    };
    one_of_each();
    // Links stand in for all the others but one.
    let files = fs::read_dir(host.path("state/monitor/journal")).unwrap();
    for path in Vec::from_iter(files.map(|file| file.unwrap().path())) {
        let is_lease = !path.to_str().unwrap().contains(".refusal.");
        for copy in 2..if is_lease { MOST_LEASES } else { MOST_REFUSALS } {
            fs::hard_link(&path, path.with_extension(copy.to_string())).unwrap();
        }
    }
    for _ in 0..3 {
        one_of_each();
        // Each lease has a second file, with its exit code.
        assert_eq!(journal_files(&host), 2 * MOST_LEASES + MOST_REFUSALS);
    }

    host.tfgpu("monitor --once").ok();
    assert_eq!(journal_files(&host), 0);
    let history = Value::from(host.history());
    assert_eq!(BTreeSet::from_iter(column(&history, "id")).len(), 4);
}

#[test]
fn a_full_queue_that_is_cancelled_after_a_loop_of_refusals_loses_no_row() {
    const FULL_QUEUE: usize = 1000;
    const MOST_REFUSALS: usize = 2000;
    let host = Host::new(1);
    host.tfgpu("monitor --once").ok();
    let _running = host.job("--name running");
    host.tfgpu("run true").run().exits(exit::NO_ROOM);
    let mut journal = fs::read_dir(host.path("state/monitor/journal")).unwrap();
    let refusal = journal.next().unwrap().unwrap().path();
    for copy in 1..MOST_REFUSALS {
        fs::hard_link(&refusal, refusal.with_extension(copy.to_string())).unwrap();
    }

    // Copies of one suspended waiter's record stand in for the others.
    let waiter = host.job("--name sweep --wait 1h");
    waiter.signal(nix::sys::signal::Signal::SIGSTOP);
    let mut record = json(&read(
        host.path(&format!("state/{}.lease", host.id_of("sweep"))),
    ));
    record["locked"] = false.into();
    for copy in 1..FULL_QUEUE {
        record["id"] = format!("{copy:016x}").into();
        write(
            host.path(&format!("state/{copy:016x}.lease")),
            record.to_string(),
        );
    }
    host.tfgpu("stop --name sweep").ok();

    host.tfgpu("monitor --once").ok();
    let mut sweep = host.history();
    sweep.retain(|item| item["name"] == "sweep");
    assert_eq!(sweep.len(), FULL_QUEUE);
    assert_eq!(sweep[0]["reason"], "refused");
    assert_has(sweep[0]["detail"].as_str().unwrap(), "cancelled");
}

#[test]
fn a_waiter_that_is_killed_gets_its_row() {
    let host = Host::new(1);
    host.tfgpu("monitor --once").ok();
    let _running = host.job("");
    drop(host.job("--name killed --wait 1h"));
    host.tfgpu("monitor --once").ok();
    let item = host.await_end("killed", "refused");
    assert_has(item["detail"].as_str().unwrap(), "ended while it waited");
    assert_eq!(item["seconds"], 0.0);
}

#[test]
fn a_damaged_database_stops_neither_a_start_nor_the_monitor() {
    let host = Host::new(2);
    host.configure_monitor("");
    write(
        host.path("data/history.db"),
        "not a database, and long enough to have a header",
    );
    let monitor = host.tfgpu("monitor").start("");
    until("it complains", || {
        monitor.stderr().contains("the monitor starts a new one")
    });
    run_timed(&host, "job");
    fs::remove_file(host.path("data/history.db")).unwrap();
    until("it has a new one", || {
        host.tfgpu("history").run().status.success()
    });
    host.await_end("job", "finished");
}
