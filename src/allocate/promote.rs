//! Moves a waiter forward: ahead of its owner's other jobs, or for root ahead of everyone's.

use super::lookup::{self, describe};
use crate::error::{Context, Error, Result};
use crate::host::clock;
use crate::host::config::Config;
use crate::host::notes::{Notes, Topic};
use crate::host::users::Identity;
use crate::ledger::Ledger;
use crate::ledger::bell::Ring;
use crate::model::lease::LeaseId;
use crate::state::reader;

/// Returns a sentence that says what was done.
pub fn promote(config: &Config, id: &LeaseId) -> Result<String> {
    let ledger = Ledger::at(&config.state_dir);
    let snapshot = ledger.snapshot()?;
    let Some(entry) = snapshot.waiters().find(|entry| entry.lease.id == *id) else {
        return Err(not_waiting(id));
    };
    let is_root = Identity::current().is_root();
    if !is_root && !entry.own {
        return Err(lookup::not_yours(entry));
    }

    let locked = ledger.lock(config.lock_timeout)?;
    let ahead_of = if is_root {
        // Anyone could claim this in a record of their own, so it is kept where only root can write.
        let mut promoted = reader::promoted(config, &snapshot);
        promoted.retain(|other| other != id);
        promoted.insert(0, id.clone());
        Notes::of(config)
            .write_as_root(Topic::Promoted, &promoted)
            .context(format_args!("write to {}", config.data_dir.display()))?;
        "all others"
    } else if locked.change_waiter(id, |waiter| waiter.promoted = Some(clock::uptime_micros()))? {
        "your other jobs"
    } else {
        return Err(not_waiting(id));
    };
    drop(locked);
    ledger.ring(id, Ring::Look);

    Ok(format!("moved {} ahead of {ahead_of}", describe(entry)))
}

fn not_waiting(id: &LeaseId) -> Error {
    Error::request(format!("{id} is not in the queue"))
        .with_remedy("tfgpu status lists the jobs that are")
}
