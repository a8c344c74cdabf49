//! The driver samples at points, remembers ten seconds, and stamps its samples by the wall clock.

use super::rules::host_with;
use crate::support::driver::stand_in;
use crate::support::*;
use nix::time::{ClockId, clock_gettime};
use serde_json::Value;
use std::time::Duration;

const HOUR: i64 = 3600;

/// A host whose monitor is never taken to have been down, with a job that holds some memory.
fn host_with_job() -> (Host, Background) {
    let mut host = Host::new(1);
    host.configure("monitor.interval = '1h'");
    let job = host.job("");
    host.set_processes(0, &[(job.pid(), 1000)]);
    (host, job)
}

/// Takes a sample as if `later` seconds had passed, and the wall clock had been set ahead by `step`.
/// Returns the lease's status.
fn sample(host: &Host, later: i64, step: i64) -> Value {
    let clocks = stand_in("shifted_clocks.c", "libshifted.so");
    let shifted = |words| {
        host.tfgpu(words)
            .env("LD_PRELOAD", &clocks)
            .env("BOOT_SHIFT", later.to_string())
            .env("WALL_SHIFT", (later + step).to_string())
            .ok()
    };
    shifted("monitor --once");
    let mut lease = json(&shifted("status --json"))["leases"][0].clone();
    lease["history"] = json(&shifted("history --json"))[0].clone();
    lease
}

#[test]
fn time_that_the_driver_has_forgotten_is_unmeasured_however_long_the_interval() {
    let (mut host, job) = host_with_job();
    sample(&host, 0, 0);
    let from = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).unwrap());
    let until = from + Duration::from_secs(500);
    let pid = job.pid();
    host.quirk(0, Quirk::Burst { pid, from, until });

    let lease = sample(&host, 600, 0);
    assert_eq!(lease["idle_seconds"], 10);
    assert_eq!(lease["history"]["idle_seconds"], 10.0);
    assert_eq!(lease["history"]["busy_seconds"], 0.0);
    assert_eq!(sample(&host, 1200, 0)["idle_seconds"], 10);
}

#[test]
fn the_idle_rule_acts_however_long_the_interval() {
    let host = host_with(1, "");
    host.configure(
        "monitor.interval = '1h'\nreclaim.terminals = false\nreclaim.notice = '0s'\n\
         reclaim.idle_after = '2s'\nreclaim.idle_when = 'always'",
    );
    let _monitor = host.monitor();
    let mut job = host.job("");
    until("it is stopped", || !job.is_running());
}

/// The job works so slightly that only the driver's samples of processes show it.
fn host_with_slight_work() -> (Host, Background) {
    let (mut host, job) = host_with_job();
    host.set_work(0, &[(job.pid(), 0)]);
    (host, job)
}

#[track_caller]
fn assert_is_busy(lease: &Value) {
    assert_eq!(lease["idle_seconds"], 0, "{lease}");
}

#[test]
fn a_stamp_from_the_future_hides_no_later_work() {
    let (mut host, _job) = host_with_slight_work();
    host.quirk(0, Quirk::StampsAreAhead(1_000_000));
    sample(&host, 0, 0);
    host.heal(0);
    assert_is_busy(&sample(&host, 5, 0));
}

#[test]
fn a_step_of_the_wall_clock_hides_no_work() {
    for step in [-HOUR, HOUR] {
        let (host, _job) = host_with_slight_work();
        sample(&host, 0, 0);
        assert_is_busy(&sample(&host, 5, step));
        assert_is_busy(&sample(&host, 10, step));
    }
}
