//! The share to ask for next time, from what a lease used.

use crate::model::episode::Episode;
use crate::model::outcome::Outcome;
use crate::model::rules::ContextReserve;
use crate::model::units::Bytes;

const STEP_MIB: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suggestion {
    /// Of each GPU. It is the GPU's capacity if only a whole one will do.
    pub share: Bytes,
    pub is_whole: bool,
    /// Whether the lease was refused memory, or came so near its limit that its real need is not known.
    pub was_at_limit: bool,
}

/// `None` for a lease that was never seen to want memory.
pub fn suggest(episode: &Episode, reserve: ContextReserve) -> Option<Suggestion> {
    let refused = episode.unmet_need();
    let gpu = episode.gpus.iter().max_by_key(|gpu| gpu.share)?;
    let mut need = episode.measures.peak.max(refused).unwrap_or_default();
    // A framework that refuses by itself does not say how much it lacked.
    let has_run_out = episode.outcome() == Some(Outcome::OutOfMemory);
    if has_run_out {
        need = need.max(gpu.share);
    }
    if need == Bytes::ZERO {
        return None;
    }
    // A framework stops at the share less the reserve, whether or not the context fills that.
    let limit = gpu.ceiling();
    let reserve = reserve.of(limit, gpu.capacity);
    let came_near = need <= limit && need.over(limit - reserve) >= 0.95;
    let was_at_limit = came_near || refused.is_some() || has_run_out;
    // The next run may differ a little, and samples miss short peaks.
    let mut wanted = need + Bytes(need.0 / 10) + reserve;
    if was_at_limit {
        wanted = wanted.max(gpu.share + Bytes(gpu.share.0 / 2));
    }
    let share = Bytes::mib(
        wanted
            .min(gpu.capacity)
            .whole_mib()
            .next_multiple_of(STEP_MIB),
    );
    Some(Suggestion {
        share: share.min(gpu.capacity),
        is_whole: share >= gpu.capacity,
        was_at_limit,
    })
}

/// The share for the next attempt of work that has run out of memory. `None` if it can have no more.
pub fn larger_share(
    episode: &Episode,
    reserve: ContextReserve,
    quota: Option<f64>,
) -> Option<Bytes> {
    let gpu = episode.gpus.iter().max_by_key(|gpu| gpu.share)?;
    let mut share = suggest(episode, reserve)?.share;
    if let Some(quota) = quota {
        share = share.min(gpu.capacity.times(quota / episode.gpus.len() as f64));
    }
    let share = share.floor_mib();
    (share > gpu.share).then_some(share)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::episode::Shortfall;
    use crate::testing::bound;

    #[test]
    fn the_suggestion_leaves_room_above_the_peak_and_more_if_the_limit_was_hit() {
        for (share, peak, expected) in [
            (8000, 0, None),
            (8000, 1000, Some(2048)),
            (4000, 3400, Some(6144)),
            (2000, 3000, Some(4096)),
            (8000, 7500, Some(8000)),
        ] {
            let mut episode = Episode {
                gpus: bound(1, 0, share).lease.gpus,
                ..Episode::default()
            };
            episode.measures.peak = Some(Bytes::mib(peak));
            let found = suggest(&episode, ContextReserve::Auto);
            let found = found.map(|suggestion| suggestion.share.whole_mib());
            assert_eq!(found, expected, "{peak} of {share}");
        }
    }

    #[test]
    fn a_retry_grows_as_far_as_the_quota_and_the_gpu_allow() {
        for (share, asked, quota, expected) in [
            (2000, 3000, None, Some(4096)),
            (2000, 3000, Some(0.375), Some(3000)),
            (2000, 3000, Some(0.25), None),
            (2000, 90_000, None, Some(8000)),
            (8000, 90_000, None, None),
        ] {
            let mut episode = Episode {
                gpus: bound(1, 0, share).lease.gpus,
                ..Episode::default()
            };
            episode.measures.shortfall = Some(Shortfall {
                asked: Bytes::mib(asked),
                beside: Bytes::ZERO,
            });
            let found = larger_share(&episode, ContextReserve::Auto, quota);
            assert_eq!(found, expected.map(Bytes::mib), "{asked} in {share}");
        }
    }

    #[test]
    fn after_a_refusal_the_suggestion_has_room_for_it_and_is_never_less_than_the_share() {
        for (asked, beside, expected) in [
            (Bytes::mib(3000), 1000, 5120),
            (Bytes::mib(2), 1998, 3072),
            (Bytes::mib(2), 0, 3072),
            (Bytes(u64::MAX), 1000, 8000),
        ] {
            let mut episode = Episode {
                gpus: bound(1, 0, 2000).lease.gpus,
                ..Episode::default()
            };
            let beside = Bytes::mib(beside);
            episode.measures.shortfall = Some(Shortfall { asked, beside });
            let found = suggest(&episode, ContextReserve::Auto).unwrap();
            assert_eq!(found.share.whole_mib(), expected, "{asked}");
        }
    }
}
