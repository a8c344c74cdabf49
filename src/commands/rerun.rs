//! `tfgpu rerun`.

use super::config_file::ConfigFile;
use super::flags::RequestFlags;
use super::output::Exit;
use super::{command_line, submit};
use crate::allocate::lookup::Known;
use crate::allocate::slurm;
use crate::error::{Error, Result};
use crate::host::logging;
use crate::host::signals::Interrupts;
use crate::jobs::rerun::rerun;
use crate::ledger::Ledger;
use crate::ledger::jobs::Queue;
use crate::model::job::{Job, without_outdated};
use crate::model::lease::LeaseId;
use crate::model::outcome::Outcome;
use crate::text::excerpt;
use glob::Pattern;
use std::collections::BTreeMap;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Args {
    /// The jobs' names or IDs. A sweep's name means all of its jobs
    #[arg(value_name = "JOB", group = "which")]
    jobs: Vec<String>,
    /// Take the jobs whose name matches this pattern, such as 'sweep*'
    #[arg(long, value_name = "GLOB", group = "which")]
    name: Option<Pattern>,
    /// Take only those that failed, ran out of memory, timed out or were lost
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    request: RequestFlags,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let config = &file.load()?;
    let changes = args.request.changes()?;
    let mut queue = Queue::here(file.named())?;
    let known = Known::read(&Ledger::of(config))?;
    let named = match &args.name {
        Some(pattern) => matching(pattern, &queue, &known)?,
        None => known.find_all(&args.jobs)?,
    };
    let ids = to_rerun(&named, args.failed, &queue, &known)?;
    if ids.is_empty() {
        logging::notice("nothing was queued, because no such job has failed");
        return Ok(Exit::Success);
    }

    if let Some((_, job)) = known.job(&ids[0]) {
        slurm::make_way(&job.ask.request()?, config)?;
    }
    command_line::leave_outer_job();
    let mut interrupts = Interrupts::default();
    let queued = rerun(&mut queue, &ids, &changes, config, &interrupts)?;
    Ok(submit::announce(&queue, &queued, true, &mut interrupts))
}

/// Another queue's jobs count only if this one has none, and are then refused by name.
fn matching(pattern: &Pattern, queue: &Queue, known: &Known) -> Result<Vec<LeaseId>> {
    let matches =
        |job: &&Job| pattern.matches(&job.submission.name) || pattern.matches(&job.name());
    let mut by_name: BTreeMap<&str, Vec<&Job>> = BTreeMap::new();
    for job in queue.jobs.all.iter().filter(matches) {
        by_name.entry(&job.submission.name).or_default().push(job);
    }
    let mut jobs = Vec::from_iter(by_name.into_values().flat_map(without_outdated));
    if jobs.is_empty() {
        jobs.extend(known.jobs().map(|(_, job)| job).find(matches));
    }
    if jobs.is_empty() {
        let summary = format!("none of your jobs is named {}", excerpt(pattern.as_str()));
        return Err(Error::request(summary).with_remedy("tfgpu jobs shows the names"));
    }
    Ok(jobs.iter().map(|job| job.id.clone()).collect())
}

fn to_rerun(
    named: &[LeaseId],
    only_failed: bool,
    queue: &Queue,
    known: &Known,
) -> Result<Vec<LeaseId>> {
    let mut jobs = Vec::new();
    for id in named {
        jobs.push(known.job_in(queue, id)?);
    }
    let (mut ended, going_on): (Vec<&Job>, _) = jobs.into_iter().partition(|job| job.has_ended());
    if only_failed {
        ended.retain(|job| job.outcome().is_some_and(Outcome::is_failure));
    } else if let Some(job) = going_on.first() {
        return Err(Error::request(format!("{} has not ended", job.describe()))
            .with_remedy("stop it first, or add --failed to rerun only those that have failed"));
    }
    Ok(ended.iter().map(|job| job.id.clone()).collect())
}
