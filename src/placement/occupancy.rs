//! The host's GPUs with the leases and the queue set against them, as one applicant finds them.

use super::{Card, attribution, judge};
use crate::model::gpu::{GpuUuid, Link};
use crate::model::lease::{Lease, LeaseId};
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use std::collections::BTreeMap;
use std::time::Duration;

/// Where an applicant stands in relation to the queue.
#[derive(Clone, Debug)]
pub enum Standing {
    /// The applicant comes after every waiter, whoever it turns out to be.
    #[cfg_attr(not(any(test, feature = "cluster")), expect(dead_code))]
    Last,
    /// The applicant is root's self-test, which every waiter's cap depends on, and comes before them all.
    First,
    /// The applicant is a job that Slurm has given its GPUs, whatever else tfgpu knows of them.
    Placed,
    /// The applicant wants room now, and takes its turn as this user's newest waiter would.
    Direct { uid: u32 },
    /// The applicant is about to become this user's newest waiter.
    Joining { uid: u32 },
    /// The applicant has this record in the queue.
    Queued(Lease),
    /// The applicant takes over this lease from `tfgpu run`, which has already had its turn.
    HandedOver(Lease),
    /// The applicant is a container that had this lease until a moment ago, and comes before every waiter.
    Restarting(Lease),
}

impl Standing {
    /// The living record that the applicant's new lease replaces.
    pub(super) fn replaced(&self) -> Option<&LeaseId> {
        match self {
            Self::Queued(lease) | Self::HandedOver(lease) => Some(&lease.id),
            Self::Last
            | Self::First
            | Self::Placed
            | Self::Direct { .. }
            | Self::Joining { .. }
            | Self::Restarting(_) => None,
        }
    }

    pub fn is_waiter(&self) -> bool {
        matches!(self, Self::Joining { .. } | Self::Queued(_))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    pub cards: Vec<Card>,
    pub links: Vec<Link>,
    pub rules: Rules,
    /// How many GPUs the host has. `cards` may leave out those that a request does not name.
    pub gpu_count: usize,
    /// A GPU that a trusted lease holds, and that the driver no longer lists.
    pub vanished: Option<GpuUuid>,
    /// The user whom `largest_share` and `whole_gpus` answer for.
    pub(super) applicant: Option<u32>,
    /// How many GPUs' worth each user holds, by user ID.
    worth_by_user: BTreeMap<u32, f64>,
    /// How much more each user's waiters that are ahead of the applicant will need.
    queued_worth: BTreeMap<u32, f64>,
}

impl Occupancy {
    /// Counts the leases alone, and not the one that is `left_out`.
    pub fn before_queue(state: &HostState, left_out: Option<&LeaseId>) -> Self {
        let inventory = &state.inventory;
        let cards = inventory
            .gpus
            .iter()
            .map(|gpu| attribution::card(gpu, state, left_out));
        let mut occupancy = Self {
            gpu_count: inventory.count,
            vanished: vanished_gpu(state),
            ..Self::of_cards(cards.collect(), inventory.links.clone(), state.rules)
        };
        for lease in state.holdings().filter(|lease| Some(&lease.id) != left_out) {
            occupancy.add_worth(lease.uid, state.worth_of(lease));
        }
        occupancy
    }

    /// For a host whose leases and queue are already on its cards, as in a node's report.
    pub fn of_cards(cards: Vec<Card>, links: Vec<Link>, rules: Rules) -> Self {
        Self {
            gpu_count: cards.len(),
            cards,
            links,
            rules,
            ..Self::default()
        }
    }

    /// The same GPUs, each as `change` makes it.
    #[cfg(feature = "cluster")]
    pub fn with_each_card(&self, change: impl Fn(&Card) -> Card) -> Self {
        Self {
            cards: self.cards.iter().map(change).collect(),
            links: self.links.clone(),
            rules: self.rules,
            gpu_count: self.gpu_count,
            ..Self::default()
        }
    }

    /// For an applicant that no time limit would stop, and that therefore must not pass a waiter, or
    /// start before maintenance.
    pub fn forbid_backfill(&mut self) {
        for card in &mut self.cards {
            card.backfill = Duration::ZERO;
            if let Some(maintenance) = &mut card.maintenance {
                maintenance.left = Duration::ZERO;
            }
        }
    }

    pub fn has_every_gpu(&self) -> bool {
        self.cards.len() == self.gpu_count
    }

    pub fn card(&self, uuid: &GpuUuid) -> Option<&Card> {
        self.cards.iter().find(|card| card.gpu.uuid == *uuid)
    }

    /// `None` if the GPU was not read.
    pub fn use_by(&self, lease: &LeaseId, uuid: &GpuUuid) -> Option<Bytes> {
        let card = self.card(uuid).filter(|card| card.gpu.was_read())?;
        Some(card.claim_of(lease)?.used)
    }

    pub(super) fn worth_of(&self, uid: u32) -> f64 {
        let both = [&self.worth_by_user, &self.queued_worth];
        both.iter().filter_map(|by_user| by_user.get(&uid)).sum()
    }

    pub(super) fn counts_queued_worth(&self) -> bool {
        !self.queued_worth.is_empty()
    }

    pub(super) fn add_queued_worth(&mut self, uid: u32, worth: f64) {
        *self.queued_worth.entry(uid).or_default() += worth;
    }

    pub(super) fn forget_queued_worth(&mut self) {
        self.queued_worth.clear();
    }

    pub(super) fn add_worth(&mut self, uid: u32, worth: f64) {
        *self.worth_by_user.entry(uid).or_default() += worth;
    }

    /// The largest share that `decide` would grant now, or zero.
    pub fn largest_share(&self) -> Bytes {
        let shares = self
            .cards
            .iter()
            .map(|card| judge::largest_share(card, self.applicant, &self.rules));
        shares.max().unwrap_or_default()
    }

    /// The most whole GPUs that `decide` would grant now.
    pub fn whole_gpus(&self) -> usize {
        let whole = Request {
            owner: self.applicant,
            ..Request::default()
        };
        let cards = self.cards.iter();
        let idle = cards.filter(|card| judge::fits(&whole, card, &self.rules));
        let (mig, others): (Vec<&Card>, _) = idle.partition(|card| card.gpu.mig.is_some());
        // A MIG device is only ever granted alone.
        others.len().max(mig.len().min(1))
    }
}

/// Only this user's and root's records count, because anyone could forge one that names any GPU.
fn vanished_gpu(state: &HostState) -> Option<GpuUuid> {
    state
        .snapshot
        .living
        .iter()
        .filter(|entry| entry.own || entry.lease.uid == 0)
        .find_map(|entry| state.vanished(&entry.lease).pop())
        .cloned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::snapshot::Liveness;
    use crate::testing::{bound, host, waiting};

    /// In MiB.
    fn promised(state: &HostState, standing: &Standing) -> Vec<u64> {
        let cards = Occupancy::after_queue(state, standing).cards;
        cards
            .iter()
            .map(|card| card.promised().whole_mib())
            .collect()
    }

    #[test]
    fn an_applicant_comes_after_only_the_waiters_ahead_of_it() {
        let mut state = host(&[8000]);
        let handed_over = bound(1, 0, 1000);
        let second = waiting(3, "memory=4000M");
        state.snapshot.living = vec![
            handed_over.clone(),
            waiting(2, "memory=2000M"),
            second.clone(),
        ];
        assert_eq!(promised(&state, &Standing::Last), [7000]);
        assert_eq!(promised(&state, &Standing::Queued(second.lease)), [3000]);
        assert_eq!(
            promised(&state, &Standing::HandedOver(handed_over.lease)),
            [0]
        );
    }

    #[test]
    fn a_waiters_share_is_kept_on_the_gpu_that_its_policy_chooses() {
        for (text, expected) in [
            ("memory=2000M policy=spread", [1000, 2000]),
            ("memory=2000M policy=pack", [3000, 0]),
        ] {
            let mut state = host(&[8000, 8000]);
            state.snapshot.living = vec![bound(1, 0, 1000), waiting(2, text)];
            assert_eq!(promised(&state, &Standing::Last), expected, "{text}");
        }
    }

    #[test]
    fn a_waiter_with_an_unknown_setting_keeps_its_turn() {
        let mut state = host(&[8000]);
        let mut waiter = waiting(1, "memory=2000M");
        waiter
            .lease
            .request
            .insert("priority".into(), "high".into());
        state.snapshot.living = vec![waiter];
        assert_eq!(promised(&state, &Standing::Last), [2000]);
    }

    #[test]
    fn a_suspended_waiter_is_passed_over() {
        let mut state = host(&[8000]);
        state.snapshot.living = vec![waiting(1, "count=1")];
        assert_eq!(
            Occupancy::after_queue(&state, &Standing::Last).whole_gpus(),
            0
        );
        state.snapshot.living[0].liveness = Liveness::Stopped;
        assert_eq!(
            Occupancy::after_queue(&state, &Standing::Last).whole_gpus(),
            1
        );
    }
}
