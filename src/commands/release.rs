//! `tfgpu release`.

use super::output::{self, Exit};
use crate::allocate::lookup::Known;
use crate::allocate::release::release;
use crate::error::Result;
use crate::host::config::Config;
use crate::host::users;
use crate::jobs::control::{self, Handle};
use crate::ledger::{Ledger, Why};
use crate::model::lease::{self, LeaseId};
use std::collections::{BTreeMap, HashSet};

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
    let named = HashSet::from_iter(known.find(&args.lease)?);
    let cancelled = cancel_waiting(&named, &known)?;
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
fn cancel_waiting(named: &HashSet<LeaseId>, known: &Known) -> Result<Vec<String>> {
    let mut by_queue: BTreeMap<Handle, Vec<LeaseId>> = BTreeMap::new();
    let mut cancelled = Vec::new();
    for job in &known.unfinished {
        if job.is_waiting && named.contains(&job.id) {
            by_queue
                .entry(Handle::of(job))
                .or_default()
                .push(job.id.clone());
            cancelled.push(format!(
                "{} ({})",
                job.id,
                lease::label(&users::name(job.uid), &job.name)
            ));
        }
    }
    for (queue, ids) in by_queue {
        queue.halt(&ids, &Why::asked_by_this_user(None).detail)?;
    }
    Ok(cancelled)
}
