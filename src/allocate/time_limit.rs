//! Checks the time limit that a request asks for, and changes one.

use super::lookup::{self, describe};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::notes::{Notes, Topic};
use crate::host::users::Identity;
use crate::host::{clock, logging};
use crate::ledger::monitor_dir::{HOW_TO_START, MonitorDir};
use crate::ledger::{Ledger, cordons};
use crate::model::lease::{Lease, LeaseId, State};
use crate::model::reclaim::{Allowance, Latitude};
use crate::model::request::{Key, Request};
use crate::model::snapshot::{Entry, Snapshot};
use crate::model::state::HostState;
use crate::state::reader;
use crate::text::span;
use std::collections::BTreeSet;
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
            Error::unmet(format!("{key} needs the monitor, which is not running"))
                .with_remedy(format!("leave it out, or {HOW_TO_START}")),
        );
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Change {
    Add(Duration),
    /// The whole limit, from the grant.
    Set(Duration),
}

/// Returns a sentence that says what was done.
pub fn change(config: &Config, id: &LeaseId, change: Change) -> Result<String> {
    let ledger = Ledger::of(config);
    let snapshot = ledger.snapshot()?;
    let entry = &living(id, &snapshot)?.clone();
    let lease = &entry.lease;
    check_may_change(entry)?;
    let is_exempt = config.is_exempt(lease.uid);
    let limit_of = |lease: &Lease| {
        let latitude = Latitude::of(lease, &reader::allowances(config), is_exempt);
        let limit = config.reclaim.time_limit(lease, latitude);
        (
            limit.map(|limit| limit.length),
            config.reclaim.longest(latitude),
        )
    };
    let (old, _) = limit_of(lease);
    match change {
        Change::Add(_) if old.is_none() => {
            return Err(
                Error::request(format!("{} has no time limit", describe(entry)))
                    .with_remedy("it runs for as long as it needs"),
            );
        }
        Change::Set(_)
            if old.is_none() && is_lifted(lease, config) && !Identity::current().is_root() =>
        {
            return Err(Error::request(format!(
                "root has lifted the time limit of {}",
                describe(entry)
            ))
            .with_remedy("ask the admin for a new one, or use tfgpu stop"));
        }
        Change::Set(total) if old.is_none_or(|old| total <= old) => {
            check_may_shorten(entry, total, config)?
        }
        Change::Add(_) | Change::Set(_) => check_holds_nobody_up(entry, &snapshot)?,
    }

    // The limit is read again under the lock, or extensions that overlap would overwrite each other.
    let lock = ledger.lock(config.lock_timeout)?;
    let snapshot = ledger.snapshot_after(snapshot)?;
    let latest = living(id, &snapshot)?;
    let (limit, longest) = limit_of(&latest.lease);
    let old = limit.unwrap_or_default();
    let total = match change {
        Change::Add(extra) => old.saturating_add(extra),
        Change::Set(total) => total,
    };
    let is_root = Identity::current().is_root();
    if let Some(most) = longest
        && total > most
        && !is_root
    {
        drop(lock);
        return Err(too_long(entry, old, most));
    }
    if total > old && limit.is_some() && !is_root {
        check_ends_before_maintenance(lease, old, total, config)?;
    }
    ledger.set_time_limit(&latest.lease, total)?;
    if is_root {
        let is_past_the_hosts = config.reclaim.max_time.is_some_and(|most| total > most);
        let seconds = total.as_secs() + u64::from(total.subsec_nanos() > 0);
        let latitude = if is_past_the_hosts {
            Latitude::UpTo { seconds }
        } else {
            Latitude::Usual
        };
        allow(&latest.lease, latitude, &snapshot, config)?;
    }
    drop(lock);

    let verb = if total > old && limit.is_some() {
        "extended"
    } else {
        "limited"
    };
    let line = format!("{verb} {} to {}", lease.in_syslog(), span(total));
    logging::syslog(config.syslog.as_deref(), &line);
    let left = span(total.saturating_sub(time_used(lease)));
    Ok(format!(
        "{} now has {} in total, and {left} left",
        describe(entry),
        span(total)
    ))
}

/// Frees a lease of its time limit and of the host's rules. Returns a sentence that says so.
pub fn lift(config: &Config, id: &LeaseId) -> Result<String> {
    if !Identity::current().is_root() {
        return Err(
            Error::request("only root can exempt work from its time limit")
                .with_remedy("give a time, such as 8h, or ask the admin"),
        );
    }
    let ledger = Ledger::of(config);
    let snapshot = ledger.snapshot()?;
    let entry = living(id, &snapshot)?;
    check_may_change(entry)?;
    check_holds_nobody_up(entry, &snapshot)?;
    let lock = ledger.lock(config.lock_timeout)?;
    allow(
        &entry.lease,
        Latitude::ExemptLease,
        &ledger.snapshot()?,
        config,
    )?;
    drop(lock);
    logging::syslog(
        config.syslog.as_deref(),
        &format!("exempted {}", entry.lease.in_syslog()),
    );
    Ok(format!(
        "{} now has no time limit, and no rule stops it",
        describe(entry)
    ))
}

fn is_lifted(lease: &Lease, config: &Config) -> bool {
    Latitude::of(lease, &reader::allowances(config), false) == Latitude::ExemptLease
}

/// Anyone could claim this in a record of their own, so it is kept where only root can write. The caller
/// holds the lock.
fn allow(lease: &Lease, latitude: Latitude, snapshot: &Snapshot, config: &Config) -> Result<()> {
    let earlier = reader::allowances(config);
    let known = BTreeSet::from_iter(
        snapshot
            .claimants()
            .map(|entry| Allowance::key_of(&entry.lease)),
    );
    let key = Allowance::key_of(lease);
    let mut allowances = earlier.clone();
    allowances.retain(|id, _| known.contains(id) && id != key);
    if latitude != Latitude::Usual {
        let uid = lease.uid;
        allowances.insert(key.clone(), Allowance { uid, latitude });
    }
    if allowances == earlier {
        return Ok(());
    }
    let written = Notes::of(config).write_as_root(Topic::Allowances, &allowances);
    written.context(format_args!("write to {}", config.data_dir.display()))
}

fn check_ends_before_maintenance(
    lease: &Lease,
    old: Duration,
    total: Duration,
    config: &Config,
) -> Result<()> {
    let cordons = cordons::read(&config.data_dir)?;
    let Some(maintenance) = cordons.maintenance(lease.gpus.iter().map(|gpu| &gpu.uuid)) else {
        return Ok(());
    };
    let most = (time_used(lease) + maintenance.left).saturating_sub(config.reclaim.grace_of(lease));
    if total <= most {
        return Ok(());
    }
    let remedy = match most.saturating_sub(old) {
        Duration::ZERO => "save its work before then".into(),
        left => format!("add less than {}", span(left)),
    };
    Err(Error::no_room(format!(
        "its GPU is closed for maintenance {}",
        maintenance.description
    ))
    .with_remedy(remedy))
}

fn time_used(lease: &Lease) -> Duration {
    Duration::from_millis(clock::now().millis_since(lease.first_grant_time()))
}

fn check_may_shorten(entry: &Entry, total: Duration, config: &Config) -> Result<()> {
    let subject = describe(entry);
    if !entry.lease.can_be_reclaimed() {
        return Err(Error::request(format!(
            "no time limit can stop {subject}, because it would be started again"
        )));
    }
    if !MonitorDir::of(&config.state_dir).has_monitor() {
        return Err(
            Error::host("a time limit needs the monitor, which is not running")
                .with_remedy(HOW_TO_START),
        );
    }
    // Its owner may have meant the time from now, and would lose their work.
    let used = time_used(&entry.lease);
    if total <= used {
        return Err(Error::request(format!(
            "{subject} has already run for {}, and the limit counts from its start",
            span(used)
        ))
        .with_remedy("give a longer time, or use tfgpu stop"));
    }
    Ok(())
}

fn living<'a>(id: &LeaseId, snapshot: &'a Snapshot) -> Result<&'a Entry> {
    match snapshot.known_as(id) {
        Some(entry) if snapshot.is_living(&entry.lease.id) => Ok(entry),
        _ => Err(Error::request(format!("{id} has already ended"))
            .with_remedy(format!("tfgpu history {id:.8} says why"))),
    }
}

fn check_may_change(entry: &Entry) -> Result<()> {
    if !lookup::is_this_users(entry) && !Identity::current().is_root() {
        return Err(lookup::not_yours(entry));
    }
    if entry.lease.state == State::Waiting {
        return Err(
            Error::request(format!("{} is still in the queue", describe(entry)))
                .with_remedy("give it another limit with tfgpu change --time"),
        );
    }
    Ok(())
}

fn check_holds_nobody_up(entry: &Entry, snapshot: &Snapshot) -> Result<()> {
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
        Duration::ZERO => "ask the admin to extend it".into(),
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
