//! `tfgpu submit`, and `tfgpu run --detach`, which submits one job.

use super::command_line::{self, CommandLine};
use super::config_file::ConfigFile;
use super::output::{self, Exit};
use crate::allocate::lookup::Known;
use crate::allocate::slurm;
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::signals::Interrupts;
use crate::host::users::Identity;
use crate::host::{clock, logging};
use crate::jobs::submit::{Receipt, Submitter};
use crate::jobs::wake;
use crate::ledger::jobs::Queue;
use crate::ledger::monitor_dir::MonitorDir;
use crate::ledger::{self, Ledger};
use crate::model::job::sweep::{self, Axis};
use crate::model::job::{Ask, Readiness, Submission, name};
use crate::model::lease::LeaseId;
use crate::model::state::HostState;
use crate::model::time::millis;
use crate::model::units::Wait;
use crate::model::word::Word;
use crate::placement;
use crate::text::{counted, span};
use std::collections::BTreeSet;
use std::env;
use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    plan: Plan,
    /// Give up if a job has found no room after this long, such as 8h
    #[arg(long, value_name = "TIME", value_parser = Wait::parse, default_value = "forever")]
    wait: Wait,
    #[command(flatten)]
    line: CommandLine,
}

#[derive(clap::Args, Default)]
struct Plan {
    /// Make a job for each value, such as lr=0.1,0.01 or seed=1..5, and put that in place of {KEY}
    #[arg(long, value_name = "KEY=VALUES", value_parser = Axis::parse)]
    each: Vec<Axis>,
    /// Run at most this many of the jobs together
    #[arg(long, value_name = "N")]
    at_once: Option<NonZeroUsize>,
    /// Start only once this job or sweep has succeeded, and be skipped if it does not
    #[arg(long, value_name = "JOB")]
    after: Vec<String>,
    /// Start only once this job or sweep has ended, in any way
    #[arg(long, value_name = "JOB")]
    after_any: Vec<String>,
    /// Queue a failed job again up to this many times, with more memory if it ran out
    #[arg(long, value_name = "N", default_value_t = 0)]
    retry: u32,
    /// Run this shell command once the job or the whole sweep has ended
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    submit(&args.line, &args.plan, Some(args.wait), file)
}

pub fn detach(line: &CommandLine, wait: Option<Wait>, file: &ConfigFile) -> Result<Exit> {
    submit(line, &Plan::default(), wait, file)
}

fn submit(line: &CommandLine, plan: &Plan, wait: Option<Wait>, file: &ConfigFile) -> Result<Exit> {
    let config = &file.load()?;
    let queue = Queue::here(file.named())?;
    let submission = describe(line, plan, wait, &queue, config)?;
    if let Some(code) = check_programs(&submission) {
        return Ok(Exit::Code(code));
    }
    slurm::make_way(&submission.ask.request()?, config)?;
    command_line::leave_outer_job();

    let mut submitter = Submitter {
        config,
        queue,
        may_wait: wait.is_some(),
    };
    let mut interrupts = Interrupts::default();
    let receipt = submitter.submit(submission.clone(), &interrupts);
    let receipt = receipt.map_err(command_line::mention_given)?;
    let is_queued = matches!(receipt, Receipt::Queued(_));
    let exit = announce(
        &submitter.queue,
        &submission.ids,
        is_queued,
        &mut interrupts,
    );
    tell(receipt, &submission, config)?;
    if let Readiness::Doomed(awaited) = submitter.queue.jobs.readiness(&submission) {
        logging::notice(format_args!(
            "{} did not succeed, so this is skipped until you rerun that",
            awaited.describe()
        ));
    }
    Ok(exit)
}

fn describe(
    line: &CommandLine,
    plan: &Plan,
    wait: Option<Wait>,
    queue: &Queue,
    config: &Config,
) -> Result<Submission> {
    let command = line.examine(config)?;
    let ids = (0..sweep::size(&plan.each)?).map(|_| ledger::random_id());
    for axis in &plan.each {
        if !line.command.iter().any(|word| axis.is_used_in(word)) {
            let key = &axis.key;
            logging::notice(format_args!(
                "the command has no {{{key}}}, so each value of {key} only repeats it"
            ));
        }
    }
    Ok(Submission {
        ids: ids.collect::<Result<_>>()?,
        at: clock::stamp(),
        name: line.job_name(),
        is_named: line.name.is_some() || !plan.each.is_empty(),
        command: line.command.iter().map(Word::of).collect(),
        is_container: command.engine.is_some(),
        directory: Word::of(env::current_dir().context("find the working directory")?),
        each: plan.each.clone(),
        ask: Ask::new(&command.request, None),
        wait_ms: wait.and_then(Wait::limit).map(millis),
        at_once: plan.at_once.map(NonZeroUsize::get),
        after: awaited(&plan.after, queue, config)?,
        after_any: awaited(&plan.after_any, queue, config)?,
        retries: plan.retry,
        notify: plan.notify.clone(),
    })
}

fn awaited(typed: &[String], queue: &Queue, config: &Config) -> Result<Vec<LeaseId>> {
    if typed.is_empty() {
        return Ok(Vec::new());
    }
    let known = Known::read(&Ledger::of(config))?;
    let ids = known.find_all(typed)?;
    for id in &ids {
        known.job_in(queue, id)?;
    }
    Ok(ids)
}

/// A job that comes after another may run a program that the other builds.
fn check_programs(submission: &Submission) -> Option<u8> {
    if submission.awaited().next().is_some() {
        return None;
    }
    let program = &submission.command.first()?.0;
    let values = (0..submission.ids.len()).map(|number| sweep::values(&submission.each, number));
    let programs = BTreeSet::from_iter(values.map(|values| sweep::fill_in(program, &values)));
    programs
        .iter()
        .find_map(|program| command_line::check_program(program.as_ref()))
}

/// Prints the IDs of jobs that have just been stored, and has the runner take them in. Whatever comes
/// between, the user hears of them.
pub fn announce(
    queue: &Queue,
    ids: &[LeaseId],
    is_queued: bool,
    interrupts: &mut Interrupts,
) -> Exit {
    const INTERRUPTED: u8 = 130;
    let woken = wake::start_runner(queue);
    let printed = output::print(String::from_iter(ids.iter().map(|id| format!("{id}\n"))));
    let fault = match woken {
        Ok(_) if is_queued => wake::wait_until_seen(queue, || interrupts.has_come()),
        Ok(_) => None,
        Err(error) => Some(error.first_line()),
    };
    if let Some(fault) = fault {
        logging::notice(format_args!(
            "your jobs keep their places, but none can start for now: {fault}"
        ));
    }
    let (trouble, exit) = match printed {
        Err(error) => (error.summary, Exit::Failure(error.kind)),
        Ok(()) if interrupts.has_come() => (
            "the interrupt came too late".into(),
            Exit::Code(INTERRUPTED),
        ),
        Ok(()) => return Exit::Success,
    };
    let first = ids.first().cloned().unwrap_or_default();
    logging::notice(format_args!(
        "{trouble}, and {} will run, starting with {first}: tfgpu jobs lists them, and tfgpu stop cancels them",
        counted(ids.len(), "job")
    ));
    exit
}

/// Only what would surprise a script's owner is said where there is no terminal.
fn tell(receipt: Receipt, submission: &Submission, config: &Config) -> Result<()> {
    let is_terminal = io::stderr().is_terminal();
    match receipt {
        Receipt::Started(grant) if grant.is_warning || is_terminal => logging::notice(grant.text),
        Receipt::Queued(state) if is_terminal => {
            logging::notice(place(submission, state.map(|state| *state), config))
        }
        Receipt::Started(_) | Receipt::Queued(_) => {}
    }
    let own = submission.ask.request()?.time;
    if let Some(limit) = config.time_limit_for(own, Identity::current().uid()) {
        logging::notice(time_limit(limit, own == Some(limit), config));
    }
    Ok(())
}

fn time_limit(limit: Duration, is_own: bool, config: &Config) -> String {
    let limit = span(limit);
    if is_own {
        return format!("the time limit is {limit}");
    }
    if MonitorDir::of(&config.state_dir).has_monitor() {
        return format!("the time limit is {limit}, which is the most that this host allows");
    }
    format!("this host's time limit is {limit}, which applies once its monitor is running")
}

fn place(submission: &Submission, state: Option<HostState>, config: &Config) -> String {
    let name = name::short(&submission.name);
    let jobs = counted(submission.ids.len(), "job");
    let position = match &submission.ids[..] {
        [id] => state.and_then(|state| position(id, state, config)),
        _ => None,
    };
    match position {
        Some(position) => format!("number {position} in the queue"),
        None => format!("submitted {jobs} as {name}"),
    }
}

fn position(id: &LeaseId, state: HostState, config: &Config) -> Option<usize> {
    let state = HostState {
        snapshot: Ledger::of(config).snapshot().ok()?,
        ..state
    };
    let turns = placement::turns(&state);
    let at = turns.iter().position(|turn| turn.lease.id == *id)?;
    Some(
        1 + turns[..at]
            .iter()
            .map(|turn| turn.lease.waiting_jobs())
            .sum::<usize>(),
    )
}
