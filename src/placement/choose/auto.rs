//! The policy `auto` on one host.
//!
//! Shares on one GPU take turns to compute, so each gets a GPU to itself while the host is quiet. As the
//! host fills, shares fit tightly, so that whole GPUs stay whole.

use super::Reason;
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::units::Bytes;
use crate::placement::Card;
use crate::placement::judge::{Verdict, judge};
use std::cmp::Reverse;

/// A quiet host has more than one GPU in this many idle, and at most that part of its memory taken.
const ONE_IN: usize = 3;
/// Utilisation wavers, so it is compared in steps of this many percent.
const BUSY_STEP: u32 = 25;

/// What a share would get on a card. The best comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Company {
    Alone,
    Shared,
    /// The card is idle, but it is the last one for a request that needs so large a card.
    AloneOnLastLarge,
}

/// The GPUs that the request could use, whether or not they have room now.
pub struct Pool<'a> {
    cards: Vec<&'a Card>,
    rules: &'a Rules,
}

impl<'a> Pool<'a> {
    pub fn of(request: &Request, cards: &'a [Card], rules: &'a Rules) -> Self {
        let is_open = |card: &&Card| match judge(request, card, rules) {
            Verdict::Cordoned | Verdict::Reserved | Verdict::CardTooSmall => false,
            verdict => verdict.is_suitable(),
        };
        let cards = cards.iter().filter(is_open).collect();
        Self { cards, rules }
    }

    fn idle(&self) -> impl Iterator<Item = &Card> {
        let cards = self.cards.iter().copied();
        cards.filter(|card| card.is_idle(self.rules))
    }

    /// How many idle GPUs a share may take although it would fit beside other work.
    pub fn idle_to_spare(&self) -> usize {
        let capacity: Bytes = self.cards.iter().map(|card| card.gpu.capacity).sum();
        let room: Bytes = self.cards.iter().map(|card| card.room(self.rules)).sum();
        let is_filling = (capacity - room).over(capacity) > 1.0 / ONE_IN as f64;
        if is_filling || self.rules.always_tight {
            return 0;
        }
        self.idle()
            .count()
            .saturating_sub(self.cards.len() / ONE_IN)
    }

    fn company(&self, card: &Card) -> Company {
        if !card.is_idle(self.rules) {
            return Company::Shared;
        }
        let size = gib(card);
        let is_large = self.cards.iter().any(|other| gib(other) < size);
        let as_large = self.idle().filter(|other| gib(other) >= size);
        if is_large && as_large.count() == 1 {
            return Company::AloneOnLastLarge;
        }
        Company::Alone
    }

    /// The least is the best card for a share.
    pub fn rank(&self, card: &Card) -> impl Ord + use<> {
        (self.company(card), busy_step(card), card.room(self.rules))
    }

    /// Why `best` is ranked before `next`. `None` if they are alike.
    pub fn reason(&self, best: &Card, next: &Card) -> Option<Reason> {
        match (self.company(best), self.company(next)) {
            (Company::Alone | Company::Shared, Company::AloneOnLastLarge) => {
                Some(Reason::SparesLarge)
            }
            (Company::Alone, Company::Shared) => Some(Reason::Quiet),
            _ if busy_step(best) < busy_step(next) => Some(Reason::LessBusy),
            _ if best.room(self.rules) < next.room(self.rules) => Some(Reason::Tightest),
            _ => None,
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
