//! History under a clock that is wrong.

use super::{assert_usage_is_the_sum_of_history, number, run_timed};
use crate::support::driver::stand_in;
use crate::support::*;
use serde_json::Value;

const TWO_YEARS: i64 = 730;

/// Runs one round with the clock moved by this many days, and returns what the monitor logged.
fn round_at(host: &Host, days: i64) -> String {
    let mut monitor = host.tfgpu("monitor --once");
    monitor.env("LD_PRELOAD", stand_in("shifted_clocks.c", "libshifted.so"));
    monitor.env("WALL_SHIFT", (days * 86_400).to_string());
    monitor.run().exits(0)
}

fn host_with_a_finished_job() -> Host {
    let host = Host::new(2);
    host.configure("history.keep = '5d'");
    round_at(&host, 0);
    run_timed(&host, "job");
    round_at(&host, 0);
    host
}

#[test]
fn a_clock_that_is_years_ahead_for_days_erases_nothing_and_is_logged() {
    let host = host_with_a_finished_job();
    let before = (host.history(), host.usage(""));
    assert_has(&round_at(&host, TWO_YEARS), "check the clock");
    round_at(&host, TWO_YEARS + 1);
    round_at(&host, 0);
    assert_eq!((host.history(), host.usage("")), before);
}

#[test]
fn a_healthy_host_forgets_what_is_older_than_it_keeps_and_logs_that() {
    let host = host_with_a_finished_job();
    let mut logged = String::from_iter((1..=4).map(|day| round_at(&host, day)));
    assert_eq!(host.history().len(), 1);
    logged.extend((5..=7).map(|day| round_at(&host, day)));
    assert_has(&logged, "history.keep has run out for 1 record");
    assert!(host.history().is_empty() && host.usage("").is_empty());
}

#[test]
fn a_lease_keeps_its_length_when_the_clock_steps_back_before_it_is_saved() {
    let host = Host::new(2);
    round_at(&host, 0);
    let [least, _] = run_timed(&host, "job");
    round_at(&host, -1);
    assert!(number(&host.history()[0]["seconds"]) >= least);
    assert_usage_is_the_sum_of_history(&host);
}

#[test]
fn a_lease_that_began_under_a_wrong_clock_gets_its_true_date() {
    let host = Host::new(2);
    let job = host.job("--name early");
    round_at(&host, -TWO_YEARS);
    round_at(&host, 0);
    drop(job);
    round_at(&host, 0);
    let recent: Value = json(&host.tfgpu("history --json --since 1h").ok());
    assert_eq!(column(&recent, "name"), ["early"]);
    assert_eq!(host.usage("--since 1h").len(), 1);
}
