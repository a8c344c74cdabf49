//! What the monitor does for shares that grow by themselves, each time as the user who wrote the lease's record.

use super::as_owner::as_owner;
use crate::allocate::resize::{Wish, resize, sizer};
use crate::host::config::Config;
use crate::ledger::Ledger;
use crate::model::lease::{Lease, State};
use crate::model::state::HostState;
use crate::placement::Occupancy;

pub fn tend(config: &Config, state: &HostState) {
    let mut growing = Vec::from_iter(&state.snapshot.living);
    growing.retain(|entry| entry.lease.state == State::Bound && entry.lease.grows_by_itself());
    // A new sizer would know no GPU, so it waits for the driver to be back.
    if growing.is_empty() || state.inventory.gpus.is_empty() {
        return;
    }
    let occupancy = Occupancy::before_queue(state, None);
    for entry in growing {
        let lease = &entry.lease;
        if sizer::is_missing(&Ledger::of(config), lease) {
            as_owner(entry, "start a sizer", || {
                sizer::start_if_needed(config, lease, &state.inventory)
            });
        }
        if let Some(wish) = to_cover_use(lease, &occupancy) {
            as_owner(entry, "grow a share", || {
                resize(config, &lease.id, &wish).map(drop)
            });
        }
    }
}

/// The driver takes some memory with no call that the library could see, as for a module's code.
fn to_cover_use(lease: &Lease, occupancy: &Occupancy) -> Option<Wish> {
    let mut below_ceiling = lease.gpus.iter().filter(|gpu| gpu.share < gpu.ceiling());
    below_ceiling.find_map(|gpu| {
        let used = occupancy.use_by(&lease.id, &gpu.uuid)?;
        (used > gpu.share).then(|| Wish::Grow(gpu.uuid.clone(), used))
    })
}
