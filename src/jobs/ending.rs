//! Records the ends of jobs, and queues those again that have a retry left.

use crate::error::Result;
use crate::host::clock;
use crate::host::logging::OrLog;
use crate::ledger::jobs::{JobFolder, LockedQueue, Queue};
use crate::ledger::{self, Ledger};
use crate::model::job::{Again, End, Event, Job, Jobs, Readiness, Stage, Stamp};
use crate::model::lease::LeaseId;
use crate::model::outcome::Outcome;
use crate::model::snapshot::Liveness;
use crate::model::units::Bytes;
use std::io;

#[derive(Clone)]
pub struct Conclusion {
    pub job: LeaseId,
    pub end: End,
    /// What a retry should ask for.
    pub larger_share: Option<Bytes>,
}

impl Conclusion {
    /// For a job whose command never ran, or was not seen to end.
    pub fn new(job: &Job, outcome: Outcome, detail: impl Into<String>) -> Self {
        Self {
            job: job.id.clone(),
            end: End::new(outcome, detail, clock::stamp()),
            larger_share: None,
        }
    }
}

/// The jobs must not have ended. Their output gets its last line first, so whoever sees the end finds that.
pub fn conclude(queue: &mut LockedQueue, endings: Vec<Conclusion>) -> Result<()> {
    let mut events = Vec::new();
    for ending in endings {
        let Some(job) = queue.jobs().get(&ending.job) else {
            continue;
        };
        let again = retry(job, &ending)?;
        let folder = queue.folder(&job.id);
        // A sweep's job that has never started has no files, and `logs` says how it ended.
        if folder.exists() {
            write_end(&folder, job, &ending, again.is_some()).or_log("end a job's output");
        }
        events.push(Event::Ended {
            job: ending.job,
            end: ending.end,
            again,
        });
    }
    queue.append(events)
}

fn retry(job: &Job, ending: &Conclusion) -> Result<Option<Again>> {
    if !job.is_running() || job.retries_left == 0 || !ending.end.outcome.deserves_retry() {
        return Ok(None);
    }
    Ok(Some(Again {
        lease: ledger::random_id()?,
        ask: match ending.larger_share {
            Some(share) => job.ask.with_memory(share),
            None => (*job.ask).clone(),
        },
    }))
}

fn write_end(
    folder: &JobFolder,
    job: &Job,
    ending: &Conclusion,
    is_retried: bool,
) -> io::Result<()> {
    let line = job.last_line(&ending.end);
    match ending.larger_share {
        Some(share) if is_retried => folder.say(&format!(
            "{line}, and is queued again with --memory {}",
            share.in_full()
        )),
        None if is_retried => folder.say(&format!("{line}, and is queued again")),
        _ => {
            folder.record_exit(ending.end.code_for_scripts())?;
            folder.say(&line)
        }
    }
}

/// Ends the jobs that wait for one that has not succeeded.
pub fn skip_doomed(queue: &mut Queue) -> Result<()> {
    // A job that is skipped may doom others in its turn.
    while !doomed(&queue.jobs).is_empty() {
        let mut locked = queue.lock()?;
        let endings = doomed(locked.jobs());
        conclude(&mut locked, endings)?;
    }
    Ok(())
}

fn doomed(jobs: &Jobs) -> Vec<Conclusion> {
    let mut endings = Vec::new();
    for batch in jobs
        .batches
        .iter()
        .filter(|batch| !batch.submission.after.is_empty())
    {
        let mut waiting = jobs
            .of(batch)
            .iter()
            .filter(|job| job.is_waiting())
            .peekable();
        if waiting.peek().is_some()
            && let Readiness::Doomed(awaited) = jobs.readiness(&batch.submission)
        {
            let detail = format!("because {} did not succeed", awaited.describe());
            endings.extend(waiting.map(|job| Conclusion::new(job, Outcome::Skipped, &detail)));
        }
    }
    endings
}

/// Ends the running jobs whose keeper and whose work have both gone.
pub fn give_up_on_lost(queue: &mut Queue, ledger: &Ledger) -> Result<()> {
    let mut unkept = Vec::from_iter(
        queue
            .jobs
            .all
            .iter()
            .filter(|job| job.is_running())
            .cloned(),
    );
    unkept.retain(|job| !queue.folder(&job.id).has_keeper());
    if unkept.is_empty() {
        return Ok(());
    }
    let snapshot = ledger.snapshot()?;
    let mut locked = queue.lock()?;
    let mut endings = Vec::new();
    for earlier in &unkept {
        // Its keeper may have recorded the end just before it exited.
        let Some(job) = locked.jobs().get(&earlier.id) else {
            continue;
        };
        let entry = snapshot.of_attempt(&job.lease, &job.id);
        if let Stage::Running { since } = &job.stage
            && job.stage == earlier.stage
            && entry.is_none_or(|entry| entry.liveness == Liveness::Dead)
        {
            endings.push(unseen_end(job, since));
        }
    }
    conclude(&mut locked, endings)
}

fn unseen_end(job: &Job, started: &Stamp) -> Conclusion {
    if let Some(by_whom) = &job.stopped_by {
        return Conclusion::new(job, Outcome::Stopped, by_whom);
    }
    let detail = if started.boot_id == clock::stamp().boot_id {
        "because its tfgpu-keeper process was killed"
    } else {
        "because the host went down"
    };
    Conclusion::new(job, Outcome::Lost, detail)
}
