//! The two clocks that records use.

use super::logging::OrLog;
use nix::time::{ClockId, clock_gettime};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Microseconds since boot. Unlike the wall clock, it never jumps.
pub fn uptime_micros() -> u64 {
    uptime_micros_in(Duration::ZERO)
}

/// What `uptime_micros` will be once `delay` has passed.
pub fn uptime_micros_in(delay: Duration) -> u64 {
    let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).or_log("read the clock");
    let uptime = uptime.map_or(Duration::ZERO, Duration::from);
    let micros = uptime.saturating_add(delay).as_micros();
    micros.try_into().unwrap_or(u64::MAX)
}

pub fn unix_seconds() -> u64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_secs()
}
