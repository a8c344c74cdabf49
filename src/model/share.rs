//! A lease's part of one GPU. It has a floor that is guaranteed, a ceiling, and a present size.

use super::gpu::GpuUuid;
use super::units::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuShare {
    pub uuid: GpuUuid,
    /// The present size. Only this takes room and quota.
    pub share: Bytes,
    pub capacity: Bytes,
    /// `None` for a fixed share, whose floor and ceiling are its size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<Range>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past: Option<Past>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub floor: Bytes,
    pub ceiling: Bytes,
}

impl Range {
    /// `None` unless there is something between the two.
    pub fn new(floor: Bytes, ceiling: Bytes) -> Option<Self> {
        (floor < ceiling).then_some(Self { floor, ceiling })
    }
}

/// All that GPU-hours need to know of a share's earlier sizes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    /// The lease's age when it got its present size.
    pub age_ms: u64,
    /// Its mean size until then.
    pub mean: Bytes,
}

impl GpuShare {
    pub fn fixed(uuid: GpuUuid, share: Bytes, capacity: Bytes) -> Self {
        Self {
            uuid,
            share,
            capacity,
            range: None,
            past: None,
        }
    }

    /// For a GPU that an unreadable record mentions, and so may hold.
    pub fn guessed(uuid: GpuUuid) -> Self {
        Self::fixed(uuid, Bytes::ZERO, Bytes::ZERO)
    }

    pub fn is_guessed(&self) -> bool {
        self.capacity == Bytes::ZERO
    }

    pub fn floor(&self) -> Bytes {
        self.range.map_or(self.share, |range| range.floor)
    }

    pub fn ceiling(&self) -> Bytes {
        self.range.map_or(self.share, |range| range.ceiling)
    }

    pub fn with_size(&self, share: Bytes) -> Self {
        Self {
            share,
            ..self.clone()
        }
    }

    /// The past of whatever takes this share's place when the lease has this age.
    pub fn past_at(&self, age_ms: u64) -> Past {
        let mean_part = self.held_until(age_ms) / age_ms.max(1) as f64;
        Past {
            age_ms,
            mean: self.capacity.times(mean_part),
        }
    }

    /// In milliseconds of a whole GPU, from the grant until the lease has this age.
    pub fn held_until(&self, age_ms: u64) -> f64 {
        let past = self.past.unwrap_or(Past {
            age_ms: 0,
            mean: Bytes::ZERO,
        });
        let earlier_ms = past.age_ms.min(age_ms);
        past.mean.over(self.capacity) * earlier_ms as f64
            + self.share.over(self.capacity) * (age_ms - earlier_ms) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_counts_for_as_long_as_it_lasted() {
        let mut gpu = GpuShare::fixed(GpuUuid::default(), Bytes::mib(2000), Bytes::mib(8000));
        for (age_ms, mib) in [(1000, 8000), (2000, 4000)] {
            gpu = GpuShare {
                past: Some(gpu.past_at(age_ms)),
                ..gpu.with_size(Bytes::mib(mib))
            };
        }
        assert_eq!(gpu.held_until(3000), 250.0 + 1000.0 + 500.0);
    }
}
