//! `tfgpu release`.

use super::output::{self, Exit};
use crate::allocate::lookup::Known;
use crate::allocate::release::release;
use crate::error::Result;
use crate::host::config::Config;
use crate::host::users;
use crate::jobs::control;
use crate::ledger::{Ledger, Why};
use crate::model::lease::{self, LeaseId};
use std::collections::HashSet;

#[derive(clap::Args)]
pub struct Args {
    /// The name or ID that tfgpu status shows
    lease: String,
    /// Remove the lease even if its process is still running
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let known = control::read_with_unfinished(config)?;
    let cancelled = cancel_waiting(&known.find(&args.lease)?, &known)?;
    let mut leases = known.find_leases(&args.lease, |_| true)?;
    if !cancelled.is_empty() {
        let ledger = Ledger::of(config);
        leases.retain(|id| ledger.has_record(id));
    }
    let released = leases.iter().map(|id| release(config, id, args.force));
    let all = cancelled.into_iter().map(Ok).chain(released);
    output::print_each(all.map(|work| Ok(format!("released {}", work?))))
}

/// Most of a sweep's waiting jobs have no record to remove. It returns a description of each.
fn cancel_waiting(named: &[LeaseId], known: &Known) -> Result<Vec<String>> {
    let mut cancelled = HashSet::new();
    for (queue, ids) in control::waiting_by_queue(named, known) {
        queue.halt(&ids, &Why::asked_by_this_user(None).detail)?;
        cancelled.extend(ids);
    }
    let jobs = known
        .unfinished
        .iter()
        .filter(|job| cancelled.contains(&job.id));
    let described = jobs.map(|job| {
        format!(
            "{} ({})",
            job.id,
            lease::label(&users::name(job.uid), &job.name)
        )
    });
    Ok(described.collect())
}
