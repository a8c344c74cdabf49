//! What the monitor costs, and how fast history answers: `cargo bench --bench monitor`, as root.
//!
//! The driver is the stand-in.

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
#[allow(dead_code)]
mod timing;

use procfs::process::Process;
use rusqlite::Connection;
use std::thread::sleep;
use std::time::{Duration, Instant};
use support::engines::{isolate_bench, tfgpu_as};
use support::*;
use timing::{bare, cpu_time, figure, medians, row, time};

const GPUS: u32 = 8;
const LEASES_PER_GPU: usize = 40;
const USERS: usize = 20;
/// Twelve samples at the default interval, two of which save every lease.
const WINDOW: Duration = Duration::from_secs(120);

/// Each GPU has two jobs of every user. All use memory, and every other one computes.
fn fill(host: &mut Host) -> Vec<Background> {
    let mut jobs = Vec::new();
    for gpu in 0..GPUS as usize {
        let mut pids = Vec::new();
        for number in 0..LEASES_PER_GPU {
            let mut job = tfgpu_as(
                &format!("user{}", number % USERS),
                "run --memory 1GiB --devices",
            );
            let job = job
                .args([&gpu.to_string(), "sh", "-c", "echo; exec sleep 3600"])
                .start("");
            job.wait_for_output();
            pids.push(job.pid());
            jobs.push(job);
        }
        host.set_processes(gpu, &Vec::from_iter(pids.iter().map(|pid| (*pid, 800))));
        host.set_work(
            gpu,
            &Vec::from_iter(pids.iter().step_by(2).map(|pid| (*pid, 2))),
        );
    }
    jobs
}

fn monitor_cost() {
    let mut host = Host::installed(GPUS);
    host.open_ledger_to_all();
    host.configure("[reclaim]\nidle_after = '20s'\nmax_time = '1d'\nexempt = ['user0']");
    let jobs = fill(&mut host);
    // The stopping of idle leases is weighed for it in every sample, and would not be enough.
    let _waiter = host.job("--count 8 --wait 1h");

    let began = Instant::now();
    let monitor = [bare(&host, TFGPU, "monitor").start("")];
    sleep(WINDOW - Duration::from_secs(1));
    let share = cpu_time(&monitor) / began.elapsed().as_secs_f64();
    let status = Process::new(monitor[0].pid().cast_signed())
        .unwrap()
        .status();
    assert_eq!(host.history().len(), jobs.len());
    figure(
        "the monitor, with 320 leases, uses",
        100.0 * share,
        "% of one core",
    );
    figure(
        "  and at most",
        status.unwrap().vmhwm.unwrap() as f64 / 1024.0,
        "MiB",
    );
}

/// A million leases of a quarter GPU and half an hour each, over the last year. Their users and GPUs are
/// random, so that few of them share a row of `hours`.
const MILLION_LEASES: &str = "
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1000000)
INSERT INTO leases SELECT
    lower(hex(randomblob(8))), 1000 + abs(random()) % 20, 'user', 'sweep-' || n, 'fraction=0.25',
    json_array(json_object('uuid', (SELECT uuid FROM gpus WHERE gpu = 1 + n % 8), 'share', 1, 'capacity', 4)),
    'boot', 0, (unixepoch() - 365 * 86400 + n * 31) * 1000, 1800000, 1200000, 600000, 0, 1, 'finished', NULL,
    0, NULL, NULL, 0, 0, 0
FROM numbers;

WITH parts(hour, uid, gpus, hours) AS (
    SELECT started_ms / 3600000, uid, gpus, min(duration_ms, 3600000 - started_ms % 3600000) / 3.6e6 FROM leases
    UNION ALL
    SELECT started_ms / 3600000 + 1, uid, gpus, (started_ms % 3600000 + duration_ms - 3600000) / 3.6e6 FROM leases
)
INSERT INTO hours
SELECT hour, uid, 'user' || uid, gpu, sum(hours) / 4, sum(hours) / 6, sum(hours) / 12, 0
FROM parts JOIN gpus ON uuid = parts.gpus ->> '$[0].uuid' WHERE hours > 0 GROUP BY hour, uid, gpu;

PRAGMA wal_checkpoint(TRUNCATE);
";

/// The baseline is what it takes to add up the leases themselves, in this process.
fn time_plain_sum(database: &Connection) -> f64 {
    let start = Instant::now();
    let sum = "SELECT sum(hours) FROM (SELECT sum(duration_ms) / 3.6e6 / 4 AS hours FROM leases GROUP BY uid)";
    let hours: f64 = database.query_row(sum, [], |row| row.get(0)).unwrap();
    assert_eq!(hours.round(), 125_000.0);
    start.elapsed().as_secs_f64() * 1000.0
}

fn history_speed() {
    let host = Host::new(GPUS);
    host.tfgpu("monitor --once").ok();
    let database = Connection::open(host.path("data/history.db")).unwrap();
    database.execute_batch(MILLION_LEASES).unwrap();
    let _monitor = host.monitor();
    let rows = host.usage("--since 2y");
    let hours: f64 = rows
        .iter()
        .map(|row| row["promised_hours"].as_f64().unwrap())
        .sum();
    assert_eq!(hours.round(), 125_000.0);

    let size = host.path("data/history.db").metadata().unwrap().len();
    figure("a million leases take", (size / MIB) as f64, "MiB");
    for words in [
        "usage --since 2y --by user",
        "usage --since 2y --by gpu",
        "usage --since 2y --by day",
        "history --since 7d",
    ] {
        let times = medians(
            5,
            [&mut || time(&mut bare(&host, TFGPU, words)), &mut || {
                time_plain_sum(&database)
            }],
        );
        row(words, times, "one SQL sum over the leases");
    }
}

fn main() {
    isolate_bench();
    monitor_cost();
    history_speed();
}
