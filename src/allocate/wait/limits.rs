//! How many jobs may wait, whether they were submitted or wait in the foreground.

use crate::error::{Error, Result};
use crate::host::users;
use crate::model::lease::Lease;
use crate::model::rules::QueueRules;
use crate::model::snapshot::Snapshot;
use crate::text::{counted, excerpt};

/// `unlisted` is how many of the user's waiting jobs the snapshot lacks.
pub fn check_limits(
    uid: u32,
    unlisted: usize,
    snapshot: &Snapshot,
    rules: &QueueRules,
) -> Result<()> {
    let waiters = || snapshot.waiters().map(|entry| &entry.lease);
    let all: usize = waiters().map(Lease::waiting_jobs).sum();
    let of_this_user = waiters().filter(|waiter| waiter.uid == uid);
    if unlisted + of_this_user.map(Lease::waiting_jobs).sum::<usize>() > rules.limit_per_user {
        let user = excerpt(&users::name(uid));
        let jobs = counted(rules.limit_per_user, "job");
        return Err(queue_is_full(
            format!("{user} may have only {jobs} in the queue"),
            "queue.limit_per_user",
        ));
    }
    if unlisted + all > rules.limit {
        let jobs = counted(rules.limit, "job");
        return Err(queue_is_full(
            format!("the queue is full, with {jobs}"),
            "queue.limit",
        ));
    }
    Ok(())
}

fn queue_is_full(summary: String, key: &str) -> Error {
    Error::no_room(summary).with_remedy(format!(
        "wait for some to start, or ask the admin to raise {key}"
    ))
}
