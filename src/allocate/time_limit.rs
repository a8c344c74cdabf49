//! Checks the time limit that a request asks for, and extends one.

use super::lookup::{self, describe};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::host::{clock, logging};
use crate::ledger::Ledger;
use crate::ledger::monitor_dir::HOW_TO_START;
use crate::model::lease::{LeaseId, State};
use crate::model::request::{Key, Request};
use crate::model::snapshot::{Entry, Snapshot};
use crate::model::state::HostState;
use crate::text::span;
use std::time::Duration;

/// For the time and the grace of a new request of this user's.
pub fn check(request: &Request, uid: u32, config: &Config, state: &HostState) -> Result<()> {
    config.reclaim.check_grace(request)?;
    let Some(time) = request.time else {
        return Ok(());
    };
    let spelling = request.spelling;
    if let Some(most) = config.max_time_of(uid)
        && time > most
    {
        let most = humantime::format_duration(most);
        let summary = format!(
            "{} is over this host's limit of {most}",
            spelling.key(Key::Time)
        );
        return Err(Error::request(summary)
            .with_remedy("ask for less, or ask the admin to list you in reclaim.exempt"));
    }
    if !state.has_monitor {
        let key = spelling.key(Key::Time);
        return Err(
            Error::host(format!("{key} needs the monitor, which is not running"))
                .with_remedy(format!("leave it out, or {HOW_TO_START}")),
        );
    }
    Ok(())
}

/// Returns a sentence that says what was done.
pub fn extend(config: &Config, id: &LeaseId, extra: Duration) -> Result<String> {
    let ledger = Ledger::of(config);
    let snapshot = ledger.snapshot()?;
    let entry = &living(id, &snapshot)?.clone();
    let lease = &entry.lease;
    check_may_extend(entry, &snapshot)?;
    let is_exempt = config.is_exempt(lease.uid);

    // The limit is read again under the lock, or extensions that overlap would overwrite each other.
    let lock = ledger.lock(config.lock_timeout)?;
    let snapshot = ledger.snapshot_after(snapshot)?;
    let latest = living(id, &snapshot)?;
    let Some(limit) = config.reclaim.time_limit(&latest.lease, is_exempt) else {
        drop(lock);
        return Err(
            Error::request(format!("{} has no time limit", describe(entry)))
                .with_remedy("it runs for as long as it needs"),
        );
    };
    let total = limit.length.saturating_add(extra);
    if let Some(most) = config.reclaim.max_time
        && total > most
        && !is_exempt
    {
        drop(lock);
        return Err(too_long(entry, limit.length, most));
    }
    ledger.set_time_limit(&latest.lease, total)?;
    drop(lock);

    let line = format!("extended {} to {}", lease.in_syslog(), span(total));
    logging::syslog(config.syslog.as_deref(), &line);
    let now = clock::now();
    let used = Duration::from_millis(now.millis_since(lease.first_grant_time()));
    let left = span(total.saturating_sub(used));
    Ok(format!(
        "{} now has {} in total, and {left} left",
        describe(entry),
        span(total)
    ))
}

fn living<'a>(id: &LeaseId, snapshot: &'a Snapshot) -> Result<&'a Entry> {
    match snapshot.known_as(id) {
        Some(entry) if snapshot.is_living(&entry.lease.id) => Ok(entry),
        _ => Err(Error::request(format!("{id} has already ended"))
            .with_remedy(format!("tfgpu history {id:.8} says why"))),
    }
}

fn check_may_extend(entry: &Entry, snapshot: &Snapshot) -> Result<()> {
    if !lookup::is_this_users(entry) && !Identity::current().is_root() {
        return Err(lookup::not_yours(entry));
    }
    if entry.lease.state == State::Waiting {
        return Err(
            Error::request(format!("{} is still in the queue", describe(entry)))
                .with_remedy("extend it once it has started"),
        );
    }
    let mut waiters = snapshot.waiters();
    if let Some(passed) = waiters.find(|waiter| entry.lease.passed.contains(&waiter.lease.id)) {
        return Err(Error::no_room(format!(
            "{} went ahead of {} only because it is short",
            describe(entry),
            describe(passed)
        ))
        .with_remedy("save its work, and queue the rest"));
    }
    Ok(())
}

fn too_long(entry: &Entry, limit: Duration, most: Duration) -> Error {
    let remedy = match most.saturating_sub(limit) {
        Duration::ZERO => "ask the admin to list you in reclaim.exempt".into(),
        left => format!("add at most {}", humantime::format_duration(left)),
    };
    Error::request(format!(
        "{} has {}, and this host's limit is {}",
        describe(entry),
        span(limit),
        span(most)
    ))
    .with_remedy(remedy)
}
