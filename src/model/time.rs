//! Times as records hold them.

use std::time::Duration;

/// One moment, by both of the host's clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// In microseconds after boot.
    pub uptime: u64,
    pub unix_ms: u64,
}

impl Moment {
    /// `earlier` is in microseconds after boot.
    pub fn millis_since(self, earlier: u64) -> u64 {
        self.uptime.saturating_sub(earlier) / 1000
    }

    /// The time after boot, in microseconds, at which the wall clock showed `unix_seconds`.
    pub fn uptime_at(self, unix_seconds: u64) -> u64 {
        let age_ms = self
            .unix_ms
            .saturating_sub(unix_seconds.saturating_mul(1000));
        self.uptime.saturating_sub(age_ms.saturating_mul(1000))
    }
}

pub fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}
