//! `tfgpu stop`.

use super::output::{self, Exit};
use crate::allocate::lookup::{self, describe};
use crate::allocate::stop::{self, Outcome, Stopper};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::logging;
use crate::host::users::Identity;
use crate::ledger::Ledger;
use crate::model::snapshot::{Entry, Snapshot};
use crate::model::units;
use crate::text::excerpt;
use glob::Pattern;
use std::time::Duration;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
pub struct Args {
    /// The IDs that tfgpu status shows, or at least the first four characters of each
    #[arg(value_name = "ID", group = "which", conflicts_with_all = ["name", "mine"])]
    ids: Vec<String>,
    /// Stop the work whose name matches this pattern, such as 'sweep-*'
    #[arg(long, value_name = "GLOB", group = "which")]
    name: Option<Pattern>,
    /// Stop all of your own work
    #[arg(long, group = "which")]
    mine: bool,
    /// Give the work this long to exit before it is killed [default: what it asked for, or 1m]
    #[arg(long, value_name = "TIME", value_parser = units::duration_or_zero)]
    grace: Option<Duration>,
}

/// If one target cannot be stopped, the others still are, and the command fails.
pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let ledger = Ledger::of(config);
    let snapshot = ledger.snapshot()?;
    // The lines are printed last, so that a reader such as head cannot cut the work short.
    let mut lines = String::new();
    let mut targets = matching(args, &snapshot)?;
    // A mistyped ID stops nothing at all.
    for id in lookup::find_jobs(&args.ids, &snapshot)? {
        match snapshot.known_as(&id) {
            Some(entry) => targets.push(entry),
            None => lines += &format!("{id} had already ended\n"),
        }
    }
    let stopper = Stopper {
        config,
        ledger,
        grace: args.grace,
    };

    let mut exit = Exit::Success;
    stopper.stop(&targets, |target, outcome| match outcome {
        Ok(outcome) => lines += &line(target, outcome),
        Err(error) => {
            logging::stderr(error.for_user());
            exit = Exit::Failure(error.kind);
        }
    });
    output::print(lines)?;
    Ok(exit)
}

fn matching<'a>(args: &Args, snapshot: &'a Snapshot) -> Result<Vec<&'a Entry>> {
    if !args.mine && args.name.is_none() {
        return Ok(Vec::new());
    }
    // A resting container may be about to be restarted by its policy.
    let mut targets = Vec::from_iter(snapshot.claimants());
    targets.retain(|entry| !stop::is_around_this_process(entry));
    if args.mine || !Identity::current().is_root() {
        targets.retain(|entry| lookup::is_this_users(entry));
    }
    let Some(pattern) = &args.name else {
        return Ok(targets);
    };
    targets.retain(|entry| pattern.matches(&entry.lease.name));
    if targets.is_empty() {
        let pattern = excerpt(pattern.as_str());
        return Err(
            Error::request(format!("nothing that you may stop is named {pattern}"))
                .with_remedy("tfgpu status shows the names"),
        );
    }
    Ok(targets)
}

fn line(target: &Entry, outcome: Outcome) -> String {
    let target = describe(target);
    match outcome {
        Outcome::LeftQueue => format!("took {target} out of the queue\n"),
        Outcome::Stopped => format!("stopped {target}\n"),
        Outcome::HadEnded => format!("{target} had already ended\n"),
        Outcome::SignalledContainer => {
            format!(
                "stopped {target}; if its engine has a restart policy for it, stop it there too\n"
            )
        }
    }
}
