//! The records by which a runner stands in the host's queue for its jobs.

use crate::allocate::{Applicant, reach};
use crate::error::Result;
use crate::host::clock;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::ledger::job_lock::JobLock;
use crate::ledger::jobs::Queue;
use crate::ledger::{Ledger, Locked, Why};
use crate::model::episode::Ending;
use crate::model::gpu::Gpu;
use crate::model::job::{Ask, Job, Stamp};
use crate::model::lease::{Lease, LeaseId, State};
use crate::model::outcome::Outcome;
use crate::placement::line::{self, Group};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A runner that has nothing to do renews its promise to answer this often.
const USUAL_PROMISE: Duration = Duration::from_secs(2);

pub struct Place {
    pub record: Lease,
    pub lock: JobLock,
    terms: Terms,
    /// The job's `--wait`, and when that runs out.
    limit: Option<(Duration, Instant)>,
}

/// What can change about a record while its first job stays the same. Times are after boot.
#[derive(Clone, PartialEq)]
struct Terms {
    ask: Rc<Ask>,
    longest_wait: Option<Duration>,
    since: u64,
    promoted: Option<u64>,
    last_turn: Option<u64>,
    jobs: usize,
    may_start: usize,
}

impl Terms {
    fn of(group: &Group, now: &Stamp) -> Self {
        Self {
            ask: group.first.ask.clone(),
            longest_wait: group.first.longest_wait(),
            since: group.counts_from.uptime_by(now),
            promoted: group.first.promoted.as_ref().map(|at| at.uptime_by(now)),
            last_turn: group.last_turn.map(|at| at.uptime_by(now)),
            jobs: group.jobs,
            may_start: group.may_start,
        }
    }
}

impl Place {
    /// The job's `--wait`, once that has run out.
    pub fn spent_limit(&self) -> Option<Duration> {
        let (limit, deadline) = self.limit?;
        (Instant::now() >= deadline).then_some(limit)
    }

    /// Who has taken the record out of the queue, if someone has.
    pub fn dismissed_by(&self, ledger: &Ledger) -> Option<String> {
        if ledger.has_record(&self.record.id) {
            return None;
        }
        let told = self.lock.word_left()?;
        match told.ending {
            Some(Ending::Stopped) => told.detail,
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Places {
    held: BTreeMap<LeaseId, Place>,
    /// Those that this process can open, if it cannot open them all.
    open_gpus: Option<Vec<Gpu>>,
    /// Whether every record must be written again, as when the quota has changed.
    are_outdated: bool,
    /// Whether a job that should have a record may have none.
    lacks_record: bool,
    /// How long the last promise to answer was for, and when it was made.
    promised: Option<(Duration, Instant)>,
}

/// What `Places::update` has done.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<Lease>,
    pub has_changed_others: bool,
}

impl Places {
    pub fn get(&self, id: &LeaseId) -> Option<&Place> {
        self.held.get(id)
    }

    pub fn all(&self) -> impl Iterator<Item = &Place> {
        self.held.values()
    }

    /// For a record that has become a lease, or may have.
    pub fn forget(&mut self, id: &LeaseId) {
        self.held.remove(id);
        self.lacks_record = true;
    }

    pub fn outdate(&mut self) {
        self.are_outdated = true;
    }

    pub fn set_open_gpus(&mut self, open: Option<Vec<Gpu>>) {
        let uuids = |gpus: &Option<Vec<Gpu>>| {
            Vec::from_iter(gpus.iter().flatten().map(|gpu| gpu.uuid.clone()))
        };
        self.are_outdated |=
            open.is_some() != self.open_gpus.is_some() || uuids(&open) != uuids(&self.open_gpus);
        self.open_gpus = open;
    }

    /// The records that someone has taken out of the queue, each with who that was.
    pub fn dismissed(&self, ledger: &Ledger) -> Vec<(LeaseId, String)> {
        let places = self.held.iter();
        let dismissed =
            places.filter_map(|(id, place)| Some((id.clone(), place.dismissed_by(ledger)?)));
        dismissed.collect()
    }

    /// Whether `update` has work even if the queue has not changed.
    pub fn need_update(&self) -> bool {
        self.are_outdated || self.lacks_record
    }

    /// Makes the records agree with the queue, in one step for everyone else.
    pub fn update(&mut self, queue: &Queue, config: &Config) -> Result<Changes> {
        let ledger = Ledger::of(config);
        let now = clock::stamp();
        let groups = line::groups(&queue.jobs);
        let wanted = BTreeSet::from_iter(groups.iter().map(|group| &group.first.lease));
        let unwanted = Vec::from_iter(self.held.keys().filter(|id| !wanted.contains(id)).cloned());
        // Making a record can look users up, which must not happen under the lock.
        let mut records = Vec::new();
        for group in &groups {
            let terms = Terms::of(group, &now);
            let place = self.held.get(&group.first.lease);
            if self.are_outdated || place.is_none_or(|place| place.terms != terms) {
                let record = self.record(group.first, &terms, queue, config)?;
                records.push((group, terms, record));
            }
        }
        let mut changes = Changes::default();
        if records.is_empty() && unwanted.is_empty() {
            self.are_outdated = false;
            self.lacks_record = false;
            return Ok(changes);
        }

        ledger.prepare()?;
        let mut locked = ledger.lock(config.lock_timeout)?;
        for id in &unwanted {
            withdraw(&mut locked, &ledger, id, queue.jobs.get(id))?;
            self.held.remove(id);
            changes.has_changed_others = true;
        }
        for (group, terms, record) in records {
            let deadline =
                |limit: Duration| Instant::now() + limit.saturating_sub(group.since.age(&now));
            let limit = terms.longest_wait.map(|limit| (limit, deadline(limit)));
            if let Some(place) = self.held.get_mut(&record.id) {
                rewrite(&locked, &record)?;
                place.record = record;
                place.terms = terms;
                place.limit = limit;
                changes.has_changed_others = true;
            } else if let Some(lock) = add(&mut locked, &ledger, &record)? {
                changes.added.push(record.clone());
                let place = Place {
                    record,
                    lock,
                    terms,
                    limit,
                };
                self.held.insert(place.record.id.clone(), place);
            }
        }
        self.are_outdated = false;
        self.lacks_record = self.held.len() < groups.len();
        self.promised = None;
        Ok(changes)
    }

    fn record(&self, job: &Job, terms: &Terms, queue: &Queue, config: &Config) -> Result<Lease> {
        let applicant = Applicant::submitted(config, &queue.dir, job)?;
        let mut record = reach::record(&applicant, self.open_gpus.as_deref())?;
        record.created = job.queued.unix_ms / 1000;
        record.since = terms.since;
        record.promoted = terms.promoted;
        record.last_turn = terms.last_turn;
        if let Some(submitted) = &mut record.submitted {
            submitted.jobs = terms.jobs;
            submitted.may_start = terms.may_start;
        }
        Ok(record)
    }

    /// Drops the places whose records have gone with no word, so that `update` writes them again.
    pub fn forget_vanished(&mut self, ledger: &Ledger) {
        let before = self.held.len();
        self.held
            .retain(|id, place| ledger.has_record(id) || place.dismissed_by(ledger).is_some());
        self.lacks_record |= self.held.len() < before;
    }

    /// Tells others that this process is not frozen, and may be busy for this long.
    pub fn promise_to_answer(&mut self, within: Duration) {
        for place in self.held.values() {
            let promised = place.lock.promise_to_answer(within);
            promised.or_log("show that the runner is not frozen");
        }
        self.promised = Some((within, Instant::now()));
    }

    pub fn renew_promise(&mut self) {
        let is_fresh = |(within, made): (Duration, Instant)| {
            within == USUAL_PROMISE && made.elapsed() < within
        };
        if !self.promised.is_some_and(is_fresh) {
            self.promise_to_answer(USUAL_PROMISE);
        }
    }

    /// The jobs keep their places, but no longer keep GPUs idle.
    pub fn step_aside(&mut self) {
        for place in self.held.values() {
            place.lock.step_aside().or_log("step aside");
        }
        self.promised = None;
    }
}

/// `job` is the one that the record was for. History hears of it if it has been cancelled.
fn withdraw(locked: &mut Locked, ledger: &Ledger, id: &LeaseId, job: Option<&Job>) -> Result<()> {
    if job.and_then(Job::outcome) == Some(Outcome::Stopped) {
        return locked
            .dismiss_waiter(id, &Why::asked_by_this_user(None))
            .map(drop);
    }
    if ledger.is_waiting(id) {
        ledger.end(id)?;
    }
    Ok(())
}

/// The start of the user's last job may have left its time in the record.
fn rewrite(locked: &Locked, record: &Lease) -> Result<()> {
    let changed = locked.change_waiter(&record.id, |written| {
        *written = Lease {
            last_turn: written.last_turn.max(record.last_turn),
            ..record.clone()
        };
    });
    changed.map(drop)
}

/// `None` if the job is just starting, as a runner that was killed may have left it.
fn add(locked: &mut Locked, ledger: &Ledger, record: &Lease) -> Result<Option<JobLock>> {
    if ledger
        .living(&record.id)
        .is_some_and(|entry| entry.lease.state != State::Waiting)
    {
        return Ok(None);
    }
    ledger.end(&record.id)?;
    Ok(locked.add(record)?.job_lock)
}
