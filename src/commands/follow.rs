//! `tfgpu logs` and `tfgpu wait`, which follow submitted jobs.

use super::jobs::read_with_runners;
use super::output::{self, Exit};
use crate::allocate::lookup::Known;
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::jobs::wake;
use crate::ledger::Ledger;
use crate::ledger::jobs::{JobFolder, Queue};
use crate::model::job::{End, Job};
use crate::model::lease::LeaseId;
use crate::model::snapshot::Liveness;
use crate::text::plain;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct LogsArgs {
    /// The job's name or ID. A sweep's name means all of its jobs [default: your last job]
    job: Option<String>,
    /// Keep printing new output until the job ends
    #[arg(long, short)]
    follow: bool,
    /// Start with only this many of the last lines, and at most a MiB
    #[arg(long, short = 'n', value_name = "N")]
    tail: Option<usize>,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// The jobs' names or IDs. A sweep's name means all of its jobs
    #[arg(value_name = "JOB", required = true)]
    jobs: Vec<String>,
}

/// Watches work of any kind: a job, an earlier release's detached job, or a bare lease.
struct Follower {
    known: Known,
    ledger: Ledger,
}

impl Follower {
    fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            known: read_with_runners(config)?,
            ledger: Ledger::at(&config.state_dir),
        })
    }

    /// Work has ended once its command and every other process of its lease have.
    fn has_ended(&mut self, id: &LeaseId) -> Result<bool> {
        let has_job = |queue: &&mut Queue| queue.jobs.get(id).is_some();
        if let Some(queue) = self.known.queues.iter_mut().find(has_job) {
            if queue.jobs.get(id).is_some_and(Job::has_ended) {
                return Ok(true);
            }
            queue.refresh()?;
            if !queue.exists() {
                return Err(Error::host(format!("the record of {id} has been deleted")));
            }
            wake::start_runner_if_needed(queue).or_log("start the runner");
            return Ok(queue.jobs.get(id).is_none_or(Job::has_ended));
        }
        if JobFolder::find(id).is_some_and(|folder| folder.has_keeper())
            || self.ledger.living(id).is_some()
        {
            return Ok(false);
        }
        // A container that has restarted has a new lease.
        let snapshot = self.ledger.snapshot()?;
        Ok(snapshot
            .known_as(id)
            .is_none_or(|entry| entry.liveness == Liveness::Dead))
    }

    fn exit_code(&self, id: &LeaseId) -> Result<u8> {
        if let Some((_, job)) = self.known.job(id) {
            // With no code of the job's own, the code alone would be a riddle.
            if let Some(
                end @ End {
                    exit_code: None, ..
                },
            ) = job.end()
            {
                logging::notice(job.last_line(end));
            }
            return Ok(job.end().map_or(0, End::code_for_scripts));
        }
        let why = match JobFolder::find(id).map(|folder| folder.exit_code()) {
            Some(Some(code)) => return Ok(code),
            Some(None) => "its tfgpu-keeper process was killed, or the host went down",
            None => "only the jobs that you have submitted record one",
        };
        Err(Error::host(format!(
            "{id} has ended with no known exit code, because {why}"
        )))
    }

    fn folder(&self, id: &LeaseId) -> Result<JobFolder> {
        if let Some((queue, _)) = self.known.job(id) {
            return Ok(queue.folder(id));
        }
        JobFolder::find(id).ok_or_else(|| {
            Error::request(format!(
                "{id} is not a job that you started with submit or with --detach, so tfgpu has no log of it"
            ))
            .with_remedy("ask as its owner, or for a container use podman logs or docker logs")
        })
    }

    fn print_log(&mut self, id: &LeaseId, args: &LogsArgs) -> Result<()> {
        let folder = self.folder(id)?;
        if self.known.job(id).is_some_and(|(_, job)| job.is_waiting()) {
            logging::notice(format_args!("job {id:.8} is still waiting in the queue"));
        }
        let mut log = None;
        loop {
            // This is asked first, so that the last copy has all that the job wrote.
            let is_last = !args.follow || self.has_ended(id)?;
            if log.is_none() {
                log = folder.open_output()?;
                if let (Some(log), Some(lines)) = (&mut log, args.tail) {
                    skip_to_tail(log, lines).context("read the job's output")?;
                }
            }
            if let Some(log) = &mut log {
                let mut stdout = io::stdout().lock();
                let copied = io::copy(log, &mut stdout).and_then(|_| stdout.flush());
                copied.context("print the job's output")?;
            }
            if is_last {
                return self.print_missing_end(id, log.as_ref());
            }
            thread::sleep(PAUSE);
        }
    }

    /// The log lacks its last line if the job never started, or if the disk was full.
    fn print_missing_end(&self, id: &LeaseId, log: Option<&File>) -> Result<()> {
        let Some((_, job)) = self.known.job(id) else {
            return Ok(());
        };
        let Some(end) = job.end() else {
            return Ok(());
        };
        let line = format!("tfgpu: {}\n", plain(&job.last_line(end)));
        let tail = log
            .map(|log| last_bytes(log, line.len()))
            .unwrap_or_default();
        if tail == line.as_bytes() {
            return Ok(());
        }
        let is_mid_line = tail.last().is_some_and(|byte| *byte != b'\n');
        output::print(if is_mid_line {
            format!("\n{line}")
        } else {
            line
        })
    }
}

fn skip_to_tail(log: &mut File, lines: usize) -> io::Result<u64> {
    const MOST_BYTES: u64 = 1 << 20;
    let length = log.metadata()?.len();
    let start = length.saturating_sub(MOST_BYTES);
    let mut end = Vec::new();
    log.seek(SeekFrom::Start(start))?;
    Read::take(&*log, length - start).read_to_end(&mut end)?;
    let last_lines = end.split_inclusive(|byte| *byte == b'\n').rev().take(lines);
    let kept: usize = last_lines.map(<[u8]>::len).sum();
    log.seek(SeekFrom::Start(length - kept as u64))
}

fn last_bytes(file: &File, count: usize) -> Vec<u8> {
    let length = file.metadata().map_or(0, |found| found.len());
    let mut bytes = vec![0; count];
    let read = file.read_at(&mut bytes, length.saturating_sub(count as u64));
    bytes.truncate(read.or_log("read the end of the log").unwrap_or(0));
    bytes
}

pub fn logs(args: &LogsArgs, config: &Config) -> Result<Exit> {
    let mut follower = Follower::new(config)?;
    let ids = match &args.job {
        Some(typed) => follower.known.find(typed)?,
        None => vec![last_job(&follower.known)?],
    };
    for id in &ids {
        if let Some((_, job)) = follower.known.job(id)
            && ids.len() > 1
        {
            output::print(format!("==> {} <==\n", job.describe()))?;
        }
        follower.print_log(id, args)?;
    }
    Ok(Exit::Success)
}

/// Of the last submission, that is the last job to have started, since the others have printed nothing.
fn last_job(known: &Known) -> Result<LeaseId> {
    let jobs = known
        .jobs()
        .map(|(queue, job)| (queue.is_on_this_host(), job));
    let last =
        jobs.max_by_key(|(is_here, job)| (*is_here, job.submission.at.unix_ms, job.attempts > 0));
    let (_, job) = last.ok_or_else(|| {
        Error::request("you have submitted no job").with_remedy("start one with tfgpu submit")
    })?;
    Ok(job.id.clone())
}

/// Waits for all of the jobs, and exits with the code of the first that failed.
pub fn wait(args: &WaitArgs, config: &Config) -> Result<Exit> {
    let mut follower = Follower::new(config)?;
    let mut first_failure = None;
    for id in follower.known.find_all(&args.jobs)? {
        while !follower.has_ended(&id)? {
            thread::sleep(PAUSE);
        }
        match follower.exit_code(&id) {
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
