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
}

pub fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}
