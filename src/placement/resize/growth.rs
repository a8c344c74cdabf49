//! Whether a running lease may grow. It is judged as a new request of its user's for the difference would be.

use crate::model::gpu::GpuUuid;
use crate::model::lease::Lease;
use crate::model::request::{Request, Share};
use crate::model::share::GpuShare;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::placement::judge::passing_obstacle;
use crate::placement::quota::allows;
use crate::placement::{Card, Claimant, Denial, Occupancy, Standing, resting};
use std::slice;

pub struct Growth<'a> {
    /// The lease's own cards are without the part that it has already.
    pub occupancy: Occupancy,
    lease: &'a Lease,
    quota: Option<f64>,
}

#[derive(Debug)]
pub struct Shortage {
    /// For the difference, on the GPU that lacks it.
    pub request: Request,
    pub denial: Denial,
    /// The largest that the share of that GPU could be now.
    pub most: Bytes,
}

impl<'a> Growth<'a> {
    pub fn new(
        state: &HostState,
        lease: &'a Lease,
        standing: &Standing,
        quota: Option<f64>,
    ) -> Self {
        // A sweep's later jobs must not keep its running ones from the memory that they need to finish.
        let mut state = state.clone();
        let living = &mut state.snapshot.living;
        living
            .retain(|entry| !entry.lease.gpus.is_empty() || !is_of_same_sweep(&entry.lease, lease));
        let mut occupancy = Occupancy::after_queue(&state, standing);
        // Nothing retries a restart that finds its room gone.
        resting::add(&state, &mut occupancy);
        for card in &mut occupancy.cards {
            leave_out(card, lease);
        }
        Self {
            occupancy,
            lease,
            quota,
        }
    }

    /// The largest that this share could be now, if no other of the lease's grew.
    pub fn most(&self, gpu: &GpuShare) -> Bytes {
        let mut more = self.room(&gpu.uuid);
        if let Some(quota) = self.quota
            && self.counts(gpu)
        {
            more = more.min(gpu.capacity.times((quota - self.held()).max(0.0)));
        }
        gpu.share + more
    }

    /// `wanted` has a size for each of the lease's shares.
    pub fn check(&self, wanted: &[GpuShare]) -> Result<(), Box<Shortage>> {
        let pairs = || self.lease.gpus.iter().zip(wanted);
        let added: f64 = pairs()
            .filter(|(old, _)| self.counts(old))
            .map(|(old, new)| new.share.over(new.capacity) - old.share.over(old.capacity))
            .sum();
        for (old, new) in pairs().filter(|(old, new)| new.share > old.share) {
            let more = new.share - old.share;
            let denial = match self.quota {
                Some(quota) if !allows(self.quota, self.held(), added) => Denial::Quota {
                    quota,
                    held: self.held(),
                    wanted: added,
                },
                _ if more > self.room(&old.uuid) => Denial::NoRoom,
                _ => continue,
            };
            let request = self.request(&old.uuid, more.max(self.occupancy.rules.least_share()));
            return Err(Box::new(Shortage {
                request,
                denial,
                most: self.most(old).floor_mib(),
            }));
        }
        Ok(())
    }

    /// Whether the share counts towards the quota.
    fn counts(&self, gpu: &GpuShare) -> bool {
        let request = self.request(&gpu.uuid, gpu.share);
        let card = self.occupancy.card(&gpu.uuid);
        card.is_none_or(|card| !card.is_reserved_for(&request))
    }

    fn held(&self) -> f64 {
        self.occupancy.worth_of(self.lease.uid)
    }

    fn room(&self, uuid: &GpuUuid) -> Bytes {
        let rules = &self.occupancy.rules;
        let any = self.request(uuid, Bytes::mib(1));
        match self.occupancy.card(uuid) {
            Some(card) if card.gpu.was_read() && passing_obstacle(&any, card, rules).is_none() => {
                card.room(rules)
            }
            _ => Bytes::ZERO,
        }
    }

    fn request(&self, uuid: &GpuUuid, size: Bytes) -> Request {
        let request = Request {
            share: Share::Memory(size),
            min_free: Some(Bytes::ZERO),
            owner: Some(self.lease.uid),
            ..Request::default()
        };
        request.pinned(slice::from_ref(uuid))
    }
}

fn is_of_same_sweep(lease: &Lease, other: &Lease) -> bool {
    match (&lease.submitted, &other.submitted) {
        (Some(job), Some(others)) => lease.uid == other.uid && job.sweep == others.sweep,
        _ => false,
    }
}

fn leave_out(card: &mut Card, lease: &Lease) {
    let own = Claimant::of(lease);
    for claim in card.claims.extract_if(.., |claim| claim.claimant == own) {
        card.gpu.capacity -= claim.share;
        card.gpu.used -= claim.used;
    }
    card.ahead_of_queue = Bytes::ZERO;
    // Growing makes no work last longer.
    card.maintenance = None;
    // A short job that has passed the waiter will be gone in time, whatever its size.
    let waiter = card.awaited_by.as_ref().and_then(Claimant::lease);
    if waiter.is_some_and(|waiter| lease.passed.contains(waiter)) {
        card.awaited_by = None;
    }
}
