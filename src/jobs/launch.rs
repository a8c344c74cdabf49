//! Starts one attempt of a job. The launcher leaves a keeper, whose child takes room and becomes the command.
//!
//! The child runs nothing until the keeper has put the start on the disk, and has told it to go on.

use super::command::{Command, Grant};
use super::keeper::Keeper;
use crate::allocate::{Allocator, Applicant, Started, outcome};
use crate::engines::run_command::{self, Work};
use crate::error::{Context, Error, Result};
use crate::host::background::{self, Ward};
use crate::host::files;
use crate::host::logging::{self, OrLog};
use crate::host::surroundings::Surroundings;
use crate::ledger::job_lock::JobLock;
use crate::ledger::jobs::{Attempt, Queue};
use crate::model::job::Job;
use crate::model::lease::Lease;
use crate::model::state::HostState;
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, dup2_stderr, dup2_stdout, setpgid};
use serde::{Deserialize, Serialize};
use std::env;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const GO_ON: [u8; 1] = *b"!";

pub struct Launch<'a> {
    pub allocator: &'a Allocator<'a>,
    pub state: &'a HostState,
    pub queue: &'a Queue,
    pub job: &'a Job,
    pub launcher: Launcher<'a>,
}

#[derive(Clone, Copy)]
pub enum Launcher<'a> {
    /// The job is new, and is stored only if it starts.
    Submitter { may_wait: bool },
    /// The runner has this record in the host's queue.
    Runner {
        record: &'a Lease,
        lock: &'a JobLock,
        /// The job's `--wait`, once that has run out.
        spent_limit: Option<Duration>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum News {
    Started(Grant),
    NotYet,
    /// The job cannot run as it was submitted, however the host changes.
    Unfit(Error),
    /// The job has got no room, for want of any or for a fault of the host's.
    Failed(Error),
}

impl Launch<'_> {
    /// Returns once the job has started, or has not.
    pub fn run(&self) -> News {
        let launch = || {
            let (own_end, keepers_end) = socket_pair()?;
            let kept = self.with_lock(&[keepers_end.as_fd()]);
            background::spawn(&kept, || {
                if let Err(error) = self.keep(&keepers_end) {
                    send(&keepers_end, &News::Failed(error));
                }
            })?;
            drop(keepers_end);
            receive(&own_end)
        };
        launch().unwrap_or_else(News::Failed)
    }

    fn with_lock<'f>(&'f self, files: &[BorrowedFd<'f>]) -> Vec<BorrowedFd<'f>> {
        let mut files = files.to_vec();
        if let Launcher::Runner { lock, .. } = self.launcher {
            files.push(lock.as_fd());
        }
        files
    }

    /// The keeper's side. It fails only before the launcher has had its news.
    fn keep(&self, launcher: &UnixStream) -> Result<()> {
        let folder = self.queue.folder(&self.job.id);
        let attempt = match folder.begin_attempt() {
            // Any other fault would stop the user's other jobs too, and may pass.
            Err(error) if folder.is_write_protected() => {
                send(launcher, &News::Unfit(error));
                return Ok(());
            }
            attempt => attempt?,
        };
        let (mut to_child, childs_end) = socket_pair()?;
        let mut ward =
            Ward::fork(|| self.become_job(&attempt, &childs_end)).context("start the job")?;
        drop(childs_end);
        // The job's lock must end with the job's own processes.
        let kept = [&attempt.files()[..], &[launcher.as_fd(), to_child.as_fd()]].concat();
        background::close_all_but(&kept).or_log("close the waiter's lock");
        env::set_current_dir("/").or_log("leave the job's directory");

        // A submission's command line may have a secret in it, and pkill -f would take this for the job.
        background::forget_command_line().or_log("hide the command line");

        let news = match receive(&to_child) {
            Ok(News::Started(grant)) => match self.record_start() {
                Ok(Some(keeper)) => {
                    to_child.write_all(&GO_ON).or_log("let the job go on");
                    send(launcher, &News::Started(grant));
                    keeper.see_through(ward, attempt);
                    return Ok(());
                }
                Ok(None) => News::NotYet,
                Err(error) => News::Failed(error),
            },
            Ok(news) => news,
            Err(error) => News::Failed(error),
        };
        // The child gives any room back once it hears nothing.
        drop(to_child);
        ward.wait().or_log("wait for the job's process");
        drop(attempt);
        send(launcher, &news);
        Ok(())
    }

    fn record_start(&self) -> Result<Option<Keeper<'_>>> {
        let is_new = matches!(self.launcher, Launcher::Submitter { .. });
        Keeper::record_start(self.allocator.config(), self.queue, self.job, is_new)
    }

    /// The child's side. It returns only if the command does not run.
    fn become_job(&self, attempt: &Attempt, mut keeper: &UnixStream) -> u8 {
        let words = self.job.command();
        let kept = self.with_lock(&[attempt.output.as_fd(), keeper.as_fd()]);
        let prepared = separate(&kept, attempt).context("prepare the job");
        let (command, surroundings) = match prepared.and_then(|()| self.examine(&words)) {
            Ok(examined) => examined,
            Err(error) => return send(keeper, &News::Unfit(error)),
        };
        let started = match self.take_room() {
            Ok(Some(started)) => started,
            Ok(None) => return send(keeper, &News::NotYet),
            Err(error) => return send(keeper, &News::Failed(error)),
        };
        let grant = command.grant(&started.reservation);
        if grant.is_warning {
            logging::notice(&grant.text);
        }
        send(keeper, &News::Started(grant));
        if keeper.read_exact(&mut [0; GO_ON.len()]).is_err() {
            return 0;
        }
        outcome::log_grant(command.config, &started.reservation);
        let lacking = surroundings.take_limits();
        if !lacking.is_empty() {
            logging::notice(format_args!(
                "this job has less than it was submitted with, because its runner may not raise these: {}",
                lacking.join(", ")
            ));
        }
        SigSet::empty().thread_set_mask().or_log("unblock signals");
        command.exec(&started)
    }

    /// Gives this process the job's environment and directory, in which its command is then looked for.
    fn examine<'w>(&'w self, words: &'w [OsString]) -> Result<(Command<'w>, Surroundings)> {
        let submission = &self.job.submission;
        let surroundings = self.queue.surroundings(submission)?;
        surroundings.take_env();
        if let Launcher::Runner { .. } = self.launcher {
            let directory = submission.directory.as_path();
            env::set_current_dir(directory)
                .context(format_args!("enter {}", directory.display()))?;
        }
        let engine = match run_command::examine(words)? {
            Work::Container(engine) => Some(engine),
            Work::Job | Work::JobWithEngine => None,
        };
        if words.is_empty() || engine.is_some() != submission.is_container {
            return Err(Error::request(
                "a value of --each has changed what kind of command this is",
            )
            .with_remedy("submit containers and other jobs apart"));
        }
        let command = Command {
            config: self.allocator.config(),
            words,
            engine,
            request: self.job.ask.request()?,
        };
        Ok((command, surroundings))
    }

    fn take_room(&self) -> Result<Option<Started>> {
        let (allocator, state) = (self.allocator, self.state.clone());
        let applicant = Applicant::submitted(allocator.config(), &self.queue.dir, self.job)?;
        let mut started = match self.launcher {
            Launcher::Submitter { may_wait: false } => {
                Some(allocator.start_from(state, applicant)?)
            }
            Launcher::Submitter { may_wait: true } => {
                allocator.start_unless_queued(state, applicant)?
            }
            Launcher::Runner {
                record,
                lock,
                spent_limit,
            } => {
                let lock = lock.try_clone().context("copy the job's lock")?;
                allocator.start_in_turn(state, applicant, record, lock, spent_limit)?
            }
        };
        if let Some(started) = &mut started {
            started.reservation.has_keeper = true;
            started.reservation.leave_to_command()?;
        }
        Ok(started)
    }
}

/// Leaves the child only `kept`, and sends what it prints to the job's output.
fn separate(kept: &[BorrowedFd], attempt: &Attempt) -> io::Result<()> {
    background::close_all_but(kept)?;
    dup2_stdout(&attempt.output)?;
    dup2_stderr(&attempt.output)?;
    // A job that signals its own process group must not reach its keeper.
    Ok(setpgid(Pid::from_raw(0), Pid::from_raw(0))?)
}

fn socket_pair() -> Result<(UnixStream, UnixStream)> {
    let make = || {
        let (first, second) = UnixStream::pair()?;
        io::Result::Ok((
            files::above_standard_streams(first)?,
            files::above_standard_streams(second)?,
        ))
    };
    make().context("start the job in the background")
}

/// Returns the exit code of a child that has no more to do.
fn send(mut socket: &UnixStream, news: &News) -> u8 {
    let line = format!("{}\n", serde_json::json!(news));
    socket.write_all(line.as_bytes()).or_log("report on a job");
    0
}

fn receive(socket: &UnixStream) -> Result<News> {
    let mut line = String::new();
    BufReader::new(socket)
        .read_line(&mut line)
        .or_log("hear of a job");
    serde_json::from_str(&line).map_err(|_| {
        Error::host("the job's process was killed before it had started")
            .with_remedy("check your limits on processes and memory")
    })
}
