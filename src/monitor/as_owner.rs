//! Root never writes where a record says, so what it does for a lease it does as that lease's user.

use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::{background, users};
use crate::model::snapshot::Entry;

/// Does the work in the background, as the user who wrote the lease's record.
pub fn as_owner(entry: &Entry, doing: &str, work: impl FnOnce() -> Result<()>) {
    let spawned = background::spawn(&[], || {
        if entry.own || users::become_user(entry.lease.uid).or_log(doing).is_some() {
            work().or_log(doing);
        }
    });
    spawned.or_log(doing);
}
