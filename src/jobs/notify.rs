//! `--notify`: runs a user's command once the last job of a submission has ended.

use crate::error::{Context, Result};
use crate::host::background;
use crate::host::logging::OrLog;
use crate::ledger::jobs::Queue;
use crate::model::job::{Batch, Event, Job, Jobs, name};
use crate::model::outcome::Outcome;
use crate::text::{counted, join, plain};
use nix::sys::signal::SigSet;
use std::collections::BTreeMap;
use std::env;
use std::io::{self, Write};
use std::process::Command;

pub fn is_due(jobs: &Jobs) -> bool {
    due(jobs).next().is_some()
}

fn due(jobs: &Jobs) -> impl Iterator<Item = &Batch> {
    jobs.batches.iter().filter(|batch| {
        batch.submission.notify.is_some()
            && !batch.is_notified
            && jobs.of(batch).iter().all(Job::has_ended)
    })
}

/// A command is recorded as run before it is, because it may be one that must not run twice.
pub fn run_due(queue: &mut Queue) -> Result<()> {
    if !is_due(&queue.jobs) {
        return Ok(());
    }
    let mut locked = queue.lock()?;
    let jobs = locked.jobs();
    let ended = Vec::from_iter(due(jobs).map(|batch| jobs.of(batch).to_vec()));
    let firsts = ended.iter().filter_map(|jobs| jobs.first());
    locked.append(
        firsts
            .map(|job| Event::Notified {
                job: job.id.clone(),
            })
            .collect(),
    )?;
    drop(locked);
    for jobs in &ended {
        background::spawn(&[], || {
            run(queue, jobs).or_log("run --notify's command");
        })?;
    }
    Ok(())
}

/// This is a process of its own, so a slow command holds no job up.
fn run(queue: &Queue, jobs: &[Job]) -> Result<()> {
    let Some(first) = jobs.first() else {
        return Ok(());
    };
    let submission = &first.submission;
    let surroundings = queue.surroundings(submission)?;
    surroundings.take_env();
    surroundings.take_limits();
    env::set_current_dir(submission.directory.as_path()).or_log("enter the job's directory");

    let doing = "run --notify's command";
    let message = plain(&message(jobs));
    let (input, mut writer) = io::pipe().context(doing)?;
    writeln!(writer, "{message}").context(doing)?;
    drop(writer);
    let mut command = Command::new("/bin/sh");
    command.arg("-c").args(&submission.notify).stdin(input);
    command.env("TFGPU_JOB", first.id.as_str());
    command.env("TFGPU_NAME", &submission.name);
    command.env("TFGPU_OUTCOME", overall(jobs).to_string());
    command.env("TFGPU_MESSAGE", message);
    // A full disk may be the very news.
    if let Some(output) = queue
        .folder(&first.id)
        .notify_output()
        .or_log("keep its output")
    {
        command
            .stdout(output.try_clone().context(doing)?)
            .stderr(output);
    }
    SigSet::empty().thread_set_mask().context(doing)?;
    command.status().map(drop).context(doing)
}

/// That of the first job that has not succeeded.
fn overall(jobs: &[Job]) -> Outcome {
    let mut outcomes = jobs.iter().filter_map(Job::outcome);
    outcomes
        .find(|outcome| *outcome != Outcome::Ok)
        .unwrap_or(Outcome::Ok)
}

fn message(jobs: &[Job]) -> String {
    if let [job] = jobs
        && let Some(end) = job.end()
    {
        return job.last_line(end);
    }
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for outcome in jobs.iter().filter_map(Job::outcome) {
        *counts.entry(outcome.to_string()).or_default() += 1;
    }
    let counts = counts
        .iter()
        .map(|(outcome, count)| format!("{count} {outcome}"));
    let sweep = jobs.first().map_or("", |job| &job.submission.name);
    let all = counted(jobs.len(), "job");
    format!(
        "{} has ended, with {all}: {}",
        name::short(sweep),
        join(counts, ", ")
    )
}
