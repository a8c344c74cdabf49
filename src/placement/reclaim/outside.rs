//! Which outsiders are warned, and which are in the way: of memory that is promised to a lease, or of a waiter.

use super::{Outcome, Review, Threat, needed};
use crate::model::lease::{Lease, LeaseId};
use crate::model::reclaim::{Cause, Outside};
use crate::model::request::Request;
use crate::model::units::Bytes;
use crate::model::watch::{Watched, Watchlist};
use crate::placement::{Card, Claim, Claimant, Occupancy};
use crate::text::join;

impl Review<'_> {
    /// For each outsider. `idle` are the leases that are to be stopped anyway.
    pub(super) fn outsiders_threats(
        &self,
        watchlist: &Watchlist,
        idle: &[Claimant],
    ) -> Vec<(&LeaseId, Option<Threat>)> {
        let all = Vec::from_iter(self.state.outsiders.iter().map(|outsider| &outsider.lease));
        // Nobody loses work because tfgpu has failed to give it a lease.
        let at_fault = self
            .state
            .outsiders
            .iter()
            .filter(|outsider| !outsider.was_let_through);
        let mut stoppable = Vec::from_iter(at_fault.map(|outsider| &outsider.lease));
        stoppable.retain(|lease| {
            self.rules.outside == Outside::Stop
                && lease.can_be_reclaimed()
                && !self.is_exempt(lease)
        });
        // Those that are to go anyway come first, so that the choice does not pass from one to another.
        let is_to_go = |lease| watchlist.get(lease).and_then(Watched::next_stop).is_some();
        stoppable.sort_by(|a, b| {
            is_to_go(b)
                .cmp(&is_to_go(a))
                .then(b.worth().total_cmp(&a.worth()))
        });
        let squeezing = self.taking_what_is_promised(&stoppable);
        let awaited = self.needed_by_waiters(&stoppable, &[&squeezing, idle].concat());

        let threat = |lease: &Lease| {
            let claimant = Claimant::of(lease);
            let stop = Outcome::StopAfterNotice(self.now.uptime);
            let (harm, outcome) = if squeezing.contains(&claimant) {
                (", and that memory is promised to someone else", stop)
            } else if awaited.contains(&claimant) {
                (", and a waiting job needs that memory", stop)
            } else {
                ("", Outcome::OnlyWarning)
            };
            let sizes = join(lease.gpus.iter().map(|gpu| gpu.share), " and ");
            let reason = format!("it uses {sizes} of GPU memory with no lease{harm}");
            // Whoever has placed a service, a pod or Slurm's job has meant it.
            let is_warned = self.rules.outside != Outside::Count && lease.can_be_reclaimed();
            is_warned.then_some(Threat {
                cause: Cause::Outside,
                reason,
                outcome,
            })
        };
        all.into_iter()
            .map(|lease| (&lease.id, threat(lease)))
            .collect()
    }

    /// The first of `stoppable` on each GPU, until its leases could have all that they were promised.
    fn taking_what_is_promised(&self, stoppable: &[&Lease]) -> Vec<Claimant> {
        let mut chosen = Vec::new();
        if stoppable.is_empty() {
            return chosen;
        }
        for card in Occupancy::before_queue(self.state, None).cards {
            let guaranteed: Bytes = card
                .claims
                .iter()
                .map(|claim| self.guaranteed(claim, &card))
                .sum();
            let mut lacking = guaranteed + (card.outside - card.lingering) - card.gpu.capacity;
            for lease in stoppable {
                if let Some(part) = lease.share_of(&card.gpu.uuid)
                    && lacking > self.state.rules.idle_below
                {
                    chosen.push(Claimant::of(lease));
                    lacking -= part.share;
                }
            }
        }
        chosen
    }

    /// Nobody's work is stopped for room that a share has to spare, or that `min-free` has agreed to do without.
    fn guaranteed(&self, claim: &Claim, card: &Card) -> Bytes {
        let Some(entry) = claim
            .claimant
            .lease()
            .and_then(|id| self.state.snapshot.entry(id))
        else {
            return claim.share;
        };
        let lease = &entry.lease;
        let least = match Request::from_record(&lease.request).min_free {
            Some(free) if claim.whole => free,
            _ => lease
                .share_of(&card.gpu.uuid)
                .map_or(claim.share, |part| part.floor()),
        };
        least.max(claim.used.min(claim.share))
    }

    fn needed_by_waiters(&self, stoppable: &[&Lease], going: &[Claimant]) -> Vec<Claimant> {
        let mut others = Vec::from_iter(stoppable.iter().map(|lease| Claimant::of(lease)));
        others.retain(|outsider| !going.contains(outsider));
        if others.is_empty() {
            return others;
        }
        needed::by_waiters(&needed::after_end_of(going, self.with_outsiders), &others)
    }
}
