//! What a long queue and many jobs cost everyone else: `cargo bench --bench queue`, as root.
//!
//! Each baseline is the same command on an empty host, in alternating runs. The driver is the stand-in.

#[path = "../support/mod.rs"]
#[allow(dead_code, unused_imports)]
mod support;
mod timing;

use std::fs::File;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};
use support::engines::isolate_bench;
use support::*;
use timing::{bare, cpu_time, figure, medians, row, runc_spec, time};

const WAITERS: usize = 1000;
/// The waiters all want this GPU, and the other seven stay free.
const BUSY_GPU: &str = "--devices 0";
const IDLE_WINDOW: Duration = Duration::from_secs(30);

/// Submits them all at once, while other starts go on.
fn fill_queue(host: &Host) -> Vec<Background> {
    let began = Instant::now();
    let submit = |_| {
        let mut job = bare(host, TFGPU, &format!("run {BUSY_GPU} --wait 1h /bin/sh -c"));
        job.arg("echo; exec /bin/sleep 3600").start("")
    };
    let waiters = (0..WAITERS).map(submit).collect();
    let mut slowest: f64 = 0.0;
    until("all are waiting", || {
        slowest = slowest.max(time_job(host));
        host.waiters().len() == WAITERS
    });
    figure(
        "1,000 jobs that arrive at once are queued",
        began.elapsed().as_secs_f64(),
        "s",
    );
    figure("  the slowest start meanwhile", slowest, "ms");
    waiters
}

fn idle_cost(waiters: &[Background]) {
    sleep(Duration::from_secs(2));
    let before = cpu_time(waiters);
    sleep(IDLE_WINDOW);
    let used = cpu_time(waiters) - before;
    figure(
        "1,000 idle waiters use",
        100.0 * used / IDLE_WINDOW.as_secs_f64(),
        "% of one core",
    );
}

fn time_job(host: &Host) -> f64 {
    // A start would wait for the last job's keeper, which would slow the baseline as well.
    sleep(Duration::from_millis(100));
    time(&mut bare(
        host,
        TFGPU,
        "run --memory 1GiB --devices 1-7 /bin/true",
    ))
}

/// The lease expires at once, so that the ledger stays as it is.
fn time_precreate(host: &Host) -> f64 {
    let mut hook = bare(host, TFGPU, "hook precreate");
    time(hook.stdin(File::open(host.path("spec.json")).unwrap()))
}

fn new_host() -> Host {
    let host = Host::new(8);
    host.configure("runtime = '/bin/true'\npending_timeout = '1ms'");
    write(
        host.path("spec.json"),
        spec("podman-5", "memory=1GiB").to_string(),
    );
    host
}

/// Has the real runc create a container with no GPU, for the wrapper to find.
fn create_plain_container(host: &Host) {
    write(host.path("config.json"), runc_spec(host).to_string());
    let mut create = command("runc create plain");
    time(create.current_dir(host.path("")).stdin(Stdio::null()));
}

fn time_exec(host: &Host) -> f64 {
    // The config's runtime is neither runc nor crun, so the call goes on to `/bin/true`.
    time(&mut bare(host, RUNTIME, "exec --process /dev/null plain"))
}

fn compare(what: &str, measure: fn(&Host) -> f64, busy: &Host, empty: &Host) {
    row(
        what,
        medians(101, [&mut || measure(busy), &mut || measure(empty)]),
        "on an empty host",
    );
}

/// Kills the running job, and times how long the next takes to begin its command.
fn hand_overs(mut running: Background, waiters: &mut Vec<Background>, host: &Host) {
    let mut times = Vec::new();
    for _ in 0..21 {
        let next = host.status()["waiters"][0]["pid"].clone();
        let next = waiters.remove(
            waiters
                .iter()
                .position(|waiter| next == waiter.pid())
                .unwrap(),
        );
        sleep(Duration::from_millis(700));
        let freed = Instant::now();
        drop(running);
        while next.stdout().is_empty() {
            sleep(Duration::from_millis(1));
        }
        times.push(freed.elapsed().as_secs_f64() * 1000.0);
        running = next;
    }
    times.sort_by(f64::total_cmp);
    figure(
        "freed room is taken, at the median",
        times[times.len() / 2],
        "ms",
    );
    figure("  and at worst", times[times.len() - 1], "ms");
}

fn long_queue(empty: &Host) {
    let host = new_host();
    let running = host.job(BUSY_GPU);
    let mut waiters = fill_queue(&host);
    idle_cost(&waiters);
    compare("hook precreate beside them", time_precreate, &host, empty);
    compare("tfgpu run true beside them", time_job, &host, empty);
    compare("exec with no GPU beside them", time_exec, &host, empty);
    hand_overs(running, &mut waiters, &host);
}

fn backgrounded_jobs(empty: &Host) {
    let host = new_host();
    for _ in 0..32 {
        host.tfgpu("run --memory 1GiB setsid -f sleep 3600").ok();
    }
    let _others: Vec<Background> = (0..1000).map(|_| sleeper()).collect();
    compare(
        "precreate, 32 daemons, 1,000 processes",
        time_precreate,
        &host,
        empty,
    );
}

fn main() {
    isolate_bench();
    let empty = new_host();
    create_plain_container(&empty);
    long_queue(&empty);
    backgrounded_jobs(&empty);
}
