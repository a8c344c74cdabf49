//! A runner reads the host once, and launches every job of its own that then has its turn.

use super::places::Changes;
use super::{Next, Runner};
use crate::allocate::outcome::{self, Refused};
use crate::allocate::resize::give_back;
use crate::allocate::{Allocator, Obstacles, reach, turn};
use crate::error::{Error, Result};
use crate::host::clock;
use crate::host::logging::OrLog;
use crate::jobs::launch::{Launch, Launcher, News};
use crate::ledger::bell::Ring;
use crate::model::lease::{Lease, LeaseId};
use crate::model::outcome::Outcome;
use crate::model::request::Request;
use crate::model::state::HostState;
use crate::placement::{self, Outlook};
use crate::state::reader::Reader;
use std::time::{Duration, Instant};

/// No job starts on a reading that is older than this, unless it is the first to use it.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct LastLook {
    obstacles: Obstacles,
    /// What this runner's jobs asked for, none of which had room.
    unmet: Vec<Request>,
}

impl LastLook {
    /// A loop that submits many like jobs must not have the driver read for each.
    pub fn covers(&self, changes: &Changes) -> bool {
        let mut added = changes.added.iter().map(Request::of_waiter);
        !changes.has_changed_others && added.all(|request| self.unmet.contains(&request))
    }
}

impl Runner<'_> {
    pub(super) fn has_reason_to_look(&self) -> bool {
        if self.places.all().next().is_none() {
            return false;
        }
        let Some(look) = &self.last_look else {
            return true;
        };
        look.obstacles.is_look_due()
            || look.obstacles.have_changed(&self.ledger)
            || self.places.all().any(|place| place.spent_limit().is_some())
    }

    pub(super) fn look(&mut self) -> Result<Next> {
        let follows_change = self
            .last_look
            .take()
            .is_none_or(|look| !look.obstacles.is_look_due());
        let config = self.config.clone();
        // The driver is looked for each time, because it may have been upgraded during the wait.
        let allocator = Allocator::new(Reader::new(&config)?)?;
        self.queue.check_space()?;
        let mut state = give_back::for_waiters(self.read_host(&allocator)?, &self.ledger)?;

        let read_at = Instant::now();
        let mut tried = Vec::new();
        let mut started = Vec::new();
        while let Some(record) = self.next_to_try(&state, &tried) {
            // What a job has used since the reading is in the ledger only for as long as its lease is.
            let has_one_ended = started.iter().any(|id| !self.ledger.has_record(id));
            if !tried.is_empty() && (read_at.elapsed() > FRESH_FOR || has_one_ended) {
                return Ok(Next::Again);
            }
            turn::let_those_ahead_start(&record, &state, &self.ledger);
            if self.launch(&allocator, &state, &record.id)? {
                self.places.forget(&record.id);
                started.push(record.id.clone());
            }
            tried.push(record.id);
            self.queue.refresh()?;
            self.show_queue()?;
            state = self.with_present_ledger(state)?;
        }

        let turns = placement::turns(&state);
        for turn in turns.iter().filter(|turn| turn.outlook == Outlook::Ready) {
            self.ledger.ring(&turn.lease.id, Ring::Look);
        }
        let mut unmet = Vec::from_iter(
            self.places
                .all()
                .map(|place| Request::of_waiter(&place.record)),
        );
        unmet.dedup();
        self.last_look = Some(LastLook {
            obstacles: Obstacles::of(&state, &turns, follows_change),
            unmet,
        });
        Ok(Next::Sleep)
    }

    fn read_host(&mut self, allocator: &Allocator) -> Result<HostState> {
        let longest_start = self.config.nvml_timeout + self.config.lock_timeout;
        let records = || self.places.all().map(|place| &place.record);
        let wants_several = records().any(|record| Request::of_waiter(record).count > 1);
        if self.has_stepped_aside() {
            // Those ahead may have stepped aside for the same fault, which has passed if this succeeds.
            let state = allocator.read_for_jobs(wants_several)?;
            if let Some(first) = records().min_by_key(|record| record.seniority()).cloned() {
                self.places.promise_to_answer(longest_start);
                turn::recall_those_ahead(&first, &state, &self.ledger);
            }
        }
        self.places.promise_to_answer(longest_start);
        let state = allocator.read_for_jobs(wants_several)?;
        self.ledger.note_stops(&state.snapshot);
        if let Some(driver) = allocator.reader.gpus.driver() {
            self.places
                .set_open_gpus(reach::open_gpus(&state.inventory, driver));
        }
        if !self.places.need_update() {
            return Ok(state);
        }
        self.show_queue()?;
        self.with_present_ledger(state)
    }

    fn with_present_ledger(&self, state: HostState) -> Result<HostState> {
        Ok(HostState {
            snapshot: self.ledger.snapshot_after(state.snapshot)?,
            now: clock::uptime_micros(),
            ..state
        })
    }

    /// A job whose `--wait` has run out gets a last try, whatever its outlook.
    fn next_to_try(&self, state: &HostState, tried: &[LeaseId]) -> Option<Lease> {
        let is_next = |turn: &placement::Turn| match self.places.get(&turn.lease.id) {
            Some(_) if tried.contains(&turn.lease.id) => false,
            Some(place) => turn.outlook == Outlook::Ready || place.spent_limit().is_some(),
            None => false,
        };
        let turn = placement::turns(state).into_iter().find(is_next)?;
        Some(turn.lease.clone())
    }

    /// Returns whether the job has started.
    fn launch(&mut self, allocator: &Allocator, state: &HostState, id: &LeaseId) -> Result<bool> {
        let (Some(place), Some(job)) = (self.places.get(id), self.queue.jobs.get(id)) else {
            return Ok(false);
        };
        let spent_limit = place.spent_limit();
        let launch = Launch {
            allocator,
            state,
            queue: &self.queue,
            job,
            launcher: Launcher::Runner {
                record: &place.record,
                lock: &place.lock,
                spent_limit,
            },
        };
        match launch.run() {
            News::Started(_) => return Ok(true),
            News::NotYet => {}
            News::Unfit(error) => self.refuse(id, Outcome::Failed, &error)?,
            // Someone has just taken the job out of the queue, which the next round sees to.
            News::Failed(_) if place.dismissed_by(&self.ledger).is_some() => {}
            News::Failed(error) if spent_limit.is_some() => {
                self.refuse(id, Outcome::TimedOut, &error)?
            }
            News::Failed(error) => {
                if self.ledger.is_waiting(id) {
                    self.ledger.empty_folder(id);
                } else {
                    self.places.forget(id);
                }
                return Err(error);
            }
        }
        Ok(false)
    }

    fn refuse(&mut self, id: &LeaseId, outcome: Outcome, error: &Error) -> Result<()> {
        if let (Some(place), Some(job)) = (self.places.get(id), self.queue.jobs.get(id)) {
            let request = job.ask.request().or_log("read the job's request");
            let refused = Refused {
                id: Some(id.clone()),
                request: request.as_ref(),
                since: place.record.since,
                ..Refused::new(&job.name())
            };
            outcome::log_refusal(&self.config, &refused, error);
            for line in &error.details {
                self.queue
                    .folder(&job.id)
                    .say(line)
                    .or_log("say why the job was refused");
            }
        }
        self.end_waiting(
            id,
            outcome,
            format!("because it could not start ({})", error.first_line()),
        )
    }
}
