//! `tfgpu stop`.

mod targets;

use super::output::{self, Exit};
use crate::allocate::lookup::{Known, describe};
use crate::allocate::stop::{self, Outcome, Stopper};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::host::users;
use crate::jobs::control::{self, Halt, Handle};
use crate::ledger::{Ledger, Why};
use crate::model::lease::LeaseId;
use crate::model::units;
use crate::text::{counted, excerpt, join};
use glob::Pattern;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::slice;
use std::time::Duration;
use targets::{Selection, Target};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
pub struct Args {
    /// The names or IDs of jobs and containers. A sweep's name means all of its jobs
    #[arg(value_name = "JOB", group = "which", conflicts_with_all = ["name", "mine", "user"])]
    jobs: Vec<String>,
    /// Stop the work whose name matches this pattern, such as 'sweep*'
    #[arg(long, value_name = "GLOB", group = "which")]
    name: Option<Pattern>,
    /// Stop only your own work, and with no --name all of it
    #[arg(long, group = "which", conflicts_with = "user")]
    mine: bool,
    /// Stop only this user's work, and with no --name all of it
    #[arg(long, value_name = "USER", group = "which")]
    user: Option<String>,
    /// Say why, in the job's log and in history, which every user can read
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Give the work this long to exit before it is killed [default: what it asked for, or 1m]
    #[arg(long, value_name = "TIME", value_parser = units::typed_duration_or_zero)]
    grace: Option<Duration>,
    /// Print what would be stopped, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// If one target cannot be stopped, the others still are, and the command fails.
pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let ledger = Ledger::of(config);
    let known = control::read_with_unfinished(config)?;
    let Selection { targets, ended } = targets::select(args, &known)?;
    let mut report = Report {
        lines: String::from_iter(ended.iter().map(|id| format!("{id} had already ended\n"))),
        exit: Exit::Success,
        user_names: BTreeMap::new(),
    };
    let targets = report.keep_allowed(targets, &known);
    if args.dry_run {
        for target in &targets {
            report.add(target, |target| format!("would stop {target}"));
        }
    } else {
        if args.name.is_some() {
            confirm(&targets)?;
        }
        let stopper = Stopper {
            config,
            ledger,
            grace: args.grace,
            why: Why::asked_by_this_user(args.reason.as_deref()),
        };
        stop_all(&targets, &stopper, &mut report)?;
    }
    // The lines are printed last, so that a reader such as head cannot cut the work short.
    output::print(report.lines)?;
    Ok(report.exit)
}

/// A pattern of root's that was meant for one user can match the work of others.
fn confirm(targets: &[Target]) -> Result<()> {
    let mut counts: BTreeMap<u32, usize> = BTreeMap::new();
    for target in targets {
        *counts.entry(target.uid).or_default() += 1;
    }
    if counts.len() < 2 || !io::stdin().is_terminal() {
        return Ok(());
    }
    let of_each = counts
        .iter()
        .map(|(uid, count)| format!("{count} of {}'s", excerpt(&users::name(*uid))));
    let question = format!(
        "This stops the work of {}: {}. Go on? [y/N] ",
        counted(counts.len(), "user"),
        join(of_each, ", ")
    );
    let mut answer = String::new();
    let asked = io::stderr().write_all(question.as_bytes());
    asked
        .and_then(|()| io::stdin().read_line(&mut answer))
        .context("ask")?;
    if units::boolean(answer.trim()) == Ok(true) || answer.trim().eq_ignore_ascii_case("y") {
        return Ok(());
    }
    Err(Error::request("nothing was stopped")
        .with_remedy("add --user to choose one user, or --dry-run to list the work"))
}

fn stop_all(targets: &[Target], stopper: &Stopper, report: &mut Report) -> Result<()> {
    let mut by_queue: BTreeMap<&Handle, Vec<&Target>> = BTreeMap::new();
    let mut leases = Vec::new();
    for target in targets {
        match &target.queue {
            Some(queue) => by_queue.entry(queue).or_default().push(target),
            None => leases.push((target, target.id.clone())),
        }
    }
    let ids = |jobs: &[&Target]| Vec::from_iter(jobs.iter().map(|job| job.id.clone()));
    let mut cancelled = Vec::new();
    for (queue, jobs) in &by_queue {
        let halts = queue
            .halt(&ids(jobs), &stopper.why.detail)
            .unwrap_or_else(|error| {
                // Those that have a record in the ledger can still be stopped through that.
                report.fail(&error);
                leases.extend(jobs.iter().map(|job| (*job, job.id.clone())));
                Vec::new()
            });
        for (job, halt) in jobs.iter().zip(halts) {
            match halt {
                Halt::LeftQueue => {
                    cancelled.push(job.id.clone());
                    report.add(job, |job| line(job, Outcome::LeftQueue));
                }
                Halt::Running(lease) => leases.push((*job, lease)),
                Halt::HadEnded => report.add(job, |job| line(job, Outcome::HadEnded)),
            }
        }
    }
    stop_leases(&leases, &cancelled, stopper, report)?;
    if matches!(report.exit, Exit::Success) {
        for (queue, jobs) in &by_queue {
            queue
                .wait_for_keepers(&ids(jobs))
                .or_log("wait for the jobs' keepers");
        }
    }
    Ok(())
}

fn stop_leases(
    leases: &[(&Target, LeaseId)],
    cancelled: &[LeaseId],
    stopper: &Stopper,
    report: &mut Report,
) -> Result<()> {
    let snapshot = stopper.ledger.snapshot()?;
    // A runner that is suspended has not withdrawn its records.
    let mut left_over = Vec::from_iter(snapshot.waiters());
    left_over.retain(|entry| entry.lease.known_ids().any(|id| cancelled.contains(id)));
    stopper.stop(&left_over, |_, outcome| {
        outcome.or_log("withdraw a record");
    });

    let mut entries = Vec::new();
    for (target, lease) in leases {
        match snapshot.of_attempt(lease, &target.id) {
            Some(entry) => entries.push(entry),
            None if runs_without_lease(target) => report.fail(
                &Error::host(format!(
                    "job {} is running, but its lease has been released",
                    target.id
                ))
                .with_remedy("end its processes with kill"),
            ),
            None if matches!(report.exit, Exit::Success) => {
                report.add(target, |work| line(work, Outcome::HadEnded))
            }
            None => {}
        }
    }
    stopper.stop(&entries, |entry, outcome| match outcome {
        Ok(outcome) => report.lines += &(line(&describe(entry), outcome) + "\n"),
        Err(error) => report.fail(&error),
    });
    Ok(())
}

fn runs_without_lease(target: &Target) -> bool {
    let Some(queue) = &target.queue else {
        return false;
    };
    let running = queue.wait_for_keepers(slice::from_ref(&target.id));
    running.is_ok_and(|running| !running.is_empty())
}

struct Report {
    lines: String,
    exit: Exit,
    /// A lookup can be slow, and one user may have thousands of jobs.
    user_names: BTreeMap<u32, String>,
}

impl Report {
    fn add(&mut self, target: &Target, line: impl FnOnce(&str) -> String) {
        let user = self
            .user_names
            .entry(target.uid)
            .or_insert_with(|| users::name(target.uid));
        self.lines += &(line(&target.describe(user)) + "\n");
    }

    fn fail(&mut self, error: &Error) {
        logging::stderr(error.for_user());
        self.exit = Exit::Failure(error.kind);
    }

    /// Reports each target that this process may not stop.
    fn keep_allowed(&mut self, mut targets: Vec<Target>, known: &Known) -> Vec<Target> {
        targets.retain(
            |target| match known.entry(&target.id).map(stop::check_may_stop) {
                Some(Err(error)) => {
                    self.fail(&error);
                    false
                }
                Some(Ok(())) | None => true,
            },
        );
        targets
    }
}

fn line(target: &str, outcome: Outcome) -> String {
    match outcome {
        Outcome::LeftQueue => format!("took {target} out of the queue"),
        Outcome::Stopped => format!("stopped {target}"),
        Outcome::HadEnded => format!("{target} had already ended"),
        Outcome::SignalledContainer => {
            format!(
                "stopped {target}; if its engine has a restart policy for it, stop it there too"
            )
        }
    }
}
