//! Starts a queue's runner, and waits for it to catch up.

use super::notify;
use crate::error::{Context, Result};
use crate::host::surroundings::Ceiling;
use crate::host::{background, process};
use crate::ledger::jobs::{Queue, Report, revival};
use crate::model::job::Jobs;
use nix::sys::signal::Signal;
use std::os::fd::AsFd;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

/// What a runner is started with, followed by its queue's directory.
pub const COMMAND: &str = "runner";

/// The runner may be reading a slow driver. The jobs have their places whether or not it has caught up.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const WAIT_WITH_FAULT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(2);

pub fn has_work(jobs: &Jobs) -> bool {
    !jobs.have_all_ended() || notify::is_due(jobs)
}

/// Starts a runner unless the queue has one, and returns whether it did.
pub fn start_runner(queue: &Queue) -> Result<bool> {
    let Some(file) = queue.claim_runner_file()? else {
        return Ok(false);
    };
    file.report(&Report::default());
    background::spawn_self(&[COMMAND.as_ref(), queue.dir.as_ref()], file.as_fd())?;
    Ok(true)
}

/// Comes before jobs are added. Earlier ones that a reboot has left must be back in the host's queue, or the
/// new ones would pass them.
pub fn prepare_runner(queue: &Queue) -> Result<()> {
    if queue.jobs.have_all_ended() {
        return Ok(());
    }
    if start_runner(queue)? || queue.runners_report().runner.is_none() {
        wait_until_seen(queue, || false);
    }
    // A runner that was started under `nice` or `ulimit` would pass those on to every job.
    if let Some((runner, ceiling)) = queue.runners_report().runner
        && Ceiling::of_this_process().is_above(&ceiling)
        && process::is_running(runner)
    {
        process::signal(runner, Signal::SIGTERM).context("replace the runner")?;
        process::wait_for_end(runner.pid, LONGEST_WAIT);
        start_runner(queue)?;
        wait_until_seen(queue, || false);
    }
    Ok(())
}

/// For any command that finds jobs with no runner, so that a host needs no monitor for that.
pub fn start_runner_if_needed(queue: &Queue) -> Result<bool> {
    if !queue.is_here() || !has_work(&queue.jobs) {
        return Ok(false);
    }
    start_runner(queue)
}

/// Returns once the host's queue shows all that `queue` has, with the runner's fault if it has one.
pub fn wait_until_seen(queue: &Queue, mut is_interrupted: impl FnMut() -> bool) -> Option<String> {
    let start = Instant::now();
    loop {
        let report = queue.runners_report();
        let limit = match report.fault {
            Some(_) => WAIT_WITH_FAULT,
            None => LONGEST_WAIT,
        };
        if report.events >= queue.jobs.events || start.elapsed() > limit || is_interrupted() {
            return report.fault;
        }
        thread::sleep(PAUSE);
    }
}

/// For the process that the monitor starts as a ticket's owner. systemd ends a service with its first
/// process, so this one stays for as long as the runner and the jobs that it starts.
pub fn revive(ticket: &Path) -> Result<()> {
    let dir = revival::queue_in(ticket).context(format_args!("read {}", ticket.display()))?;
    let queue = Queue::at(&dir)?;
    background::outlast(|| start_runner(&queue).map(drop))
}
