//! Keeps GPUs for a waiter that does not fit yet. A host's queue and the cluster's both do it here.

use super::Outlook;
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::placement::Claimant;
use crate::placement::card::{Card, with_siblings};
use crate::placement::judge::fits;
use std::time::Duration;

pub struct Hold<'a> {
    pub request: &'a Request,
    pub waiter: Claimant,
    /// A request with at most this time limit may still use the cards.
    pub backfill: Duration,
}

impl Hold<'_> {
    /// Closes to later requests every card that could serve the waiter once its leases have ended.
    /// `drained` has the same cards in that state.
    pub fn keep_cards(&self, cards: &mut [Card], drained: &[Card], rules: &Rules) -> Outlook {
        let mut kept = Vec::from_iter(0..cards.len());
        kept.retain(|at| {
            cards[*at].awaited_by.is_none() && fits(self.request, &drained[*at], rules)
        });
        if kept.is_empty() {
            return Outlook::Behind;
        }
        for first in kept {
            for at in with_siblings(cards, first) {
                cards[at].awaited_by = Some(self.waiter.clone());
                cards[at].backfill = self.backfill;
            }
        }
        Outlook::Draining
    }
}
