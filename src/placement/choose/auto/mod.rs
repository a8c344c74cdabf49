//! The policy `auto` on one host.
//!
//! Shares on one GPU take turns to compute, so each gets a GPU to itself while the host is quiet. As the
//! host fills, shares fit tightly, so that whole GPUs stay whole.

#[cfg(test)]
mod tests;

use super::Reason;
use crate::model::request::{Request, Share};
use crate::model::rules::Rules;
use crate::model::units::Bytes;
use crate::placement::Card;
use crate::placement::judge::{Verdict, judge};
use std::cmp::Reverse;

/// A quiet host has more than one GPU in this many idle, and at most that part of its memory taken.
const ONE_IN: usize = 3;
/// Utilisation wavers, so it is compared in steps of this many percent.
const BUSY_STEP: u32 = 25;
/// From this step on, a newcomer would mostly wait for its turn.
const BUSY: u32 = 75;

/// How good a card is for a share. The least is the best, and an earlier field counts before a later one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// For a fraction, the card's size in GiB. On a smaller card its program could run out of memory.
    size: Reverse<u64>,
    /// The card is idle, and the last one for a request that needs so large a card.
    is_last_large: bool,
    busy_step: u32,
    is_shared: bool,
    room: Bytes,
}

impl Rank {
    pub fn is_as_large_as(self, other: Self) -> bool {
        self.size <= other.size
    }

    /// Why this comes before `other`. `None` if they are alike.
    pub fn reason(self, other: Self) -> Option<Reason> {
        let fields = [
            (self.size != other.size, Reason::Largest),
            (
                self.is_last_large != other.is_last_large,
                Reason::SparesLarge,
            ),
            (self.busy_step != other.busy_step, Reason::LessBusy),
            (self.is_shared != other.is_shared, Reason::Quiet),
            (self.room != other.room, Reason::Tightest),
        ];
        fields
            .into_iter()
            .find_map(|(differs, reason)| differs.then_some(reason))
    }
}

/// The GPUs that the request could use, whether or not they have room now.
pub struct Pool<'a> {
    cards: Vec<&'a Card>,
    rules: &'a Rules,
    is_fraction: bool,
}

impl<'a> Pool<'a> {
    pub fn of(request: &Request, cards: &'a [Card], rules: &'a Rules) -> Self {
        let is_open = |card: &&Card| match judge(request, card, rules) {
            Verdict::Cordoned | Verdict::TooLong | Verdict::Reserved | Verdict::CardTooSmall => {
                false
            }
            verdict => verdict.is_suitable(),
        };
        let cards = cards.iter().filter(is_open).collect();
        Self {
            cards,
            rules,
            is_fraction: matches!(request.share, Share::Fraction(_)),
        }
    }

    fn idle(&self) -> impl Iterator<Item = &Card> {
        let cards = self.cards.iter().copied();
        cards.filter(|card| card.is_idle(self.rules))
    }

    /// How many idle GPUs a share may take although it would fit beside other work, on one of `shared`.
    pub fn idle_to_spare<'c>(&self, mut shared: impl Iterator<Item = &'c Card>) -> usize {
        let would_take_turns = shared.all(|card| busy_step(card) * BUSY_STEP >= BUSY);
        if self.rules.always_tight || (self.is_filling() && !would_take_turns) {
            return 0;
        }
        self.idle()
            .count()
            .saturating_sub(self.cards.len() / ONE_IN)
    }

    fn is_filling(&self) -> bool {
        let part_taken =
            |card: &&Card| (card.gpu.capacity - card.room(self.rules)).over(card.gpu.capacity);
        // Rounded down to a quarter of a GPU, the limit is half a GPU on a host of two.
        let limit = (4 * self.cards.len() / ONE_IN) as f64 / 4.0;
        self.cards.iter().map(part_taken).sum::<f64>() > limit
    }

    pub fn rank(&self, card: &Card) -> Rank {
        let is_shared = !card.is_idle(self.rules);
        let is_large = self.cards.iter().any(|other| gib(other) < gib(card));
        let as_large = self.idle().filter(|other| gib(other) >= gib(card));
        Rank {
            size: Reverse(if self.is_fraction { gib(card) } else { 0 }),
            is_last_large: !is_shared && is_large && as_large.count() == 1,
            // In a cluster the next pod may need the piece that a looser fit would spoil.
            busy_step: if self.rules.always_tight {
                0
            } else {
                busy_step(card)
            },
            is_shared,
            room: card.room(self.rules),
        }
    }
}

/// The least is the best card for a share that wants more room than it can have. On a GPU that is
/// fully busy it would compute half of the time, so half of that GPU's room counts.
pub fn rank_for_growth(card: &Card, rules: &Rules) -> impl Ord + use<> {
    let busy = f64::from(busy_step(card) * BUSY_STEP) / 100.0;
    Reverse(card.room(rules).times(1.0 / (1.0 + busy)))
}

fn busy_step(card: &Card) -> u32 {
    (card.gpu.utilization.unwrap_or(0).min(100) + BUSY_STEP / 2) / BUSY_STEP
}

/// Cards of one size differ by some MiB, as the driver reserves more on some.
fn gib(card: &Card) -> u64 {
    card.gpu.capacity.whole_mib().div_ceil(1024)
}
