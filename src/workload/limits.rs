//! Turns shares into the numbers that frameworks take.

use crate::host::config::Config;
use crate::ledger::Limit;
use crate::model::gpu::GpuUuid;
use crate::model::request::{Request, Share};
use crate::model::units::Bytes;
use crate::placement::{Card, Grant};
use serde::Serialize;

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
        let rules = &config.rules();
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
