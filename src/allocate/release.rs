//! Ends a lease, or a place in the queue, at a person's request.

use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::users::{self, Identity};
use crate::ledger::Ledger;
use crate::model::lease::{LeaseId, State};
use crate::model::snapshot::{Entry, Liveness, Snapshot};
use crate::text::excerpt;

/// `typed` is the record's ID, or the start of that. Without `force`, a running lease is refused.
pub fn release(config: &Config, typed: &str, force: bool) -> Result<LeaseId> {
    let ledger = Ledger::at(&config.state_dir);
    let snapshot = ledger.snapshot()?;
    let id = find_id(&snapshot, typed)?;
    if let Some(entry) = snapshot.entry(id) {
        check_may_release(entry, force)?;
    }
    ledger.end(id)?;
    Ok(id.clone())
}

/// A damaged record can be released too.
fn find_id<'a>(snapshot: &'a Snapshot, typed: &str) -> Result<&'a LeaseId> {
    let start = typed.trim().to_ascii_lowercase();
    let matching: Vec<&LeaseId> = snapshot
        .entries()
        .map(|entry| &entry.lease.id)
        .chain(snapshot.ignored.iter().map(|file| &file.id))
        .filter(|id| !start.is_empty() && id.as_str().starts_with(&start))
        .collect();
    let problem = match matching[..] {
        [id] => return Ok(id),
        [] => "no lease's ID starts",
        _ => "several leases' IDs start",
    };
    Err(Error::request(format!("{problem} with {}", excerpt(typed)))
        .with_remedy("tfgpu status --json lists them"))
}

fn check_may_release(entry: &Entry, force: bool) -> Result<()> {
    let lease = &entry.lease;
    let label = lease.label(&users::name(lease.uid));
    if !entry.own && !Identity::current().is_root() {
        return Err(
            Error::host(format!("lease {} ({label}) is not yours", lease.id))
                .with_remedy("ask its owner, or root"),
        );
    }
    let is_running = lease.state == State::Bound
        && matches!(entry.liveness, Liveness::Running | Liveness::Stopped);
    if is_running && !force {
        let pid = lease.pid.unwrap_or_default();
        return Err(
            Error::request(format!("{label} is still running as pid {pid}"))
                .with_remedy("stop it, or add --force to give its room away regardless"),
        );
    }
    Ok(())
}
