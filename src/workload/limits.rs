//! Turns shares into the numbers that frameworks take.

use crate::model::gpu::GpuUuid;
use crate::model::lease::LimitKind;
use crate::model::request::{Request, Share};
use crate::model::rules::ContextReserve;
use crate::model::units::Bytes;
use crate::placement::{GrantedGpu, Placement};
use serde::Serialize;

/// The Python loader reads this as JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FrameworkLimits {
    pub limit: LimitKind,
    pub allow_growth: bool,
    /// Whether the Python loader is to apply the limits.
    #[serde(skip)]
    pub autoload: bool,
    /// In the workload's order.
    pub gpus: Vec<GpuLimit>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GpuLimit {
    pub uuid: GpuUuid,
    /// The host's number for the GPU.
    #[serde(skip)]
    pub index: u32,
    pub capacity: Bytes,
    pub share: Bytes,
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
                .map(|granted| GpuLimit::new(granted, request.share, placement.limit, reserve))
                .collect(),
        }
    }
}

impl GpuLimit {
    fn new(granted: &GrantedGpu, asked: Share, limit: LimitKind, reserve: ContextReserve) -> Self {
        let share = granted.share;
        let capacity = granted.gpu.capacity;
        let reserve = reserve.of(share, capacity);
        let usable = match limit {
            // With `tfgpu.min-free`, a part of a whole GPU may be in use outside tfgpu.
            LimitKind::Whole => granted.room - reserve,
            LimitKind::Advisory | LimitKind::Capped | LimitKind::Hard => share - reserve,
        };
        let fraction = match (limit, asked) {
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
            let asked = request(text).share;
            let granted = GrantedGpu {
                share: asked.on(gpu.capacity),
                room: Bytes::mib(6144),
                gpu,
                passes: None,
            };
            let found = GpuLimit::new(
                &granted,
                asked,
                limit,
                ContextReserve::Fixed(Bytes::mib(1024)),
            );
            assert_eq!(found.usable, Bytes::mib(usable), "{text}");
            assert_eq!(found.fraction, fraction, "{text}");
        }
    }
}
