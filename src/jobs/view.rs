//! A user's jobs as they are shown. The fields of `Item` are those of `jobs --json`.

use crate::allocate::explain;
use crate::error::Error;
use crate::host::clock;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::ledger::Ledger;
use crate::ledger::jobs::Queue;
use crate::ledger::monitor_dir::MonitorDir;
use crate::model::job::{End, Job, Readiness, Stage, Stamp};
use crate::model::lease::{Lease, LeaseId, State};
use crate::model::outcome::Outcome;
use crate::model::reclaim::Latitude;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::model::watch::Watchlist;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::{self, line};
use crate::state::reader::Reader;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;
use strum::Display;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Waiting,
    Running,
    Ended,
}

/// Times are in Unix seconds.
#[derive(Serialize, Deserialize)]
pub struct Item {
    pub id: LeaseId,
    pub name: String,
    pub host: String,
    pub state: Phase,
    pub outcome: Option<Outcome>,
    pub exit_code: Option<u8>,
    pub attempts: u32,
    pub command: Vec<String>,
    pub starts_by: Option<u64>,
    pub detail: Option<String>,
    /// That of its present or last attempt.
    pub lease: LeaseId,
    pub request: BTreeMap<String, String>,
    pub directory: String,
    pub output: String,
    pub submitted: u64,
    pub ended: Option<u64>,
    /// How long its present or last attempt has run.
    pub seconds: Option<u64>,
    pub peak_bytes: Option<Bytes>,
}

/// Why a job is waiting.
pub enum Obstacle {
    Job(String),
    AtOnce(usize),
    /// The runner can start nothing, for this reason.
    Fault(String),
    /// What the job would be told if it could not wait.
    Room(Error),
    /// The job is behind others of its user's, or is about to start.
    Turn,
}

/// It reads the GPUs once, and only if a job waits for them.
pub struct Viewer<'a> {
    config: &'a Config,
    now: Stamp,
    state: OnceCell<Option<HostState>>,
    watchlist: OnceCell<Watchlist>,
}

impl<'a> Viewer<'a> {
    pub fn new(config: &'a Config) -> Self {
        Self {
            config,
            now: clock::stamp(),
            state: OnceCell::new(),
            watchlist: OnceCell::new(),
        }
    }

    fn state(&self) -> Option<&HostState> {
        let read = || Reader::new(self.config)?.read(Scope::queue(MayChange::Nothing));
        self.state
            .get_or_init(|| read().or_log("read the GPUs"))
            .as_ref()
    }

    /// `jobs` are all in `queue`.
    pub fn items(&self, queue: &Queue, jobs: &[&Job]) -> Vec<Item> {
        let mut starts = HashMap::new();
        if queue.is_on_this_host() && jobs.iter().any(|job| job.is_waiting()) {
            starts = self.latest_starts(queue).unwrap_or_default();
        }
        let now = self.now.unix_ms / 1000;
        let item = |job: &&Job| Item {
            starts_by: starts.get(&job.id).map(|delay| now + delay.as_secs()),
            ..self.item(queue, job)
        };
        jobs.iter().map(item).collect()
    }

    fn item(&self, queue: &Queue, job: &Job) -> Item {
        let end = job.end();
        let (state, seconds, peak_bytes) = match &job.stage {
            Stage::Waiting => (Phase::Waiting, None, None),
            Stage::Running { since } => (
                Phase::Running,
                Some(since.age(&self.now).as_secs()),
                self.peak_so_far(job),
            ),
            Stage::Ended(End { ran_ms, peak, .. }) => {
                (Phase::Ended, ran_ms.map(|ms| ms / 1000), *peak)
            }
        };
        let words = job.command();
        Item {
            id: job.id.clone(),
            name: job.name(),
            host: queue.jobs.site.host.clone(),
            state,
            outcome: job.outcome(),
            exit_code: end.and_then(|end| end.exit_code),
            attempts: job.attempts,
            command: Vec::from_iter(words.iter().map(|word| word.display().to_string())),
            starts_by: None,
            detail: end.and_then(|end| end.detail.clone()),
            lease: job.lease.clone(),
            request: job.ask.settings.clone(),
            directory: job.submission.directory.0.display().to_string(),
            output: queue.folder(&job.id).output_path().display().to_string(),
            submitted: job.submission.at.unix_ms / 1000,
            ended: end.map(|end| end.at.unix_ms / 1000),
            seconds,
            peak_bytes,
        }
    }

    fn peak_so_far(&self, job: &Job) -> Option<Bytes> {
        let ledger = Ledger::of(self.config);
        let lease = ledger.peek(&job.lease)?.lease;
        let watchlist = self
            .watchlist
            .get_or_init(|| MonitorDir::of(&self.config.state_dir).watchlist());
        let sampled = watchlist
            .get(&lease)
            .and_then(|watched| watched.episode.measures.peak);
        sampled.max(ledger.counted_by_library(&lease).peak)
    }

    /// How soon each of the queue's jobs will start at the latest, where that is known.
    fn latest_starts(&self, queue: &Queue) -> Option<HashMap<LeaseId, Duration>> {
        let groups = line::groups(&queue.jobs);
        groups.first()?;
        let state = self.state()?;
        let by_record = placement::latest_starts(state, |lease| self.longest_stay(lease, state));
        let mut starts = HashMap::new();
        for group in groups {
            let first = group.first;
            let Some(delays) = by_record.get(&first.lease) else {
                continue;
            };
            let from_first = line::in_order(queue.jobs.siblings(first))
                .into_iter()
                .skip_while(|job| job.id != first.id);
            let members = from_first.filter(|job| line::are_alike(job, first));
            starts.extend(
                members
                    .map(|job| job.id.clone())
                    .zip(delays.iter().copied()),
            );
        }
        Some(starts)
    }

    fn longest_stay(&self, lease: &Lease, state: &HostState) -> Option<Duration> {
        let rules = &self.config.reclaim;
        let limit = match lease.state {
            State::Waiting => self.config.time_limit_for(lease.time_limit(), lease.uid)?,
            State::Pending | State::Bound => {
                let latitude =
                    Latitude::of(lease, &state.allowances, self.config.is_exempt(lease.uid));
                let limit = rules.time_limit(lease, latitude)?;
                Duration::from_micros(limit.end(lease).saturating_sub(state.now))
            }
        };
        // Only the monitor ends work, and it may be a sample late.
        let overrun = rules.grace_of(lease) + self.config.longest_gap();
        state.has_monitor.then_some(limit.saturating_add(overrun))
    }

    /// For a job that is waiting.
    pub fn obstacle(&self, queue: &Queue, job: &Job) -> Obstacle {
        if let Readiness::Awaiting(other) | Readiness::Doomed(other) =
            queue.jobs.readiness(&job.submission)
        {
            return Obstacle::Job(other.describe());
        }
        let ahead = line::in_order(queue.jobs.siblings(job));
        let mut with_slots = ahead.iter().take(queue.jobs.free_slots(job));
        if let Some(most) = job.submission.at_once
            && !with_slots.any(|other| other.id == job.id)
        {
            return Obstacle::AtOnce(most);
        }
        if let Some(fault) = queue.runners_report().fault {
            return Obstacle::Fault(fault);
        }
        self.lack_of_room(queue, job)
            .map_or(Obstacle::Turn, Obstacle::Room)
    }

    /// A sweep's later jobs have the record of the last that is alike and has one.
    fn lack_of_room(&self, queue: &Queue, job: &Job) -> Option<Error> {
        if !queue.is_on_this_host() {
            return None;
        }
        let state = self.state()?;
        let mut siblings = queue
            .jobs
            .siblings(job)
            .iter()
            .rev()
            .filter(|other| line::are_alike(other, job));
        let record = |job: &Job| {
            state
                .snapshot
                .waiters()
                .find(|entry| entry.lease.id == job.lease)
        };
        let entry = record(job).or_else(|| siblings.find_map(record))?;
        let typed = job.ask.typed().or_log("read the job's request")?;
        explain::obstacle(state, &entry.lease, typed)
    }
}
