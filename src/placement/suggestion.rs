//! The share to ask for next time, from what a lease used.

use crate::model::episode::Episode;
use crate::model::rules::ContextReserve;
use crate::model::units::Bytes;

const STEP_MIB: u64 = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suggestion {
    /// Of each GPU. It is the GPU's capacity if only a whole one will do.
    pub share: Bytes,
    pub is_whole: bool,
    /// Whether the lease came so near its limit that its real need is not known.
    pub was_at_limit: bool,
}

/// `None` for a lease that was never seen to use memory.
pub fn suggest(episode: &Episode, reserve: ContextReserve) -> Option<Suggestion> {
    let peak = episode.measures.peak.filter(|peak| *peak > Bytes::ZERO)?;
    let gpu = episode.gpus.iter().max_by_key(|gpu| gpu.share)?;
    // A framework stops at the share less the reserve, whether or not the context fills that.
    let reserve = reserve.of(gpu.share, gpu.capacity);
    let was_at_limit = peak <= gpu.share && peak.over(gpu.share - reserve) >= 0.95;
    let wanted = if was_at_limit {
        gpu.share + Bytes(gpu.share.0 / 2)
    } else {
        // Samples miss short peaks.
        peak + Bytes(peak.0 / 10) + reserve
    };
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

#[cfg(test)]
mod tests {
    use super::*;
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
}
