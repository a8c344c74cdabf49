//! First come, first served: what those who wait leave for a later request.

use super::{Card, Claim, Rules, Verdict, judge, place, within, worth};
use crate::model::gpu::Link;
use crate::model::request::Request;
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Waiter {
    pub holder: usize,
    pub request: Request,
    pub uid: u32,
    pub quota: Option<f64>,
}

/// Gives each waiter its turn, earliest first. One that fits now gets a claim, because it is about to
/// take that room. One that does not holds every card that it could use once the leases there end.
///
/// `held` is each user's GPUs' worth. `whole_host` says that `cards` leaves none out.
pub fn serve(
    waiters: &[Waiter],
    cards: &mut [Card],
    links: &[Link],
    rules: &Rules,
    held: &mut BTreeMap<u32, f64>,
    whole_host: bool,
) {
    let drained: Vec<Card> = if waiters.is_empty() {
        return;
    } else {
        cards.iter().map(Card::drained).collect()
    };
    for Waiter {
        holder,
        request,
        uid,
        quota,
    } in waiters
    {
        let held = held.entry(*uid).or_default();
        // One that ended leases cannot help, or that its own user's quota stops, keeps nobody waiting.
        match place(request, &drained, &[], rules) {
            None if whole_host => continue,
            Some(grants) if !within(*quota, *held + worth(&grants, cards)) => continue,
            _ => {}
        }
        if let Some(grants) = place(request, cards, links, rules) {
            *held += worth(&grants, cards);
            for grant in grants {
                cards[grant.card].claims.push(Claim::unused(
                    *holder,
                    grant.share,
                    request.is_whole(),
                ));
            }
            continue;
        }
        for (card, drained) in cards.iter_mut().zip(&drained) {
            if judge(request, drained, rules) == Verdict::Fits {
                card.held_for.get_or_insert(*holder);
            }
        }
    }
}
