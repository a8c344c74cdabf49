//! Turns shares into the numbers that frameworks take.

use crate::host::config::Config;
use crate::ledger::Limit;
use crate::model::gpu::GpuUuid;
use crate::model::request::{Request, Share};
use crate::model::units::{Bytes, Parsed};
use crate::placement::{Card, Grant, Rules};
use serde::Serialize;

/// The part of each share that is left for CUDA's context.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContextReserve {
    Auto,
    Fixed(Bytes),
}

impl ContextReserve {
    const SMALL: Bytes = Bytes::mib(512);
    /// A context on an H100 takes about 540 MiB, and cuBLAS and cuDNN come on top.
    const LARGE: Bytes = Bytes::mib(1024);
    /// A GPU that is sold as 48 GB has a capacity of 44.4 GiB when ECC is on.
    const LARGE_GPU: Bytes = Bytes::mib(44 << 10);

    pub fn parse(text: &str) -> Parsed<Self> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        Bytes::parse(text)
            .map(Self::Fixed)
            .map_err(|why| format!("{why}, or \"auto\""))
    }

    /// The reserve of the smallest share.
    pub fn least(self) -> Bytes {
        match self {
            Self::Auto => Self::SMALL,
            Self::Fixed(reserve) => reserve,
        }
    }

    /// The larger reserve takes at most half of a share, so that a small share stays usable.
    pub fn of(self, share: Bytes, capacity: Bytes) -> Bytes {
        if self == Self::Auto && capacity >= Self::LARGE_GPU {
            return Bytes::mib(share.whole_mib() / 2).clamp(Self::SMALL, Self::LARGE);
        }
        self.least()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GpuLimit {
    pub uuid: GpuUuid,
    pub capacity: Bytes,
    pub share: Bytes,
    /// The share less the CUDA context, which lies outside every framework's own limit.
    pub usable: Bytes,
    /// `usable`, as a part of what CUDA will report as the card's size.
    pub fraction: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Limits {
    pub limit: Limit,
    pub allow_growth: bool,
    /// In the container's order.
    pub gpus: Vec<GpuLimit>,
}

impl Limits {
    pub fn new(
        request: &Request,
        grants: &[Grant],
        cards: &[Card],
        config: &Config,
        limit: Limit,
    ) -> Self {
        let rules = &Rules::of(config);
        let one = |grant: &Grant| {
            let (card, share) = (&cards[grant.card], grant.share);
            let capacity = card.gpu.capacity;
            let reserve = config.context_reserve.of(share, capacity);
            let usable = if limit == Limit::Whole {
                card.room(rules)
            } else {
                share
            } - reserve;
            let fraction = match (limit, request.share) {
                // Under the driver's cap, CUDA reports the cap as the card's size.
                (Limit::Hard, _) => usable.over(share),
                (_, Share::Fraction(fraction)) => fraction.to_f64() - reserve.over(capacity),
                _ => usable.over(capacity),
            };
            GpuLimit {
                uuid: card.gpu.uuid.clone(),
                capacity,
                share,
                usable,
                fraction,
            }
        };
        Self {
            limit,
            allow_growth: request.allow_growth,
            gpus: grants.iter().map(one).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_automatic_reserve_grows_with_the_gpu_and_the_share() {
        for (share, capacity, reserve) in [
            (20_270, 81_080, 1024),
            (11_000, 45_458, 1024),
            (10_000, 40_326, 512),
            (2048, 81_080, 1024),
            (1536, 81_080, 768),
            (1024, 81_080, 512),
            (576, 81_080, 512),
        ] {
            let found = ContextReserve::Auto.of(Bytes::mib(share), Bytes::mib(capacity));
            assert_eq!(found, Bytes::mib(reserve), "{share} MiB of {capacity}");
        }
    }
}
