//! Chooses GPUs: a pure function of the request, the cards and what is promised on them.

pub mod attribution;
pub mod occupancy;
pub mod refusal;

mod card;
pub mod queue;
#[cfg(test)]
mod tests;
mod topology;

pub use card::{Card, Claim};

use crate::model::gpu::Link;
use crate::model::request::{Policy, Request};
pub use crate::model::rules::Rules;
use crate::model::units::Bytes;

/// What one card says to one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fits,
    NotAskedFor,
    Faulty,
    OtherModel,
    /// The host requires a hard limit, and this GPU cannot have one.
    Uncappable,
    CardTooSmall,
    ShareTooSmall,
    Cordoned,
    /// It holds a whole lease, or one lease in exclusive mode.
    Taken,
    /// A whole GPU was asked for.
    NotIdle,
    NoRoom,
    LittleFree,
    /// It fits, but someone who is waiting comes first.
    Held,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// A position in the list of cards.
    pub card: usize,
    pub share: Bytes,
}

pub fn judge(request: &Request, card: &Card, rules: &Rules) -> Verdict {
    let gpu = &card.gpu;
    let share = request.share.on(gpu.capacity);
    let named = request
        .devices
        .iter()
        .any(|selector| selector.matches(gpu.index, &gpu.uuid.0));
    let busy =
        !card.claims.is_empty() || (request.min_free.is_none() && card.extra(rules) > Bytes::ZERO);
    if !named && !request.devices.is_empty() {
        Verdict::NotAskedFor
    } else if gpu.fault.is_some() {
        Verdict::Faulty
    } else if request
        .model
        .as_ref()
        .is_some_and(|model| !gpu.name.to_lowercase().contains(model))
    {
        Verdict::OtherModel
    } else if gpu.unopened {
        Verdict::Cordoned
    } else if rules.require_cap && !gpu.cappable && !request.is_whole() {
        Verdict::Uncappable
    } else if share.max(request.min_free.unwrap_or_default()) > gpu.capacity {
        Verdict::CardTooSmall
    } else if share < rules.least_share() && !request.is_whole() {
        Verdict::ShareTooSmall
    } else if card.cordon.is_some() {
        Verdict::Cordoned
    } else if card.is_taken(rules) {
        Verdict::Taken
    } else if request.is_whole() && busy {
        Verdict::NotIdle
    } else if !request.is_whole() && share > card.room(rules) {
        Verdict::NoRoom
    } else if gpu.free() < free_needed(request, card, rules) {
        Verdict::LittleFree
    } else if card.held_for.is_some() {
        Verdict::Held
    } else {
        Verdict::Fits
    }
}

pub fn free_needed(request: &Request, card: &Card, rules: &Rules) -> Bytes {
    request
        .min_free
        .unwrap_or_else(|| rules.min_free.min(request.share.on(card.gpu.capacity)))
}

/// The chosen cards in PCI order, or `None` if too few fit.
pub fn place(
    request: &Request,
    cards: &[Card],
    links: &[Link],
    rules: &Rules,
) -> Option<Vec<Grant>> {
    let mut fitting: Vec<(usize, &Card)> = cards
        .iter()
        .enumerate()
        .filter(|(_, card)| judge(request, card, rules) == Verdict::Fits)
        .collect();
    if fitting.len() < request.count {
        return None;
    }
    // A share goes where the driver can cap it, if it has the choice.
    if !request.is_whole()
        && fitting.iter().filter(|(_, card)| card.gpu.cappable).count() >= request.count
    {
        fitting.retain(|(_, card)| card.gpu.cappable);
    }
    fitting.sort_by_cached_key(|(_, card)| {
        let room = i128::from(card.room(rules).0);
        let by_policy = if request.policy.unwrap_or(rules.policy) == Policy::Spread {
            -room
        } else {
            room
        };
        (by_policy, card.gpu.utilization.unwrap_or(0), card.gpu.index)
    });
    let ranked: Vec<u32> = fitting.iter().map(|(_, card)| card.gpu.index).collect();
    let mut chosen: Vec<_> = topology::closest(&ranked, request.count, links)
        .iter()
        .map(|at| fitting[*at])
        .collect();
    // NVML's indices follow PCI order too, so they stand in where an address is unknown.
    let addressed = chosen.iter().all(|(_, card)| card.gpu.pci.is_some());
    chosen.sort_by_key(|(_, card)| (card.gpu.pci.as_ref().filter(|_| addressed), card.gpu.index));
    Some(
        chosen
            .iter()
            .map(|(at, card)| Grant {
                card: *at,
                share: request.share.on(card.gpu.capacity),
            })
            .collect(),
    )
}

/// Whether the request would fit if `change` were made to every card.
pub fn fits_if(
    request: &Request,
    cards: &[Card],
    rules: &Rules,
    change: fn(&Card) -> Card,
) -> bool {
    cards
        .iter()
        .filter(|card| judge(request, &change(card), rules) == Verdict::Fits)
        .count()
        >= request.count
}

/// How many GPUs the grants amount to.
pub fn worth(grants: &[Grant], cards: &[Card]) -> f64 {
    grants
        .iter()
        .map(|grant| grant.share.over(cards[grant.card].gpu.capacity))
        .sum()
}

/// Whether `worth` is within `quota`, allowing for the rounding of its sum.
pub fn within(quota: Option<f64>, worth: f64) -> bool {
    quota.is_none_or(|quota| worth <= quota + 1e-9)
}
