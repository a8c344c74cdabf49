//! The clocks that records use. Times after boot are the host's, even in a time namespace.

use super::files;
use super::logging::OrLog;
use super::users::Identity;
use crate::model::job::Stamp;
use crate::model::time::{Moment, micros, millis};
use nix::time::{ClockId, clock_gettime};
use std::fs;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// How far this process's time namespace sets the boot clock ahead, in nanoseconds.
static BOOT_OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = files::if_exists(fs::read_to_string("/proc/self/timens_offsets"));
    let offsets = offsets.or_log("read the time namespace").flatten();
    offsets.as_deref().and_then(boot_offset).unwrap_or(0)
});

/// Each line of `offsets` is `CLOCK SECONDS NANOSECONDS`.
fn boot_offset(offsets: &str) -> Option<i64> {
    let line = offsets
        .lines()
        .find_map(|line| line.strip_prefix("boottime"))?;
    let mut numbers = line.split_whitespace().flat_map(str::parse::<i64>);
    let seconds = numbers.next()?;
    seconds
        .checked_mul(NANOS_PER_SECOND.cast_signed())?
        .checked_add(numbers.next()?)
}

/// The kernel lets a time wrap round when an offset makes it negative, so this wraps it back.
fn without_offset(nanos: u64, offset: i64) -> u64 {
    nanos.wrapping_sub(offset.cast_unsigned())
}

/// The time since boot. Unlike the wall clock, it never jumps.
pub fn uptime() -> Duration {
    let seen = clock_gettime(ClockId::CLOCK_BOOTTIME).or_log("read the clock");
    let nanos = seen.map_or(0, |seen| Duration::from(seen).as_nanos());
    let nanos = nanos.try_into().unwrap_or(u64::MAX);
    Duration::from_nanos(without_offset(nanos, *BOOT_OFFSET))
}

pub fn uptime_micros() -> u64 {
    uptime_micros_in(Duration::ZERO)
}

/// What `uptime_micros` will be once `delay` has passed.
pub fn uptime_micros_in(delay: Duration) -> u64 {
    micros(uptime().saturating_add(delay))
}

pub fn uptime_micros_ago(elapsed: Duration) -> u64 {
    micros(uptime().saturating_sub(elapsed))
}

pub fn now() -> Moment {
    Moment {
        uptime: uptime_micros(),
        unix_ms: millis(unix_time()),
    }
}

pub fn stamp() -> Stamp {
    let Moment { uptime, unix_ms } = now();
    Stamp {
        boot_id: Identity::current().boot_id.clone(),
        uptime,
        unix_ms,
    }
}

/// A process's start time as the host sees it, from the clock ticks that `/proc` shows here.
pub fn host_ticks(seen: u64) -> u64 {
    let tick = NANOS_PER_SECOND / procfs::ticks_per_second();
    without_offset(seen.wrapping_mul(tick), *BOOT_OFFSET) / tick
}

/// The time since 1970.
pub fn unix_time() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

pub fn unix_seconds() -> u64 {
    unix_time().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_negative_offset_is_undone_even_where_the_time_has_wrapped() {
        let offset = boot_offset("monotonic 5 0\nboottime   -3  500000000\n").unwrap();
        assert_eq!(offset, -2_500_000_000);
        let seen = NANOS_PER_SECOND.wrapping_add_signed(offset);
        assert_eq!(without_offset(seen, offset), NANOS_PER_SECOND);
    }
}
