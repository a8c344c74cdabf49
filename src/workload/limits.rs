//! Turns shares into the numbers that frameworks take.

use crate::model::gpu::GpuUuid;
use crate::model::lease::{Lease, LimitKind};
use crate::model::request::{Request, Share};
use crate::model::rules::ContextReserve;
use crate::model::units::Bytes;
use crate::placement::{GrantedGpu, Placement};
use serde::{Deserialize, Serialize};

/// The Python loader reads this as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FrameworkLimits {
    pub limit: LimitKind,
    pub allow_growth: bool,
    /// Whether the Python loader is to apply the limits.
    #[serde(skip)]
    pub autoload: bool,
    /// In the workload's order.
    pub gpus: Vec<GpuLimit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuLimit {
    pub uuid: GpuUuid,
    /// The host's number for the GPU.
    #[serde(skip)]
    pub index: u32,
    pub capacity: Bytes,
    /// The most that the share can become by itself, which is what a capped workload is told.
    pub share: Bytes,
    /// The part of that which is guaranteed.
    pub floor: Bytes,
    /// The share less the CUDA context, which lies outside every framework's own limit.
    pub usable: Bytes,
    /// `usable`, as a part of what CUDA will report as the GPU's size.
    pub fraction: f64,
}

impl FrameworkLimits {
    pub fn new(request: &Request, placement: &Placement, reserve: ContextReserve) -> Self {
        let gpus = placement.gpus.iter();
        Self {
            limit: placement.limit,
            allow_growth: request.allow_growth,
            autoload: request.autoload,
            gpus: gpus
                .map(|granted| GpuLimit::new(granted, request, placement.limit, reserve))
                .collect(),
        }
    }

    /// For the processes that start after a lease has been given other sizes.
    pub fn follow(&mut self, lease: &Lease, reserve: ContextReserve) {
        self.limit = lease.limit;
        for gpu in &mut self.gpus {
            if let Some(part) = lease.share_of(&gpu.uuid) {
                gpu.share = part.ceiling();
                gpu.floor = part.floor();
                gpu.usable = gpu.share - reserve.of(gpu.share, gpu.capacity);
                gpu.fraction = gpu.usable.over(gpu.share);
            }
        }
    }
}

impl GpuLimit {
    fn new(
        granted: &GrantedGpu,
        request: &Request,
        limit: LimitKind,
        reserve: ContextReserve,
    ) -> Self {
        let capacity = granted.gpu.capacity;
        let share = request
            .range_on(capacity)
            .map_or(granted.share, |range| range.ceiling);
        let reserve = reserve.of(share, capacity);
        let usable = match limit {
            // With `tfgpu.min-free`, a part of a whole GPU may be in use outside tfgpu.
            LimitKind::Whole => granted.room - reserve,
            LimitKind::Advisory | LimitKind::Capped | LimitKind::Hard => share - reserve,
        };
        let fraction = match (limit, request.share) {
            // Under the capping library or a hard limit, CUDA reports the share as the GPU's size.
            (LimitKind::Capped | LimitKind::Hard, _) => usable.over(share),
            (_, Share::Fraction(fraction)) => fraction.to_f64() - reserve.over(capacity),
            _ => usable.over(capacity),
        };
        Self {
            uuid: granted.gpu.uuid.clone(),
            index: granted.gpu.index,
            capacity,
            share,
            floor: granted.share,
            usable,
            fraction,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cards, request};

    #[test]
    fn a_framework_gets_the_share_less_the_context() {
        for (text, limit, usable, fraction) in [
            ("fraction=0.5", LimitKind::Advisory, 3072, 0.375),
            ("memory=2G", LimitKind::Advisory, 1024, 0.125),
            ("memory=2G", LimitKind::Hard, 1024, 0.5),
            ("memory=2G", LimitKind::Capped, 1024, 0.5),
            ("min-free=4G", LimitKind::Whole, 5120, 0.625),
        ] {
            let gpu = cards(&[8192]).remove(0).gpu;
            let asked = request(text);
            let granted = GrantedGpu {
                share: asked.share.on(gpu.capacity),
                room: Bytes::mib(6144),
                gpu,
                passes: None,
            };
            let found = GpuLimit::new(
                &granted,
                &asked,
                limit,
                ContextReserve::Fixed(Bytes::mib(1024)),
            );
            assert_eq!(found.usable, Bytes::mib(usable), "{text}");
            assert_eq!(found.fraction, fraction, "{text}");
        }
    }
}
