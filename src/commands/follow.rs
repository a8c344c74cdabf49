//! `tfgpu logs` and `tfgpu wait`, which follow a job that was started with `--detach`.

use super::output::Exit;
use crate::allocate::lookup;
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging;
use crate::ledger::Ledger;
use crate::ledger::detached::DetachedJob;
use crate::model::lease::{LeaseId, State};
use crate::model::snapshot::Liveness;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct LogsArgs {
    /// The ID that tfgpu status shows, or at least its first four characters
    id: String,
    /// Keep printing new output until the job ends
    #[arg(long, short)]
    follow: bool,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// The IDs that tfgpu status shows, or at least the first four characters of each
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
}

pub fn logs(args: &LogsArgs, config: &Config) -> Result<Exit> {
    let ledger = Ledger::at(&config.state_dir);
    let id = lookup::find_job(&args.id, &ledger.snapshot()?)?;
    let job = DetachedJob::find(&id).ok_or_else(|| {
        Error::request(format!(
            "{id} is not a job that you started with --detach, so tfgpu has no log of it"
        ))
        .with_remedy("ask as its owner, or for a container use podman logs or docker logs")
    })?;
    let record = ledger.living(&id);
    if record.is_some_and(|entry| entry.lease.state == State::Waiting) {
        logging::notice(format_args!("job {id:.8} is still waiting in the queue"));
    }
    let mut output = job.open_output()?;
    loop {
        // This is asked first, so that the last copy has all that the job wrote.
        let is_last = !args.follow || (!job.is_unfinished()? && ledger.living(&id).is_none());
        let mut stdout = io::stdout().lock();
        let copied = io::copy(&mut output, &mut stdout).and_then(|_| stdout.flush());
        copied.context("print the job's output")?;
        if is_last {
            return Ok(Exit::Success);
        }
        thread::sleep(PAUSE);
    }
}

/// Waits for all of the jobs, and exits with the code of the first that failed.
pub fn wait(args: &WaitArgs, config: &Config) -> Result<Exit> {
    let ledger = Ledger::at(&config.state_dir);
    let ids = lookup::find_jobs(&args.ids, &ledger.snapshot()?)?;
    let mut first_failure = None;
    for id in ids {
        match wait_for(&id, &ledger) {
            Ok(0) => {}
            Ok(code) => first_failure = first_failure.or(Some(Exit::Code(code))),
            Err(error) => {
                logging::stderr(error.for_user());
                first_failure = first_failure.or(Some(Exit::Failure(error.kind)));
            }
        }
    }
    Ok(first_failure.unwrap_or(Exit::Success))
}

/// The job has ended once its command and every other process of its lease have.
fn wait_for(id: &LeaseId, ledger: &Ledger) -> Result<u8> {
    let code = match DetachedJob::find(id) {
        Some(job) => job
            .wait_for_exit()?
            .ok_or("its tfgpu-keeper process was killed, or the host went down"),
        None => Err("only your own jobs with --detach record one"),
    };
    // A container that has restarted has a new lease.
    while let Some(entry) = ledger.snapshot()?.known_as(id)
        && entry.liveness != Liveness::Dead
    {
        while ledger.living(&entry.lease.id).is_some() {
            thread::sleep(PAUSE);
        }
    }
    code.map_err(|why| {
        Error::host(format!(
            "{id} has ended with no known exit code, because {why}"
        ))
    })
}
