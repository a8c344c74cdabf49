//! Ends a lease, or a place in the queue, at a person's request. It signals no process.

use super::lookup::{self, describe};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::job_processes;
use crate::host::users::{self, Identity};
use crate::ledger::{End, Ledger, Why};
use crate::model::lease::{LeaseId, State};
use crate::model::snapshot::{Entry, Liveness};

/// Without `force`, a running lease is refused. Returns the record's ID with its user and name.
pub fn release(config: &Config, id: &LeaseId, force: bool) -> Result<String> {
    let ledger = Ledger::of(config);
    let snapshot = ledger.snapshot()?;
    let Some(entry) = snapshot.entry(id) else {
        if !snapshot.ignored.iter().any(|file| file.id == *id) {
            return Err(
                Error::request(format!("{id} has no lease, and no place in the queue"))
                    .with_remedy("to cancel a job that has yet to get one, use tfgpu stop"),
            );
        }
        ledger.end(id)?;
        return Ok(format!("{id} (a damaged record)"));
    };
    if snapshot.is_resting(id) && lookup::is_this_users(entry) {
        ledger.give_up(entry)?;
        return Ok(describe(entry));
    }
    check_may_release(entry, force)?;
    if entry.liveness == Liveness::Dead {
        ledger.finish(&entry.lease, End::Found)?;
    } else if entry.lease.state != State::Waiting {
        ledger.finish(&entry.lease, End::Released)?;
    } else if !dismiss(&ledger, config, id)? && ledger.has_record(id) {
        // It has started meanwhile, so it must be judged again.
        return release(config, id, force);
    }
    Ok(describe(entry))
}

fn dismiss(ledger: &Ledger, config: &Config, id: &LeaseId) -> Result<bool> {
    let why = Why::asked_by_this_user(None);
    ledger.lock(config.lock_timeout)?.dismiss_waiter(id, &why)
}

fn check_may_release(entry: &Entry, force: bool) -> Result<()> {
    let lease = &entry.lease;
    if !entry.own && !Identity::current().is_root() {
        if lookup::is_this_users(entry) {
            return Err(
                Error::host(format!("root's engine holds lease {}", describe(entry))).with_remedy(
                    format!("end it with tfgpu stop {:.8}, or ask root", lease.id),
                ),
            );
        }
        return Err(lookup::not_yours(entry));
    }
    // A job's keeper would have removed the record of one that had ended.
    let is_running = match entry.liveness {
        Liveness::Running | Liveness::Stopped => true,
        Liveness::Unseen => lease.locked,
        Liveness::Dead => false,
    };
    if lease.state == State::Bound && is_running && !force {
        let label = lease.label(&users::name(lease.uid));
        // A job's first process may have ended, and left others running.
        let left = if lease.holder().is_run() {
            job_processes::any(lease).work
        } else {
            Vec::new()
        };
        let pid = left
            .first()
            .map_or(lease.pid.unwrap_or_default(), |work| work.pid);
        return Err(
            Error::request(format!("{label} is still running as pid {pid}")).with_remedy(format!(
                "end it with tfgpu stop {:.8}, or add --force to release its share while it runs",
                lease.id
            )),
        );
    }
    Ok(())
}
