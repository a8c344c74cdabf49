//! The room of containers that have just stopped. Waiters find it taken, and direct requests free.

use super::{Claim, Claimant, Occupancy};
use crate::model::gpu::GpuUuid;
use crate::model::lease::{Lease, LeaseId, LimitKind};
use crate::model::state::HostState;
use crate::model::units::Bytes;

/// Puts the resting leases' shares on the cards.
pub fn add(state: &HostState, occupancy: &mut Occupancy) {
    for resting in &state.snapshot.resting {
        let lease = &resting.entry.lease;
        for card in &mut occupancy.cards {
            if let Some(part) = lease.share_of_memory(&card.gpu) {
                card.claims.push(Claim {
                    claimant: Claimant::of(lease),
                    share: part.share,
                    used: Bytes::ZERO,
                    whole: lease.limit == LimitKind::Whole,
                });
            }
        }
    }
}

/// Undoes `add`.
pub fn remove(state: &HostState, occupancy: &mut Occupancy) {
    let is_resting = |id: &LeaseId| state.snapshot.is_resting(id);
    for card in &mut occupancy.cards {
        card.claims
            .retain(|claim| !claim.claimant.lease().is_some_and(is_resting));
    }
}

/// Lets a user take the room of their own stopped containers ahead of the queue. That is how Compose
/// replaces a service: the new container has another ID, so it is not seen to be a restart.
pub fn open_to_owner(state: &HostState, uid: u32, occupancy: &mut Occupancy) {
    let mut own = Vec::from_iter(&state.snapshot.resting);
    own.retain(|resting| resting.entry.lease.uid == uid);
    let first_stop = own.iter().filter_map(|resting| resting.stopped).min();
    let stopped: Vec<&Lease> = own.iter().map(|resting| &resting.entry.lease).collect();

    let mut successors = Vec::new();
    for entry in &state.snapshot.living {
        if entry.lease.uid == uid && first_stop.is_some_and(|stop| entry.lease.since > stop) {
            successors.push(&entry.lease);
        }
    }
    for card in &mut occupancy.cards {
        let uuid = &card.gpu.uuid;
        card.ahead_of_queue = share_on(uuid, &stopped) - share_on(uuid, &successors);
    }
}

fn share_on(uuid: &GpuUuid, leases: &[&Lease]) -> Bytes {
    let parts = leases.iter().filter_map(|lease| lease.share_of(uuid));
    parts.map(|part| part.share).sum()
}
