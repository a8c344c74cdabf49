//! History when an admin moves or copies its files, and when a disk is full.

use super::run_timed;
use crate::support::engines::*;
use crate::support::*;
use rusqlite::Connection;
use serde_json::Value;
use std::fs::{self, File};
use std::io::Write;

fn move_away(host: &Host, suffixes: &[&str]) {
    for suffix in suffixes {
        let [from, to] =
            ["history", "moved"].map(|name| host.path(&format!("data/{name}.db{suffix}")));
        fs::rename(from, to).unwrap();
    }
}

#[test]
fn a_database_that_is_moved_away_is_left_whole_and_a_new_one_is_started() {
    for suffixes in [&[""][..], &["-wal", "-shm", ""]] {
        let host = Host::new(2);
        host.configure_monitor("");
        let monitor = host.monitor();
        run_timed(&host, "before");
        host.await_end("before", "finished");
        host.await_samples(2);

        // The monitor is held still, so that it sees all the files go at once.
        monitor.signal(nix::sys::signal::Signal::SIGSTOP);
        move_away(&host, suffixes);
        monitor.signal(nix::sys::signal::Signal::SIGCONT);
        until("it has a new one", || {
            host.tfgpu("history").run().status.success()
        });
        run_timed(&host, "after");
        host.await_end("after", "finished");

        assert_eq!(column(&Value::from(host.history()), "name"), ["after"]);
        let moved = Connection::open(host.path("data/moved.db")).unwrap();
        let names = moved.query_row("SELECT group_concat(name) FROM leases", [], |row| {
            row.get(0)
        });
        assert_eq!(names, Ok(String::from("before")));
    }
}

#[test]
#[ignore = "needs root"]
fn users_read_history_after_a_backup_that_was_made_with_the_monitor_stopped() {
    isolated(|| {
        let host = Host::installed(2);
        host.tfgpu("monitor --once").ok();
        run_timed(&host, "job");
        host.tfgpu("monitor --once").ok();

        // Like the program sqlite3, this removes the log as it closes the database.
        let database = Connection::open(host.path("data/history.db")).unwrap();
        let backup = scratch("backup");
        database
            .execute("VACUUM INTO ?", [backup.to_str()])
            .unwrap();
        drop(database);
        assert!(!host.path("data/history.db-wal").exists());

        assert_has(&tfgpu_as("ann", "history").ok(), "job");
        assert_has(&tfgpu_as("ann", "usage").ok(), "root");
    });
}

fn doctors_view_of_the_monitor(host: &Host) -> Value {
    let report = json(&host.doctor().arg("--json").run().stdout);
    let mut checks = items(&report["checks"]).iter();
    checks
        .find(|check| check["name"] == "monitor")
        .unwrap()
        .clone()
}

fn assert_unhealthy_while_full(folder: &str) {
    let host = Host::installed(2);
    host.configure_monitor("");
    command("mount --mkdir -t tmpfs -o size=2m none")
        .arg(host.path(folder))
        .ok();
    let monitor = host.monitor();
    let job = host.job("");
    let is_up = || host.tfgpu("metrics").ok().contains("tfgpu_monitor_up 1");
    assert!(is_up());

    let filler = host.path(folder).join("filler");
    // The monitor's own temporary file may have held the last page.
    until("the metric and doctor show it", || {
        let file = File::options().create(true).append(true).open(&filler);
        file.unwrap().write_all(&vec![0; 2 << 20]).unwrap_err();
        !is_up() && doctors_view_of_the_monitor(&host)["status"] == "fail"
    });
    assert_has(&doctors_view_of_the_monitor(&host).to_string(), "space");
    assert_has(&host.tfgpu("history").run().stderr, "may be missing");

    fs::remove_file(filler).unwrap();
    until("it has recovered", is_up);
    assert_eq!(doctors_view_of_the_monitor(&host)["status"], "ok");
    drop((job, monitor));
    command("umount --lazy").arg(host.path(folder)).ok();
}

#[test]
#[ignore = "needs root"]
fn the_monitor_is_not_healthy_while_data_dir_is_full() {
    isolated(|| assert_unhealthy_while_full("data"));
}

#[test]
#[ignore = "needs root"]
fn the_monitor_is_not_healthy_while_state_dir_is_full() {
    isolated(|| assert_unhealthy_while_full("state"));
}
