//! One GPU, with all that is promised and used on it.

use crate::model::closure::{Maintenance, Reserved};
use crate::model::gpu::{Gpu, GpuProcess};
use crate::model::lease::{Lease, LeaseId};
use crate::model::request::Request;
use crate::model::rules::Rules;
use crate::model::units::Bytes;
use std::time::Duration;

/// Stands for the capacity of a GPU whose size is unknown, which might hold any share.
const AMPLE: Bytes = Bytes::mib(1 << 20);

/// Whom a share of a card is promised to, or a card is kept for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claimant {
    /// A record of this host's ledger: a lease, a resting one, or a waiter.
    Lease(LeaseId),
    /// A pod, by its UID.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Pod(String),
    /// Someone whom nothing names or would end, such as a pod that is ahead in line.
    Unnamed,
}

impl Claimant {
    pub fn of(lease: &Lease) -> Self {
        Self::Lease(lease.id.clone())
    }

    pub fn lease(&self) -> Option<&LeaseId> {
        match self {
            Self::Lease(id) => Some(id),
            Self::Pod(_) | Self::Unnamed => None,
        }
    }
}

/// A share of one card that has been promised to someone.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub claimant: Claimant,
    pub share: Bytes,
    pub used: Bytes,
    pub whole: bool,
}

impl Claim {
    /// The part of the use that exceeds the share.
    pub fn overrun(&self) -> Bytes {
        self.used - self.share
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Card {
    pub gpu: Gpu,
    pub claims: Vec<Claim>,
    /// Memory in use that belongs to no lease on this card.
    pub outside: Bytes,
    /// The part of `outside` that has no living process, as just after a job ends.
    pub lingering: Bytes,
    /// The processes behind `outside`, largest first.
    pub outsiders: Vec<GpuProcess>,
    /// Whether a process outside every lease has a CUDA context here, however small.
    pub outside_context: bool,
    /// The admin's reason for a cordon, which may be empty.
    pub cordon: Option<String>,
    pub maintenance: Option<Maintenance>,
    pub reserved: Option<Reserved>,
    pub next_reserved: Option<Reserved>,
    /// The waiter that this card is kept for.
    pub awaited_by: Option<Claimant>,
    /// How much the applicant may take here even so.
    pub ahead_of_queue: Bytes,
    /// A request whose time limit and grace add up to at most this may take any room here even so.
    pub backfill: Duration,
    /// Whether a GPU that was not opened is assumed to suit the request.
    pub assumed_suitable: bool,
}

/// The positions of the cards that have the same memory as the one `at`, which is among them.
pub fn with_siblings(cards: &[Card], at: usize) -> Vec<usize> {
    let Some(mig) = &cards[at].gpu.mig else {
        return vec![at];
    };
    let mut found = Vec::from_iter(0..cards.len());
    found.retain(|other| *other == at || mig.siblings.contains(&cards[*other].gpu.uuid));
    found
}

impl Card {
    /// Promises the request its share of this card.
    pub fn claim(&mut self, request: &Request, claimant: Claimant) {
        self.claims.push(Claim {
            claimant,
            share: request.share.on(self.gpu.capacity),
            used: Bytes::ZERO,
            whole: request.is_whole(),
        });
    }

    /// Why an applicant that is no user of this host, such as a pod, may not have it at all.
    #[cfg(feature = "cluster")]
    pub fn why_closed(&self) -> Option<String> {
        let reserved = self.reserved.as_ref();
        let reserved = reserved.map(|reserved| format!("reserved {}", reserved.description));
        let maintenance = self.maintenance.as_ref();
        let maintenance =
            maintenance.map(|maintenance| format!("maintenance {}", maintenance.description));
        self.cordon.clone().or(reserved).or(maintenance)
    }

    pub fn is_reserved_for(&self, request: &Request) -> bool {
        self.reserved
            .as_ref()
            .is_some_and(|reserved| reserved.admits(request))
    }

    /// Whether the request might still be running here when someone else's reservation begins.
    pub fn would_run_into_reservation(&self, request: &Request) -> bool {
        self.next_reserved.as_ref().is_some_and(|next| {
            let in_time = request.time_to_end_within(next.begins_in);
            !next.admits(request) && request.time.is_none_or(|time| time > in_time)
        })
    }

    /// The waiter that this request would pass here.
    pub fn waiter_ahead_of(&self, request: &Request) -> Option<&Claimant> {
        if request.share.on(self.gpu.capacity) <= self.ahead_of_queue {
            return None;
        }
        self.awaited_by.as_ref()
    }

    pub fn claim_of(&self, id: &LeaseId) -> Option<&Claim> {
        self.claims
            .iter()
            .find(|claim| claim.claimant.lease() == Some(id))
    }

    pub fn promised(&self) -> Bytes {
        self.claims.iter().map(|claim| claim.share).sum()
    }

    /// The use that no share covers. A slight use counts as none.
    pub fn extra(&self, rules: &Rules) -> Bytes {
        let extra = self.outside + self.claims.iter().map(Claim::overrun).sum();
        if extra <= rules.idle_below {
            return Bytes::ZERO;
        }
        extra
    }

    pub fn room(&self, rules: &Rules) -> Bytes {
        self.gpu.capacity - self.promised() - self.extra(rules)
    }

    pub fn is_idle(&self, rules: &Rules) -> bool {
        self.claims.is_empty() && self.extra(rules) == Bytes::ZERO
    }

    /// Whether it admits no further lease, because of a whole lease or of exclusive mode.
    pub fn is_taken(&self, rules: &Rules) -> bool {
        if self.claims.iter().any(|claim| claim.whole) {
            return true;
        }
        let in_use =
            !self.claims.is_empty() || self.outside_context || self.extra(rules) > Bytes::ZERO;
        self.gpu.exclusive && in_use
    }

    /// Brings what lies ahead nearer.
    pub fn let_pass(&mut self, time: Duration) {
        if let Some(maintenance) = &mut self.maintenance {
            maintenance.left = maintenance.left.saturating_sub(time);
        }
        if let Some(next) = &mut self.next_reserved {
            next.begins_in = next.begins_in.saturating_sub(time);
        }
        if let Some(begun) = self.next_reserved.take_if(|next| next.has_begun()) {
            self.reserved = Some(begun);
        }
    }

    /// This card once the memory of ended jobs is back.
    pub fn settled(&self) -> Self {
        let mut card = self.clone();
        card.gpu.used -= self.lingering;
        card.outside -= self.lingering;
        card.lingering = Bytes::ZERO;
        card.outside_context = self.outsiders.iter().any(|process| process.computes);
        card
    }

    /// This card once these claimants have gone, and their memory is back.
    pub fn without(&self, gone: &[Claimant]) -> Self {
        let mut card = self.settled();
        let ends = |claim: &mut Claim| gone.contains(&claim.claimant);
        for claim in card.claims.extract_if(.., ends) {
            card.gpu.used -= claim.used;
        }
        // Managed memory is in no claim's `used`, and no more of it stays than the other shares hold.
        let staying = card.claims.iter().map(|claim| claim.share.max(claim.used));
        card.gpu.used = card.gpu.used.min(card.outside + staying.sum());
        card
    }

    /// This card once every lease on it has ended.
    pub fn drained(&self) -> Self {
        let mut card = self.settled();
        card.claims.clear();
        card.awaited_by = None;
        card.gpu.used = card.outside;
        card
    }

    /// This card at its best: unused, and in service.
    pub fn vacant(&self) -> Self {
        let mut gpu = self.gpu.clone();
        gpu.used = Bytes::ZERO;
        if gpu.unopened {
            gpu.hard_limit_ready = true;
            gpu.can_resize = true;
            if !gpu.has_known_capacity() {
                gpu.capacity = AMPLE;
            }
        }
        Self {
            gpu,
            assumed_suitable: true,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cards, request};

    /// 8000 MiB, with a share of 2000 that uses `used`, and `outside` in use besides.
    fn card(used: u64, outside: u64) -> Card {
        let mut card = cards(&[8000]).remove(0);
        card.claim(&request("fraction=0.25"), Claimant::Unnamed);
        card.claims[0].used = Bytes::mib(used);
        card.outside = Bytes::mib(outside);
        card.gpu.used = Bytes::mib(used + outside);
        card
    }

    #[test]
    fn room_is_what_neither_a_share_nor_other_use_takes() {
        for (used, outside, room) in [
            (0, 0, 6000),
            (2000, 256, 6000),
            (2000, 257, 5743),
            (2200, 100, 5700),
            (500, 7000, 0),
        ] {
            let found = card(used, outside).room(&Rules::default());
            assert_eq!(found, Bytes::mib(room), "{used} used, {outside} outside");
        }
    }

    #[test]
    fn settling_draining_and_vacating_each_give_more_room() {
        let mut card = card(1000, 3000);
        card.lingering = Bytes::mib(1000);
        let stages = [card.clone(), card.settled(), card.drained(), card.vacant()];
        let rooms = stages.map(|card| card.room(&Rules::default()).whole_mib());
        assert_eq!(rooms, [3000, 4000, 6000, 8000]);
    }
}
