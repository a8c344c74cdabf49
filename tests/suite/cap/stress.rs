//! Processes that race for one budget. The stand-in driver records the most that they ever had.

use crate::support::cap::job;
use crate::support::driver::compile;
use crate::support::*;
use serde_json::Value;
use std::{env, fs};

const SHARE_MIB: u64 = 8192;
/// With this reserve, a context is charged just what the stand-in's takes, so no slack hides an excess.
const SETTINGS: &str = "enforce = 'library'\ncontext_reserve = '706MiB'";
const STAND_IN_CONTEXT_MIB: u64 = 530;

/// Returns the program's counts, and the peak in MiB.
fn stress(flags: &str) -> (Value, u64) {
    let host = Host::with_cuda(1);
    host.configure(SETTINGS);
    let counts = job(&host, &format!("--memory {SHARE_MIB}MiB"))
        .arg(compile("cuda/stress.c", &format!("-rdynamic {flags}")))
        .arg(env::var("STRESS_SEED").unwrap_or("1".into()))
        .arg(env::var("STRESS_ROUNDS").unwrap_or("100".into()))
        .ok();
    let table = fs::read(host.nvml_folder.join("cuda.use")).unwrap();
    let peak_mib = u64::from_ne_bytes(*table.first_chunk().unwrap()) / MIB;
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
    assert_eq!(counts["free_mib"], SHARE_MIB - STAND_IN_CONTEXT_MIB);
    for count in ["grants", "refusals", "forks"] {
        assert!(counts[count].as_u64().unwrap() > 10, "{counts}");
    }
}

#[test]
fn the_same_run_exceeds_the_share_when_the_two_steps_are_swapped() {
    let (_, peak_mib) = stress("-DSWAP_STEPS");
    assert!(peak_mib > SHARE_MIB, "{peak_mib}");
}
