//! Processes that race for one budget. The stand-in driver records the most that they ever had.

use crate::support::cap::{CONTEXT_MIB, job, peak_mib};
use crate::support::driver::compile;
use crate::support::*;
use serde_json::Value;
use std::env;

const SHARE_MIB: u64 = 8192;
/// With this reserve, a context is first charged just what the stand-in's takes, so no slack hides an excess.
const SETTINGS: &str = "enforce = 'library'\ncontext_reserve = '706MiB'";

/// Returns the program's counts, and the peak in MiB.
fn stress(flags: &str) -> (Value, u64) {
    let host = Host::with_cuda(1);
    host.configure(SETTINGS);
    let counts = job(&host, &format!("--memory {SHARE_MIB}MiB"))
        .arg(compile("cuda/stress.c", &format!("-rdynamic {flags}")))
        .arg(env::var("STRESS_SEED").unwrap_or("1".into()))
        .arg(env::var("STRESS_ROUNDS").unwrap_or("100".into()))
        .ok();
    let peak_mib = peak_mib(&host);
    println!("{} with a peak of {peak_mib} MiB", counts.trim());
    (json(&counts), peak_mib)
}

#[test]
fn racing_processes_never_exceed_the_share_and_leave_all_of_it_free() {
    let (counts, peak_mib) = stress("");
    assert!(
        (SHARE_MIB * 3 / 4..=SHARE_MIB).contains(&peak_mib),
        "{peak_mib}"
    );
    assert_eq!(counts["free_mib"], SHARE_MIB - CONTEXT_MIB);
    for count in ["grants", "refusals", "forks"] {
        assert!(counts[count].as_u64().unwrap() > 10, "{counts}");
    }
}

#[test]
fn the_same_run_exceeds_the_share_when_the_two_steps_are_swapped() {
    let (_, peak_mib) = stress("-DSWAP_STEPS");
    assert!(peak_mib > SHARE_MIB, "{peak_mib}");
}
