//! Divides what is new of a lease among the hours in which it ran.

use crate::model::episode::Episode;
use crate::model::share::GpuShare;
use std::ops::{AddAssign, Mul};

pub const HOUR_MS: u64 = 3_600_000;

/// `used` and `idle` are parts of `promised`. The rest of it was not measured.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuHours {
    pub promised: f64,
    pub used: f64,
    pub idle: f64,
    /// What was used with no lease, and so was never promised.
    pub outside: f64,
}

impl GpuHours {
    pub fn unmeasured(self) -> f64 {
        (self.promised - self.used - self.idle).max(0.0)
    }
}

impl AddAssign for GpuHours {
    fn add_assign(&mut self, other: Self) {
        self.promised += other.promised;
        self.used += other.used;
        self.idle += other.idle;
        self.outside += other.outside;
    }
}

impl Mul<f64> for GpuHours {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self {
            promised: self.promised * factor,
            used: self.used * factor,
            idle: self.idle * factor,
            outside: self.outside * factor,
        }
    }
}

/// The mean part of the GPU that the lease has held, in the time that `updated` has beyond `stored`.
pub fn mean_part(stored: Option<&Episode>, updated: &Episode, gpu: &GpuShare) -> f64 {
    let counted_ms = stored.map_or(0, |stored| stored.duration_ms);
    let length_ms = updated.duration_ms.saturating_sub(counted_ms);
    if gpu.past.is_none() || length_ms == 0 {
        return gpu.share.over(gpu.capacity);
    }
    let mut earlier = stored.iter().flat_map(|stored| &stored.gpus);
    let earlier = earlier.find(|earlier| earlier.uuid == gpu.uuid);
    let counted = earlier.map_or(0.0, |earlier| earlier.held_until(counted_ms));
    ((gpu.held_until(updated.duration_ms) - counted) / length_ms as f64).clamp(0.0, 1.0)
}

/// For each hour since 1970, what `updated` has beyond `stored`, as if it had one whole GPU.
pub fn added(stored: Option<&Episode>, updated: &Episode) -> Vec<(u64, GpuHours)> {
    let before = stored.map(|stored| stored.measures).unwrap_or_default();
    let counted_ms = stored.map_or(0, |stored| stored.duration_ms);
    let start = updated.started_ms.saturating_add(counted_ms);
    let end = updated.ended_ms();
    let length_ms = end.saturating_sub(start);
    let in_hours = |ms: u64| ms as f64 / HOUR_MS as f64;
    let mut total = GpuHours::default();
    if updated.outside {
        total.outside = in_hours(length_ms);
    } else {
        total.promised = in_hours(length_ms);
        total.used = in_hours(updated.measures.busy_ms - before.busy_ms);
        total.idle = in_hours(updated.measures.idle_ms - before.idle_ms);
    }
    if total == GpuHours::default() {
        return Vec::new();
    }
    if length_ms == 0 {
        return vec![(end / HOUR_MS, total)];
    }
    let mut parts = Vec::new();
    for hour in start / HOUR_MS..end.div_ceil(HOUR_MS) {
        let overlap_ms = end.min((hour + 1) * HOUR_MS) - start.max(hour * HOUR_MS);
        parts.push((hour, total * (overlap_ms as f64 / length_ms as f64)));
    }
    parts
}
