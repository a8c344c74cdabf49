//! Asks systemd whether the host is shutting down, and since when.

use crate::host::child::Child;
use crate::host::clock;
use crate::host::logging::OrLog;
use crate::host::programs::SYSTEM_PATH;
use crate::model::time::millis;
use nix::time::{ClockId, clock_gettime};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Login sessions are signalled a moment before any target is stopped.
const HEAD_START: Duration = Duration::from_millis(100);

/// When the shutdown that is under way began, in Unix milliseconds.
pub fn began() -> Option<u64> {
    if !Path::new("/run/systemd/system").is_dir() {
        return None;
    }
    let mut asking = Child::spawn(|answer| answer(&ask_systemd())).or_log("ask systemd")?;
    let Ok(Some(began)) = asking.receive(Instant::now() + TIMEOUT) else {
        return None;
    };
    let now = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).ok()?);
    let ago = now.saturating_sub(began) + HEAD_START;
    Some(millis(clock::unix_time().saturating_sub(ago)))
}

/// Before release 256, systemd does not say when a shutdown began. But no unit is ordered after
/// `timers.target`, so that stops at once.
fn ask_systemd() -> Option<Duration> {
    if systemctl("is-system-running")? != "stopping" {
        return None;
    }
    let micros = systemctl("show --value --property=ActiveExitTimestampMonotonic timers.target")?;
    micros.parse().ok().map(Duration::from_micros)
}

fn systemctl(words: &str) -> Option<String> {
    let mut command = Command::new("systemctl");
    command.env("PATH", SYSTEM_PATH).args(words.split(' '));
    let output = command.output().or_log("run systemctl")?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
