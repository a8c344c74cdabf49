//! Ends jobs and containers at a person's request, and takes waiters out of the queue.

mod programs;
mod signals;
mod work;

use super::lookup::{self, describe};
use crate::error::{Error, Result};
use crate::host::child::Child;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::host::{job_processes, process};
use crate::ledger::{Ledger, Why};
use crate::model::holder::Holder;
use crate::model::lease::{ID_VARIABLE, State};
use crate::model::snapshot::{Entry, Liveness};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use std::{env, thread};

/// How long an engine may take beyond the grace, before its container is signalled instead.
const ENGINES_TIME: Duration = Duration::from_secs(60);
/// How long a process that has been killed may take to end.
const TIME_TO_DIE: Duration = Duration::from_secs(60);
/// How long a lease may outlast the last process that could be found.
const LAST_MOMENT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    LeftQueue,
    Stopped,
    /// The work had ended by itself.
    HadEnded,
    /// The container was signalled behind the back of an engine that tfgpu does not know or cannot reach.
    SignalledContainer,
}

pub struct Stopper<'a> {
    pub config: &'a Config,
    pub ledger: Ledger,
    /// The time between SIGTERM and SIGKILL. `None` gives each lease its own.
    pub grace: Option<Duration>,
    pub why: Why,
}

/// Each stop runs in a child, so that many are stopped at once, and so that root can act as the record's owner.
type Stopping = Child<Result<Outcome>>;

impl Stopper<'_> {
    /// Calls `report` once for each target.
    pub fn stop(&self, targets: &[&Entry], mut report: impl FnMut(&Entry, Result<Outcome>)) {
        // The waiters go first, or they would take the room that the others free.
        let mut running = Vec::new();
        for target in targets {
            match check_may_stop(target).and_then(|()| self.dismiss(target)) {
                Ok(true) => report(target, Ok(Outcome::LeftQueue)),
                Ok(false) => running.push(*target),
                Err(error) => report(target, Err(error)),
            }
        }
        let begun: Vec<_> = running.iter().map(|target| self.begin(target)).collect();
        for (target, stopping) in running.into_iter().zip(begun) {
            report(
                target,
                stopping.and_then(|stopping| self.finish(target, stopping)),
            );
        }
    }

    fn dismiss(&self, target: &Entry) -> Result<bool> {
        if target.lease.state != State::Waiting {
            return Ok(false);
        }
        let mut locked = self.ledger.lock(self.config.lock_timeout)?;
        locked.dismiss_waiter(&target.lease.id, &self.why)
    }

    /// The record is read again, because a waiter may have started, or a container taken over.
    fn begin(&self, target: &Entry) -> Result<Stopping> {
        let outsider = target.lease.outside.then(|| target.clone());
        let entry = outsider
            .or_else(|| self.ledger.living(&target.lease.id))
            .unwrap_or_else(|| Entry {
                liveness: Liveness::Dead,
                ..target.clone()
            });
        if entry.liveness != Liveness::Dead && entry.lease.holder().can_be_stopped() {
            self.ledger.announce_stop(&entry.lease, &self.why);
        }
        Child::spawn(|answer| answer(&work::end(&entry, &self.ledger, self.grace_of(&entry))))
    }

    fn grace_of(&self, target: &Entry) -> Duration {
        self.grace
            .unwrap_or_else(|| self.config.reclaim.grace_of(&target.lease))
    }

    /// An engine that hangs uses the grace up once before the container is signalled.
    fn longest_stop(&self, target: &Entry) -> Duration {
        let grace = self.grace_of(target);
        if target.lease.holder() == Holder::Job {
            return grace + TIME_TO_DIE;
        }
        grace + ENGINES_TIME + grace + TIME_TO_DIE
    }

    fn finish(&self, target: &Entry, mut stopping: Stopping) -> Result<Outcome> {
        let answer = stopping.receive(Instant::now() + self.longest_stop(target));
        let outcome = answer.unwrap_or_else(|_| Err(still_running(target)))?;
        let id = &target.lease.id;
        let deadline = Instant::now() + LAST_MOMENT;
        while let Some(left) = self.ledger.living(id) {
            // An engine's client was ended just as its container was being created.
            if target.lease.holder().is_run() && !left.lease.holder().is_run() {
                return self.finish(&left, self.begin(&left)?);
            }
            if Instant::now() >= deadline {
                return Err(still_running(target));
            }
            thread::sleep(PAUSE);
        }
        if !target.lease.outside {
            self.ledger
                .give_up(target)
                .or_log("free a stopped lease's room");
        }
        let was_running = target.liveness != Liveness::Dead && target.lease.state != State::Waiting;
        if was_running && outcome != Outcome::HadEnded {
            self.ledger.tell_of_stop(&target.lease, &self.why);
        }
        Ok(outcome)
    }
}

pub fn check_may_stop(target: &Entry) -> Result<()> {
    if !lookup::is_this_users(target) && !Identity::current().is_root() {
        return Err(lookup::not_yours(target));
    }
    if is_around_this_process(target) && target.liveness != Liveness::Dead {
        return Err(Error::request(format!(
            "this command is itself running in {}",
            describe(target)
        ))
        .with_remedy("exit that job's shell, or stop it from another"));
    }
    Ok(())
}

pub fn is_around_this_process(entry: &Entry) -> bool {
    if entry.lease.mark.is_some() {
        let me = process::this_process();
        return me.is_some_and(|me| job_processes::is_work(&entry.lease, me));
    }
    env::var_os(ID_VARIABLE).is_some_and(|id| id == entry.lease.id.as_str())
}

fn still_running(target: &Entry) -> Error {
    Error::host(format!("{} is still running", describe(target))).with_remedy(
        "its processes may belong to another user, be in another PID namespace, or be stuck in the driver",
    )
}
