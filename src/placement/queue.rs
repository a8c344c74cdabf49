//! First come, first served: what the waiters leave for a later request.
//!
//! A waiter that fits now is about to start, so its share counts as promised. While a waiter does
//! not fit, later requests cannot take the GPUs that it is waiting for. For example, a job that waits
//! for two A100s keeps newcomers off every A100, so that they empty, but not off a T4.

use super::choose::choose;
use super::judge::{Verdict, judge};
use super::quota::{is_within, worth};
use super::{Card, Occupancy};
use crate::model::request::Request;

#[derive(Clone, Debug)]
pub struct Waiter {
    /// Its position among the snapshot's living records.
    pub lease: usize,
    pub request: Request,
    pub uid: u32,
    pub quota: Option<f64>,
}

/// Gives each waiter its turn, earliest first.
pub fn serve(waiters: &[Waiter], occupancy: &mut Occupancy) {
    let drained: Vec<Card> = occupancy.cards.iter().map(Card::drained).collect();
    for waiter in waiters {
        if !keeps_others_back(waiter, occupancy, &drained) {
            continue;
        }
        match choose(
            &waiter.request,
            &occupancy.cards,
            &occupancy.links,
            &occupancy.rules,
        ) {
            Some(chosen) => promise(waiter, &chosen, occupancy),
            None => keep_cards_for(waiter, &drained, occupancy),
        }
    }
}

/// A waiter keeps nobody back if it would not fit even with every lease ended, or if its own user's
/// quota stops it.
fn keeps_others_back(waiter: &Waiter, occupancy: &Occupancy, drained: &[Card]) -> bool {
    let Some(chosen) = choose(&waiter.request, drained, &[], &occupancy.rules) else {
        // It might fit on the GPUs that were not read.
        return !occupancy.has_every_gpu();
    };
    let wanted = worth(&waiter.request, &chosen, drained);
    is_within(waiter.quota, occupancy.worth_of(waiter.uid) + wanted)
}

fn promise(waiter: &Waiter, chosen: &[usize], occupancy: &mut Occupancy) {
    occupancy.add_worth(waiter.uid, worth(&waiter.request, chosen, &occupancy.cards));
    for at in chosen {
        occupancy.cards[*at].claim(&waiter.request, Some(waiter.lease));
    }
}

fn keep_cards_for(waiter: &Waiter, drained: &[Card], occupancy: &mut Occupancy) {
    for (card, drained) in occupancy.cards.iter_mut().zip(drained) {
        if judge(&waiter.request, drained, &occupancy.rules) == Verdict::Fits {
            card.awaited_by.get_or_insert(waiter.lease);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::rules::Rules;
    use crate::model::units::Bytes;
    use crate::testing::{cards, request, use_outside};

    const USER: u32 = 1;

    /// The waiters' user holds one GPU's worth already.
    fn after_waiters(texts: &[&str], cards: Vec<Card>, quota: Option<f64>) -> Occupancy {
        let mut occupancy = Occupancy::of_cards(cards, Vec::new(), Rules::default());
        occupancy.add_worth(USER, 1.0);
        let mut waiters = Vec::new();
        for (lease, text) in texts.iter().enumerate() {
            waiters.push(Waiter {
                lease,
                request: request(text),
                uid: USER,
                quota,
            });
        }
        serve(&waiters, &mut occupancy);
        occupancy
    }

    #[test]
    fn a_waiter_keeps_only_cards_that_it_could_use() {
        let mut cards = cards(&[80_000, 80_000, 16_000, 80_000]);
        use_outside(&mut cards[3], 30_000);
        cards[0].claim(&request("fraction=0.25"), None);
        let left = after_waiters(&["model=80000 count=2"], cards, None);
        let chosen = |text| choose(&request(text), &left.cards, &[], &left.rules);
        assert_eq!(chosen("memory=1G count=2"), Some(vec![2, 3]));
        assert_eq!(chosen("memory=1G count=3"), None);
    }

    #[test]
    fn a_waiter_that_fits_takes_only_its_share() {
        let left = after_waiters(&["fraction=0.5", "fraction=0.25"], cards(&[16_000]), None);
        assert_eq!(left.largest_share(), Bytes::mib(4000));
    }

    #[test]
    fn a_waiter_that_cannot_start_anyway_keeps_nothing() {
        for (text, quota) in [("count=2", Some(2.5)), ("count=3", None)] {
            let mut cards = cards(&[16_000; 2]);
            cards[0].claim(&request("fraction=0.25"), None);
            let left = after_waiters(&[text], cards, quota);
            assert!(
                left.cards.iter().all(|card| card.awaited_by.is_none()),
                "{text}"
            );
        }
    }
}
