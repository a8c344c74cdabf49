//! Waiting for room. The queue is the ledger's waiting records, oldest first.

use super::applicant::released;
use super::{Allocator, Applicant, Attempt, Started};
use crate::error::{Error, Result};
use crate::host::logging::OrLog;
use crate::model::lease::LeaseId;
use crate::model::snapshot::{Liveness, Snapshot};
use crate::model::state::HostState;
use crate::placement::{Decision, Occupancy, Patience, Standing, decide};
use log::debug;
use std::thread;
use std::time::{Duration, Instant};

/// A waiter reads the ledger less often the further back it is, by this much for each position.
const PAUSE_PER_POSITION: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How often a waiter reads NVML while the ledger stands still, to notice memory that others free.
const NVML_INTERVAL: Duration = Duration::from_secs(5);
/// An ended job's memory can take a few readings of NVML to go.
const TRIES_AFTER_A_CHANGE: u32 = 3;

impl Allocator<'_> {
    /// Takes room within `limit`, or refuses. `show` is told each new position in the queue, from 1.
    pub fn wait(
        &self,
        mut applicant: Applicant,
        limit: Duration,
        show: impl FnMut(usize),
    ) -> Result<Started> {
        let state = match self.attempt(&applicant, Patience::MayQueue)? {
            Attempt::Started(started) => return Ok(started),
            Attempt::NotYet(state) => state,
        };
        let waiter = applicant.waiter();
        let id = waiter.id.clone();
        let job_lock = self
            .reader
            .ledger
            .lock(self.config().lock_timeout)?
            .add(&waiter)?;
        applicant.standing = Standing::Queued(waiter);
        debug!("waiting in the queue as {id}");

        let mut outcome = self.wait_in_queue(&applicant, &id, state, limit, show);
        match &mut outcome {
            Ok(started) => started.reservation.job_lock = job_lock,
            Err(_) => drop(self.reader.ledger.end(&id).or_log("leave the queue")),
        }
        outcome
    }

    fn wait_in_queue(
        &self,
        applicant: &Applicant,
        id: &LeaseId,
        state: HostState,
        limit: Duration,
        mut show: impl FnMut(usize),
    ) -> Result<Started> {
        let deadline = Instant::now() + limit;
        let mut pacer = Pacer::new(state);
        let mut shown = None;
        while Instant::now() < deadline {
            let snapshot = self.reader.ledger.snapshot()?;
            let position = snapshot.queue_position(id).ok_or_else(released)?;
            if shown != Some(position) {
                shown = Some(position);
                show(position);
            }
            if pacer.is_worth_trying(snapshot, applicant) {
                match self.attempt(applicant, Patience::InQueue) {
                    Ok(Attempt::Started(started)) => return Ok(started),
                    Ok(Attempt::NotYet(state)) => pacer.tried(Some(state)),
                    Err(error) if self.reader.ledger.living(id).is_none() => return Err(error),
                    // A passing fault of the host must not cost a place that took hours to reach.
                    Err(error) => {
                        debug!("staying in the queue although {}", error.first_line());
                        pacer.tried(None);
                    }
                }
            }
            thread::sleep(
                pause_at(position).min(deadline.saturating_duration_since(Instant::now())),
            );
        }
        self.last_attempt(applicant).map_err(|error| Error {
            summary: format!(
                "gave up after {}: {}",
                humantime::format_duration(limit),
                error.summary
            ),
            ..error
        })
    }
}

fn pause_at(position: usize) -> Duration {
    let position = position.try_into().unwrap_or(u32::MAX);
    PAUSE_PER_POSITION
        .saturating_mul(position)
        .min(LONGEST_PAUSE)
}

/// Decides when a waiter reads NVML. That is slow, so it is read mainly when the leases alone would
/// leave room.
struct Pacer {
    /// The host as it was last read, but with no memory in use.
    hopeful: HostState,
    records_seen: Vec<(LeaseId, Liveness)>,
    tries_left: u32,
    last_try: Instant,
}

impl Pacer {
    fn new(state: HostState) -> Self {
        Self {
            hopeful: state.with_idle_gpus(),
            records_seen: Vec::new(),
            tries_left: 0,
            last_try: Instant::now(),
        }
    }

    fn is_worth_trying(&mut self, snapshot: Snapshot, applicant: &Applicant) -> bool {
        let living = snapshot.living.iter();
        let records: Vec<_> = living
            .map(|entry| (entry.lease.id.clone(), entry.liveness))
            .collect();
        if records != self.records_seen {
            self.records_seen = records;
            self.hopeful.snapshot = snapshot;
            let occupancy = Occupancy::new(&self.hopeful, &applicant.standing);
            let admission = applicant.admission(Patience::InQueue);
            self.tries_left = match decide(&occupancy, &admission) {
                Decision::Grant(_) => TRIES_AFTER_A_CHANGE,
                _ => 0,
            };
        }
        self.tries_left > 0 || self.last_try.elapsed() >= NVML_INTERVAL
    }

    /// `state` is what the try read, if it got that far.
    fn tried(&mut self, state: Option<HostState>) {
        self.last_try = Instant::now();
        self.tries_left = self.tries_left.saturating_sub(1);
        // It may have a GPU that was cordoned, and so not read, when the wait began.
        if let Some(state) = state {
            self.hopeful = state.with_idle_gpus();
        }
    }
}
