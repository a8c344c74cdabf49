//! Waiting for room, in the foreground. A runner waits for the jobs that were submitted.
//!
//! Each user's oldest waiter watches the host, and rings the others' bells when their turns come. The
//! others sleep, and each keeps an eye on one older waiter, so that someone takes over when the watcher goes.

pub mod change;
mod limits;
mod obstacles;
pub mod reach;
pub mod turn;
mod watch;

pub use limits::check_limits;
pub use obstacles::Obstacles;

use super::applicant::released;
use super::workload::Workload;
use super::{Allocator, Applicant, Attempt, Reading, Started, keeper};
use crate::error::{Error, Result};
use crate::host::config::{Config, ConfigChanges};
use crate::host::logging::OrLog;
use crate::ledger::bell::{Bell, News, Rope};
use crate::ledger::job_lock::JobLock;
use crate::ledger::{Handles, Ledger};
use crate::model::lease::Lease;
use crate::model::snapshot::{Liveness, Snapshot};
use crate::model::state::HostState;
use crate::model::units::Wait;
use crate::nvidia::driver::Driver;
use crate::placement::{self, Decision, Occupancy, Patience, Standing, decide};
use crate::state::reader::Reader;
use log::debug;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};
use watch::Watch;

/// A sleeping waiter wakes now and then, to show that it is not frozen. Those near the front wake more
/// often, so that a short queue soon notices a watcher that has been suspended.
const SLEEP_PER_POSITION: Duration = Duration::from_millis(250);
const LONGEST_SLEEP: Duration = Duration::from_secs(4);
/// After a fault, each waiter reads NVML for itself, so those further back must do so less often.
const RETRY_PER_POSITION: Duration = Duration::from_secs(1);
const SOONEST_RETRY: Duration = Duration::from_secs(2);

pub struct Terms<'a> {
    pub limit: Wait,
    /// The config file, if one was named. Changes to it apply during the wait.
    pub config_file: Option<&'a Path>,
}

impl Allocator<'_> {
    /// Takes room within the time limit, or refuses. `show` is told each new position in the queue, from 1.
    pub fn wait(
        &self,
        mut applicant: Applicant,
        terms: &Terms,
        show: impl FnMut(usize),
    ) -> Result<Started> {
        applicant.standing = Standing::Joining {
            uid: applicant.uid(),
        };
        let reading = self.read(&mut applicant)?;
        let state = if has_no_chance(&applicant, &reading.state) {
            reading.state
        } else {
            match self.take(&mut applicant, reading, Patience::MayQueue)? {
                Attempt::Started(started) => return Ok(started),
                Attempt::NotYet(state) => state,
            }
        };
        let mut waiter = Waiter::join(self, applicant, terms)?;
        match waiter.wait(state, show) {
            Ok(mut started) => {
                started.reservation.job_lock = Some(waiter.job_lock);
                started.reservation.has_keeper = waiter.has_keeper;
                Ok(started)
            }
            Err(error) => {
                // Whoever has cancelled the job has seen to its record.
                let id = &waiter.record.id;
                if waiter.ledger.has_record(id) {
                    waiter.ledger.end(id).or_log("leave the queue");
                }
                Err(error)
            }
        }
    }

    /// Joins the queue, runs `meanwhile`, and then takes room or refuses. It is for the demo, which
    /// makes the room itself and so has nothing to watch for.
    pub fn wait_during(&self, applicant: Applicant, meanwhile: impl FnOnce()) -> Result<Started> {
        let terms = Terms {
            limit: Wait::For(Duration::ZERO),
            config_file: None,
        };
        let mut waiter = Waiter::join(self, applicant, &terms)?;
        meanwhile();
        self.last_attempt(&mut waiter.applicant)
    }

    fn last_attempt(&self, waiter: &mut Applicant) -> Result<Started> {
        let reading = self.read_in_turn(waiter)?;
        self.take_or_refuse(waiter, reading)
    }

    fn read_in_turn<'w>(&self, waiter: &mut Applicant<'w>) -> Result<Reading<'w>> {
        let reading = self.read(waiter)?;
        if let Standing::Queued(own) = &waiter.standing {
            turn::let_those_ahead_start(own, &reading.state, &self.reader.ledger);
        }
        Ok(reading)
    }
}

/// A job that plainly must queue does not try for room, or a sweep of a thousand would keep others from the lock.
fn has_no_chance(applicant: &Applicant, state: &HostState) -> bool {
    let occupancy = Occupancy::after_queue(state, &applicant.standing);
    let decision = decide(&occupancy, &applicant.admission(Patience::MayQueue));
    matches!(decision, Decision::Wait(_))
}

#[expect(clippy::large_enum_variant, reason = "a process has only one")]
enum Role {
    Watching(Watch),
    Following {
        older: Lease,
        rope: Rope,
    },
    /// The waiter has failed to read the host or to start, this many times in a row.
    Failing(u32),
}

struct Waiter<'a> {
    applicant: Applicant<'a>,
    limit: Wait,
    config: Config,
    config_changes: ConfigChanges<'a>,
    ledger: Ledger,
    record: Lease,
    job_lock: JobLock,
    has_keeper: bool,
    bell: Bell,
    role: Role,
    position: usize,
}

impl<'a> Waiter<'a> {
    fn join(allocator: &Allocator, mut applicant: Applicant<'a>, terms: &'a Terms) -> Result<Self> {
        let config = allocator.config().clone();
        let ledger = allocator.reader.ledger.clone();
        let record = applicant.waiter();
        let Handles {
            job_lock: Some(job_lock),
            bell: Some(bell),
        } = ledger.lock(config.lock_timeout)?.add(&record)?
        else {
            return Err(Error::request("only a job can wait in the queue"));
        };
        debug!("waiting in the queue as {}", record.id);
        applicant.standing = Standing::Queued(record.clone());
        Ok(Self {
            applicant,
            limit: terms.limit,
            config,
            config_changes: ConfigChanges::of(terms.config_file),
            ledger,
            record,
            job_lock,
            has_keeper: false,
            bell,
            role: Role::Watching(Watch::default()),
            position: 0,
        })
    }

    /// `state` is the host as it was just before this waiter joined.
    fn wait(&mut self, state: HostState, mut show: impl FnMut(usize)) -> Result<Started> {
        let joined = Instant::now();
        self.settle_in(state)?;
        let mut shown = None;
        while joined.elapsed() < self.limit.longest() {
            if shown.replace(self.position) != Some(self.position) {
                show(self.position);
            }
            let news = self.sleep(joined + self.limit.longest())?;
            if !self.ledger.has_record(&self.record.id) {
                return Err(released());
            }
            if news.should_look {
                self.follow_record();
            }
            self.position = news.position.unwrap_or(self.position);
            match self.act_on(&news) {
                Ok(Some(started)) => return Ok(started),
                Ok(None) => {}
                Err(_) if !self.ledger.has_record(&self.record.id) => return Err(released()),
                Err(error) => self.note_failure(&error),
            }
        }
        self.give_up()
    }

    /// `tfgpu change` rewrites the record, and then rings.
    fn follow_record(&mut self) {
        if let Some(found) = self.ledger.peek(&self.record.id) {
            self.applicant.follow_record(&found.lease);
            self.limit = found.lease.changed_wait.unwrap_or(self.limit);
            self.record = found.lease;
        }
    }

    fn settle_in(&mut self, mut state: HostState) -> Result<()> {
        state.snapshot = self.ledger.snapshot_after(state.snapshot)?;
        // This comes after joining, so that jobs that all arrive at once cannot all find the queue short.
        check_limits(self.record.uid, 0, &state.snapshot, &self.config.queue)?;
        let turns = placement::turns(&state);
        let ahead = turns
            .iter()
            .take_while(|turn| turn.lease.id != self.record.id);
        self.position = ahead.count() + 1;
        self.take_in(&state)
            .unwrap_or_else(|error| self.note_failure(&error));
        Ok(())
    }

    /// Brings this waiter's record and its role up to date with what it has just seen of the host.
    fn take_in(&mut self, state: &HostState) -> Result<()> {
        let driver = Driver::find(&self.config.driver_root)?;
        let open = reach::open_gpus(&state.inventory, &driver);
        let Lease { given, request, .. } = reach::record(&self.applicant, open.as_deref())?;
        self.amend_record(|record| {
            record.given.clone_from(&given);
            record.request.clone_from(&request);
        })?;
        match (&self.role, self.choose_role(&state.snapshot)) {
            // A watcher that stays one keeps what it knows.
            (Role::Watching(_), Role::Watching(_)) => {}
            (_, role) => self.role = role,
        }
        Ok(())
    }

    /// Takes the lock only if `amend` changes something.
    fn amend_record(&mut self, amend: impl Fn(&mut Lease)) -> Result<()> {
        let mut amended = self.record.clone();
        amend(&mut amended);
        if amended != self.record {
            let locked = self.ledger.lock(self.config.lock_timeout)?;
            locked.change_waiter(&amended.id, amend)?;
            self.record = amended;
        }
        Ok(())
    }

    /// A waiter follows the nearest older waiter that can watch for it, and watches if there is none.
    fn choose_role(&self, snapshot: &Snapshot) -> Role {
        for older in watch::able_to_watch_for(&self.record, snapshot)
            .into_iter()
            .rev()
        {
            if let Some(rope) = self.ledger.rope(&older.id) {
                return Role::Following {
                    older: older.clone(),
                    rope,
                };
            }
        }
        Role::Watching(Watch::default())
    }

    fn sleep(&self, deadline: Instant) -> Result<News> {
        let left = deadline.saturating_duration_since(Instant::now());
        let pause = self.pause().min(left);
        self.promise_to_answer(pause.min(LONGEST_SLEEP));
        match &self.role {
            Role::Following { rope, .. } => self.bell.sleep(pause, Some(rope)),
            Role::Watching(_) | Role::Failing(_) => self.bell.sleep(pause, None),
        }
    }

    fn pause(&self) -> Duration {
        let position = u32::try_from(self.position).unwrap_or(u32::MAX);
        match self.role {
            Role::Watching(_) => watch::INTERVAL,
            Role::Following { .. } => SLEEP_PER_POSITION
                .saturating_mul(position)
                .min(LONGEST_SLEEP),
            // Only a waiter that has stepped aside may sleep for longer than it promises to.
            Role::Failing(1) => SOONEST_RETRY,
            Role::Failing(_) => RETRY_PER_POSITION
                .saturating_mul(position)
                .max(SOONEST_RETRY),
        }
    }

    /// One failure may be chance. After more, the waiter keeps its place but no longer keeps GPUs idle.
    fn has_stepped_aside(&self) -> bool {
        matches!(self.role, Role::Failing(2..))
    }

    fn promise_to_answer(&self, within: Duration) {
        let promised = if self.has_stepped_aside() {
            self.job_lock.step_aside()
        } else {
            self.job_lock.promise_to_answer(within)
        };
        promised.or_log("show that this waiter is not frozen");
    }

    fn act_on(&mut self, news: &News) -> Result<Option<Started>> {
        self.follow_config()?;
        if !self.has_turn(news)? {
            return Ok(None);
        }
        self.promise_to_answer(self.config.nvml_timeout + self.config.lock_timeout);
        self.prepare_to_start()?;
        let allocator = allocator_of(&self.config)?;
        let mut reading = allocator.read_in_turn(&mut self.applicant)?;
        if self.has_stepped_aside() {
            self.role = Role::Failing(1);
            self.promise_to_answer(self.config.nvml_timeout + self.config.lock_timeout);
            turn::recall_those_ahead(&self.record, &reading.state, &self.ledger);
            reading = allocator.read_in_turn(&mut self.applicant)?;
        }
        match allocator.take(&mut self.applicant, reading, Patience::InQueue)? {
            Attempt::Started(started) => Ok(Some(started)),
            Attempt::NotYet(state) => self.take_in(&state).map(|()| None),
        }
    }

    /// Does now what could otherwise fail after the grant, when this waiter's place would be gone.
    fn prepare_to_start(&mut self) -> Result<()> {
        // The container's files are written only when its engine creates it.
        if matches!(self.applicant.workload, Workload::EngineClient)
            && self.ledger.is_short_of_space()
        {
            return Err(self.ledger.failure("write", &ErrorKind::StorageFull.into()));
        }
        if !self.has_keeper {
            keeper::start(&self.ledger, &self.record.id, std::process::id())?;
            self.has_keeper = true;
        }
        Ok(())
    }

    /// Does what this waiter's role asks of it, and says whether it should try to start.
    fn has_turn(&mut self, news: &News) -> Result<bool> {
        match &mut self.role {
            Role::Failing(_) => return Ok(true),
            Role::Following { older, .. } => {
                if news.other_has_left || !is_present(self.ledger.liveness(older)) {
                    self.role = self.choose_role(&self.ledger.snapshot()?);
                }
            }
            Role::Watching(watch) => {
                if !watch.has_reason_to_look(&self.ledger) {
                    return Ok(news.should_look);
                }
                self.job_lock
                    .promise_to_answer(self.config.nvml_timeout)
                    .or_log("show that the watcher is not frozen");
                // This waiter's own bell is rung too, so its turn comes with the next news.
                let state = watch.look(&Reader::new(&self.config)?)?;
                self.take_in(&state)?;
            }
        }
        Ok(news.should_look)
    }

    /// Applies a changed config file. Others judge this waiter by the quota in its record.
    fn follow_config(&mut self) -> Result<()> {
        if let Some(config) = self.config_changes.check() {
            self.config = Config {
                state_dir: self.config.state_dir.clone(),
                ..config
            };
            self.applicant
                .set_quota(self.config.quota_of(self.record.uid));
        }
        let quota = self.applicant.quota();
        self.amend_record(|record| record.quota = quota)
    }

    /// A passing fault of the host must not cost a place that took hours to reach.
    fn note_failure(&mut self, error: &Error) {
        debug!("staying in the queue although {}", error.first_line());
        // Nobody else could start on a full disk either, so there is no reason to step aside.
        let is_hosts_fault = self.ledger.is_short_of_space();
        self.ledger.empty_folder(&self.record.id);
        self.role = match self.role {
            Role::Failing(times) if !is_hosts_fault => Role::Failing(times.saturating_add(1)),
            _ => Role::Failing(1),
        };
    }

    fn give_up(&mut self) -> Result<Started> {
        self.promise_to_answer(self.config.nvml_timeout);
        let outcome = allocator_of(&self.config)
            .and_then(|allocator| allocator.last_attempt(&mut self.applicant));
        outcome.map_err(|error| gave_up(self.limit.longest(), error))
    }
}

pub(super) fn gave_up(limit: Duration, refusal: Error) -> Error {
    let limit = humantime::format_duration(limit);
    refusal.about(format_args!("gave up after {limit}"))
}

/// The driver is looked for each time, because it may have been upgraded during the wait.
fn allocator_of(config: &Config) -> Result<Allocator<'_>> {
    Allocator::new(Reader::new(config)?)
}

fn is_present(liveness: Liveness) -> bool {
    matches!(liveness, Liveness::Running | Liveness::Unseen)
}
