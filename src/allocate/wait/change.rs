//! `tfgpu change` of a job that waits in the foreground. Its record is rewritten, and the job follows that.

use crate::allocate::lookup::{self, describe};
use crate::allocate::{explain, time_limit};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::host::{child, clock};
use crate::ledger::bell::Ring;
use crate::model::lease::Lease;
use crate::model::request::{Key, Request, Settings, Share, Spelling};
use crate::model::snapshot::Entry;
use crate::model::state::HostState;
use crate::model::time::millis;
use crate::model::units::Wait;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::{
    self, Admission, Decision, HardLimit, Occupancy, Patience, Standing, decide,
};
use crate::state::reader::Reader;
use crate::text::span;

/// What is to be different about waiting work.
pub struct Changes {
    pub settings: Settings,
    pub wait: Option<Wait>,
}

impl Changes {
    /// What is said of a waiter that has been changed.
    pub fn news(&self, subject: &str, request: &Request, has_lost_place: bool) -> String {
        let mut news = format!("{subject} now waits for {}", request.summary());
        if let (Some(_), Share::Memory(floor)) = (request.up_to, request.share) {
            news += &format!(", of which {floor} is guaranteed");
        }
        if let Some(time) = request.time {
            news += &format!(", may then run for {}", span(time));
        }
        match self.wait {
            Some(Wait::For(limit)) => news += &format!(", gives up after {} in all", span(limit)),
            Some(Wait::Forever) => news += ", never gives up",
            None => {}
        }
        if has_lost_place {
            return news
                + ", and waits last, because others joined behind it when it asked for less";
        }
        news + ", and keeps its place"
    }
}

pub fn change(config: &Config, entry: &Entry, changes: &Changes) -> Result<String> {
    if entry.own {
        return as_owner(config, entry, changes);
    }
    if !Identity::current().is_root() {
        return Err(lookup::not_yours(entry));
    }
    child::act_as(entry.lease.uid, || as_owner(config, entry, changes))
}

fn as_owner(config: &Config, entry: &Entry, changes: &Changes) -> Result<String> {
    let waiter = &entry.lease;
    let reader = Reader::new(config)?;
    let state = reader.read(Scope::queue(MayChange::OwnFiles))?;
    let old = Request::of_waiter(waiter);
    let new = Request {
        spelling: Spelling::Flags,
        ..old.changed(&changes.settings)
    };
    new.check_growth()?;
    check_could_start(&new, waiter, &state, config)?;
    let loses_place = placement::would_jump(&state, waiter.uid, waiter.since, &old, &new);

    let locked = reader.ledger.lock(config.lock_timeout)?;
    let is_waiting = locked.change_waiter(&waiter.id, |record| {
        let mut changed = changes
            .settings
            .replacing(&Settings::from_record(&record.changed))
            .to_record();
        changed.remove(Key::Time.name());
        record.changed = changed;
        record.request = new.waiter_record();
        record.time_ms = new.time.map(millis);
        record.changed_wait = changes.wait.or(record.changed_wait);
        if loses_place {
            record.since = clock::uptime_micros();
            record.promoted = None;
        }
    })?;
    drop(locked);
    if !is_waiting {
        return Err(
            Error::request(format!("{} has just left the queue", waiter.id))
                .with_remedy("run this command again"),
        );
    }
    // Each waiter follows an older one, so all of the user's must choose afresh if the order has changed.
    for other in state.snapshot.waiters().map(|entry| &entry.lease) {
        if other.id == waiter.id || (loses_place && other.uid == waiter.uid) {
            reader.ledger.ring(&other.id, Ring::Look);
        }
    }
    Ok(changes.news(&describe(entry), &new, loses_place))
}

/// Fails for a request that no wait would help.
fn check_could_start(
    request: &Request,
    waiter: &Lease,
    state: &HostState,
    config: &Config,
) -> Result<()> {
    time_limit::check(request, waiter.uid, config, state)?;
    let admission = Admission {
        uid: waiter.uid,
        quota: waiter.quota,
        hard_limit: HardLimit::Deferred,
        patience: Patience::MayQueue,
        ..Admission::new(request)
    };
    let occupancy = Occupancy::after_queue(state, &Standing::Queued(waiter.clone()));
    match decide(&occupancy, &admission) {
        Decision::Grant(_) | Decision::Wait(_) => Ok(()),
        Decision::UseCpu(denial) | Decision::Refuse(denial) => {
            Err(explain::refusal(state, &occupancy, &admission, &denial))
        }
    }
}
