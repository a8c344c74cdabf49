//! Which leases should shrink, so that someone else has room.

use crate::model::lease::{Lease, LeaseId, LimitKind};
use crate::model::share::GpuShare;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::placement::{Occupancy, Outlook, turns};

/// The smaller shares that a lease could do with.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub lease: LeaseId,
    pub gpus: Vec<GpuShare>,
}

/// What each lease has grown by, and is not seen to use.
pub fn of_spare(state: &HostState) -> Vec<Offer> {
    let leases = state.snapshot.living.iter().map(|entry| &entry.lease);
    let grown = leases.filter(|lease| lease.gpus.iter().any(|gpu| gpu.share > gpu.floor()));
    // The lease's sizer has the last word, so it is asked even about a GPU that was not read.
    of(state, &Vec::from_iter(grown), |gpu, used| {
        super::without_spare(gpu, used.unwrap_or_default())
    })
}

/// `shrink` is given each share with its use, if that is known. The offers keep the leases' order.
pub fn of(
    state: &HostState,
    leases: &[&Lease],
    shrink: impl Fn(&GpuShare, Option<Bytes>) -> GpuShare,
) -> Vec<Offer> {
    // Every start comes here, and most hosts have no such lease.
    if leases.is_empty() {
        return Vec::new();
    }
    let occupancy = Occupancy::before_queue(state, None);
    let mut offers = Vec::new();
    for lease in leases {
        let shrunk = |gpu: &GpuShare| shrink(gpu, occupancy.use_by(&lease.id, &gpu.uuid));
        let gpus = Vec::from_iter(lease.gpus.iter().map(shrunk));
        if gpus != lease.gpus {
            offers.push(Offer {
                lease: lease.id.clone(),
                gpus,
            });
        }
    }
    offers
}

/// The host once these offers have been taken up.
pub fn after(state: &HostState, offers: &[Offer]) -> HostState {
    let mut after = state.clone();
    for entry in &mut after.snapshot.living {
        if let Some(offer) = offers.iter().find(|offer| offer.lease == entry.lease.id) {
            entry.lease.gpus.clone_from(&offer.gpus);
            entry.lease.limit = LimitKind::Capped;
        }
    }
    after
}

/// The fewest offers with which the host `is_enough`. There are none if it is already, or would not be with all.
pub fn needed(
    state: &HostState,
    offers: Vec<Offer>,
    is_enough: impl Fn(&HostState) -> bool,
) -> Vec<Offer> {
    if offers.is_empty() || is_enough(state) {
        return Vec::new();
    }
    fewest(offers, |offers| is_enough(&after(state, offers))).unwrap_or_default()
}

/// Whether every waiter that has room in `before` has it in `after` too, and one more.
pub fn lets_another_start(before: &HostState, after: &HostState) -> bool {
    let [before, after] = [before, after].map(ready_waiters);
    after.len() > before.len() && before.iter().all(|waiter| after.contains(waiter))
}

fn ready_waiters(state: &HostState) -> Vec<&LeaseId> {
    let ready = turns(state)
        .into_iter()
        .filter(|turn| turn.outlook == Outlook::Ready);
    ready.map(|turn| &turn.lease.id).collect()
}

/// Spares every one that it can, the last first. `None` if all of them would not be enough.
pub fn fewest<T>(mut chosen: Vec<T>, is_enough: impl Fn(&[T]) -> bool) -> Option<Vec<T>> {
    if !is_enough(&chosen) {
        return None;
    }
    for at in (0..chosen.len()).rev() {
        let spared = chosen.remove(at);
        if !is_enough(&chosen) {
            chosen.insert(at, spared);
        }
    }
    Some(chosen)
}
