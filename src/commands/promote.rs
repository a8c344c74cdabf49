//! `tfgpu promote`.

use super::output::{self, Exit};
use crate::allocate::lookup::Known;
use crate::allocate::promote::promote;
use crate::error::Result;
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::jobs::control;
use crate::ledger::Ledger;
use crate::model::lease::State;

#[derive(clap::Args)]
pub struct Args {
    /// The job's name or ID. A sweep's name means its waiting jobs
    job: String,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let ledger = Ledger::of(config);
    let lines = promote_submitted(&args.job, &Known::read(&ledger)?)?;
    let known = Known::read(&ledger)?;
    let waiters = known.find_leases(&args.job, |lease| lease.state == State::Waiting)?;
    // A job that waits for another has no place in the host's queue for root to change.
    let has_place = waiters.iter().any(|id| known.snapshot.is_waiting(id));
    let passes_other_users = has_place && Identity::current().is_root();
    if !lines.is_empty() && !passes_other_users {
        return output::print_each(lines.into_iter().map(Ok));
    }
    // Each goes to the very front, so the last is moved first.
    output::print_each(waiters.iter().rev().map(|id| promote(config, id)))
}

/// A submitted job's order is kept in its queue, where it outlasts a reboot. It returns a line for each.
fn promote_submitted(typed: &str, known: &Known) -> Result<Vec<String>> {
    let ids = known.find(typed)?;
    let mut lines = Vec::new();
    for queue in known.queues.iter().filter(|queue| queue.is_on_this_host()) {
        let jobs = ids.iter().filter_map(|id| queue.jobs.get(id));
        let waiting = Vec::from_iter(jobs.filter(|job| job.is_waiting()));
        if !waiting.is_empty() {
            control::promote(queue, &waiting)?;
        }
        lines.extend(
            waiting
                .iter()
                .map(|job| format!("moved {} ahead of your other jobs", job.describe())),
        );
    }
    Ok(lines)
}
