//! Whether one card can take one request.

use super::Card;
use crate::model::request::{Request, Share};
use crate::model::rules::Rules;
use crate::model::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fits,
    /// `tfgpu.devices` leaves it out.
    NotAskedFor,
    Faulty,
    OtherModel,
    /// The card is a MIG device, and several GPUs were asked for. A process can use only one.
    OnlyAlone,
    /// The host requires that shares are enforced, and on this GPU they cannot be.
    Unenforceable,
    /// The share is to grow by itself, and on this GPU none can.
    OnlyFixed,
    CardTooSmall,
    ShareTooSmall,
    Cordoned,
    /// Maintenance is announced, and the work might not have ended by then.
    TooLong,
    /// The card is kept for someone else.
    Reserved,
    /// The card has a whole lease, or is in use in exclusive mode.
    Taken,
    /// A whole GPU was asked for, and this one is in use.
    NotIdle,
    NoRoom,
    /// The share fits, but less than `min_free` is free.
    LittleFree,
    /// The request fits, but someone in the queue comes first.
    Awaited,
}

impl Verdict {
    /// Whether the card could serve the request, at this size or at another.
    pub fn is_suitable(self) -> bool {
        !matches!(
            self,
            Self::NotAskedFor
                | Self::Faulty
                | Self::OtherModel
                | Self::OnlyAlone
                | Self::Unenforceable
                | Self::OnlyFixed
        )
    }
}

pub fn judge(request: &Request, card: &Card, rules: &Rules) -> Verdict {
    lasting_obstacle(request, card, rules)
        .or_else(|| passing_obstacle(request, card, rules))
        .unwrap_or(Verdict::Fits)
}

pub fn fits(request: &Request, card: &Card, rules: &Rules) -> bool {
    judge(request, card, rules) == Verdict::Fits
}

/// What would stop the request even on an idle host.
fn lasting_obstacle(request: &Request, card: &Card, rules: &Rules) -> Option<Verdict> {
    let gpu = &card.gpu;
    if !request.allows(gpu) {
        return Some(Verdict::NotAskedFor);
    }
    if !gpu.is_healthy() {
        return Some(Verdict::Faulty);
    }
    if let Some(models) = &request.model
        && !models.include(&gpu.name)
        && !(gpu.unopened && models.may_be_mig())
    {
        return Some(Verdict::OtherModel);
    }
    if gpu.mig.is_some() && request.count > 1 {
        return Some(Verdict::OnlyAlone);
    }
    // The checks below need figures that were never read from an unopened GPU.
    if gpu.unopened && !card.assumed_suitable {
        return Some(Verdict::Cordoned);
    }
    if rules.must_enforce && !gpu.can_enforce() && !request.is_whole() {
        return Some(Verdict::Unenforceable);
    }
    if request.up_to.is_some() && !gpu.can_resize {
        return Some(Verdict::OnlyFixed);
    }
    let share = request.share.on(gpu.capacity);
    if share.max(request.min_free.unwrap_or_default()) > gpu.capacity {
        return Some(Verdict::CardTooSmall);
    }
    if share < rules.least_share() && !request.is_whole() {
        return Some(Verdict::ShareTooSmall);
    }
    None
}

/// What stops the request for now.
pub(super) fn passing_obstacle(request: &Request, card: &Card, rules: &Rules) -> Option<Verdict> {
    if card.cordon.is_some() {
        return Some(Verdict::Cordoned);
    }
    if card.reserved.is_some() && !card.is_reserved_for(request) {
        return Some(Verdict::Reserved);
    }
    if let Some(maintenance) = &card.maintenance
        && !maintenance.leaves_time_for(request)
    {
        return Some(Verdict::TooLong);
    }
    if card.is_taken(rules) {
        return Some(Verdict::Taken);
    }
    if request.is_whole() {
        // With `tfgpu.min-free`, a whole GPU may have some use outside tfgpu.
        let outside_use_matters = request.min_free.is_none() && card.extra(rules) > Bytes::ZERO;
        if !card.claims.is_empty() || outside_use_matters {
            return Some(Verdict::NotIdle);
        }
    } else if request.share.on(card.gpu.capacity) > card.room(rules) {
        return Some(Verdict::NoRoom);
    }
    if card.gpu.free() < free_needed(request, card, rules) {
        return Some(Verdict::LittleFree);
    }
    let is_short = request
        .time
        .is_some_and(|time| time <= request.time_to_end_within(card.backfill));
    if card.waiter_ahead_of(request).is_some() && !is_short {
        return Some(Verdict::Awaited);
    }
    None
}

/// How much memory must be free on the card at this moment.
pub fn free_needed(request: &Request, card: &Card, rules: &Rules) -> Bytes {
    let share = request.share.on(card.gpu.capacity);
    request.min_free.unwrap_or(rules.min_free.min(share))
}

/// The largest share that a new request of `owner`'s could have on the card now, or zero.
pub fn largest_share(card: &Card, owner: Option<u32>, rules: &Rules) -> Bytes {
    let mut size = card.room(rules);
    if card.gpu.free() < rules.min_free {
        size = size.min(card.gpu.free());
    }
    let request = Request {
        share: Share::Memory(size),
        owner,
        ..Request::default()
    };
    match judge(&request, card, rules) {
        Verdict::Fits => size.floor_mib(),
        _ => Bytes::ZERO,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fault::Fault;
    use crate::placement::Claimant;
    use crate::testing::{cards, request, use_outside};

    type Change = fn(&mut Card);

    fn changed(change: Change) -> Card {
        let mut card = cards(&[16_000]).remove(0);
        change(&mut card);
        card
    }

    #[test]
    fn each_obstacle_has_its_verdict() {
        let cases: [(&str, Change, Verdict); 14] = [
            ("fraction=0.5", |_| {}, Verdict::Fits),
            ("devices=1", |_| {}, Verdict::NotAskedFor),
            (
                "count=1",
                |card| card.gpu.fault = Some(Fault::new("", "")),
                Verdict::Faulty,
            ),
            ("model=H100", |_| {}, Verdict::OtherModel),
            ("memory=17G", |_| {}, Verdict::CardTooSmall),
            ("memory=575M", |_| {}, Verdict::ShareTooSmall),
            ("memory=576M", |_| {}, Verdict::Fits),
            (
                "count=1",
                |card| card.cordon = Some(String::new()),
                Verdict::Cordoned,
            ),
            (
                "memory=17G",
                |card| card.gpu.unopened = true,
                Verdict::Cordoned,
            ),
            (
                "memory=1G",
                |card| card.claim(&request("count=1"), Claimant::Unnamed),
                Verdict::Taken,
            ),
            ("count=1", |card| use_outside(card, 1000), Verdict::NotIdle),
            (
                "fraction=0.5",
                |card| use_outside(card, 8001),
                Verdict::NoRoom,
            ),
            (
                "memory=1G min-free=9G",
                |card| use_outside(card, 8000),
                Verdict::LittleFree,
            ),
            (
                "count=1",
                |card| card.awaited_by = Some(Claimant::Unnamed),
                Verdict::Awaited,
            ),
        ];
        for (text, change, expected) in cases {
            let verdict = judge(&request(text), &changed(change), &Rules::default());
            assert_eq!(verdict, expected, "{text}");
        }
    }

    #[test]
    fn where_a_limit_is_required_a_gpu_that_can_enforce_none_goes_only_whole() {
        let rules = Rules {
            must_enforce: true,
            ..Rules::default()
        };
        let card = changed(|_| {});
        assert_eq!(
            judge(&request("fraction=0.5"), &card, &rules),
            Verdict::Unenforceable
        );
        assert_eq!(largest_share(&card, None, &rules), Bytes::ZERO);
        assert_eq!(judge(&request("count=1"), &card, &rules), Verdict::Fits);
    }

    #[test]
    fn the_largest_share_is_the_room_unless_that_is_too_small_to_use() {
        let cases: [(Change, u64); 3] = [
            (|_| {}, 16_000),
            (|card| use_outside(card, 15_424), 576),
            (|card| use_outside(card, 15_425), 0),
        ];
        for (change, expected) in cases {
            assert_eq!(
                largest_share(&changed(change), None, &Rules::default()),
                Bytes::mib(expected)
            );
        }
    }
}
