//! The one process that waits for all of a queue's jobs. It exits once they have all ended.

mod look;
mod places;

use super::ending::{self, Conclusion};
use super::notify;
use super::wake::{COMMAND, has_work};
use crate::error::{Context, Error, Result};
use crate::host::config::{Config, ConfigChanges};
use crate::host::logging::{self, OrLog};
use crate::host::surroundings::{self, Ceiling};
use crate::host::{clock, mark, process, programs};
use crate::ledger::Ledger;
use crate::ledger::alarm::Alarm;
use crate::ledger::jobs::revival::Ticket;
use crate::ledger::jobs::{Queue, Report, RunnerFile};
use crate::model::lease::LeaseId;
use crate::model::outcome::Outcome;
use crate::model::word::Word;
use log::debug;
use look::LastLook;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use places::Places;
use std::ffi::CStr;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

/// What `ps` calls it.
const NAME: &CStr = c"tfgpu-runner";

/// How often it checks what can change with no event, such as a process that was killed with its keeper.
const TICK: Duration = Duration::from_millis(250);
const LOST_CHECK: Duration = Duration::from_secs(2);
/// The pause after a fault grows by this much each time, up to `LONGEST_RETRY`.
const RETRY_STEP: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(6);
/// After a reboot, every user's runner gets this long to join the queue before any takes room.
const HEAD_START: Duration = Duration::from_secs(3);

/// `dir` is the queue's. Its runner's file must be standard input, as `wake::start_runner` leaves it.
pub fn run(dir: &Path) -> Result<()> {
    prctl::set_name(NAME).or_log("name the runner");
    mark::carry(Some(mark::NO_JOB)).or_log("leave any outer job");
    surroundings::lift_limits();
    // No job may start during a shutdown, so SIGTERM ends the runner at once.
    let mut blocked = SigSet::all();
    blocked.remove(Signal::SIGTERM);
    blocked.thread_set_mask().context("block signals")?;

    let file = RunnerFile::from_standard_input().context("keep the runner's file")?;
    let queue = Queue::at(dir)?;
    let config_file = queue.jobs.site.config.clone();
    let config_file = config_file.as_ref().map(Word::as_path);
    let Some(config) = wait_for_config(config_file, &queue, &file) else {
        return Ok(());
    };
    logging::debug_to_syslog(config.debug_socket());
    Runner::new(queue, file, config, config_file).serve();
    Ok(())
}

fn first_report() -> Report {
    let runner = process::this_process().map(|process| (process, Ceiling::of_this_process()));
    Report {
        runner,
        ..Report::default()
    }
}

/// A broken file may have been meant to set quotas, so no job starts without it.
fn wait_for_config(path: Option<&Path>, queue: &Queue, file: &RunnerFile) -> Option<Config> {
    while queue.exists() {
        match Config::load(path) {
            Ok(config) => return Some(config),
            Err(error) => file.report(&Report {
                fault: Some(error.first_line()),
                ..first_report()
            }),
        }
        thread::sleep(RETRY_STEP);
    }
    None
}

struct Runner<'a> {
    queue: Queue,
    file: RunnerFile,
    ticket: Option<Ticket>,
    config: Config,
    config_changes: ConfigChanges<'a>,
    ledger: Ledger,
    places: Places,
    /// What the file says.
    report: Report,
    /// `None` if the host must be read afresh.
    last_look: Option<LastLook>,
    /// How many times in a row it has failed to read the host or to start a job.
    failures: u32,
    no_look_before: Instant,
    next_lost_check: Instant,
}

impl<'a> Runner<'a> {
    fn new(queue: Queue, file: RunnerFile, config: Config, config_file: Option<&'a Path>) -> Self {
        let boot_id = clock::stamp().boot_id;
        let mut unfinished = queue.jobs.all.iter().filter(|job| !job.has_ended());
        let is_after_reboot = unfinished.any(|job| job.queued.boot_id != boot_id);
        let pause = if is_after_reboot {
            HEAD_START
        } else {
            Duration::ZERO
        };
        Self {
            queue,
            file,
            ticket: None,
            ledger: Ledger::of(&config),
            config,
            config_changes: ConfigChanges::of(config_file),
            places: Places::default(),
            report: first_report(),
            last_look: None,
            failures: 0,
            no_look_before: Instant::now() + pause,
            next_lost_check: Instant::now(),
        }
    }

    fn serve(mut self) {
        self.ledger.prepare().or_log("prepare the ledger");
        let alarm = Alarm::set(&self.ledger, &self.queue);
        while self.queue.exists() {
            match self.round() {
                Ok(Next::Exit) => return,
                Ok(Next::Again) => continue,
                Ok(Next::Sleep) => {}
                Err(error) => self.note_failure(&error),
            }
            if !self.has_stepped_aside() {
                self.places.renew_promise();
            }
            alarm.sleep(TICK);
        }
    }

    fn round(&mut self) -> Result<Next> {
        self.hand_over_to_upgrade();
        self.follow_config();
        self.keep_ticket();
        self.queue.refresh()?;
        self.show_queue()?;
        self.tend_jobs()?;
        if self.queue.jobs.events != self.report.events {
            return Ok(Next::Again);
        }
        if !has_work(&self.queue.jobs) {
            return self.leave();
        }
        if Instant::now() < self.no_look_before {
            return Ok(Next::Sleep);
        }
        let next = if self.has_reason_to_look() {
            self.look()?
        } else {
            Next::Sleep
        };
        self.failures = 0;
        self.tell(self.report.events, None);
        Ok(next)
    }

    /// The new program finds this one's records, and replaces them.
    fn hand_over_to_upgrade(&self) {
        if let Some(program) = programs::replacement() {
            let words = [
                program.into(),
                COMMAND.into(),
                self.queue.dir.clone().into(),
            ];
            programs::exec(&words, None).or_log("become the new program");
        }
    }

    fn follow_config(&mut self) {
        if let Some(config) = self.config_changes.check() {
            self.config = Config {
                state_dir: self.config.state_dir.clone(),
                ..config
            };
            self.places.outdate();
        }
    }

    /// The monitor may first run after this process has started. A Slurm job's queue ends with that job.
    fn keep_ticket(&mut self) {
        if self.ticket.is_none() && self.queue.jobs.site.slurm_job.is_none() {
            self.ticket = Ticket::leave(&self.config.data_dir, &self.queue.dir).ok();
        }
    }

    /// Brings this runner's records in the ledger up to date.
    fn show_queue(&mut self) -> Result<()> {
        let events = self.queue.jobs.events;
        self.places.forget_vanished(&self.ledger);
        if events == self.report.events && !self.places.need_update() {
            return Ok(());
        }
        let changes = self.places.update(&self.queue, &self.config)?;
        if !self
            .last_look
            .as_ref()
            .is_some_and(|look| look.covers(&changes))
        {
            self.last_look = None;
        }
        self.tell(events, self.report.fault.clone());
        Ok(())
    }

    /// Ends the jobs that no keeper will end, and tells of the submissions that are over.
    fn tend_jobs(&mut self) -> Result<()> {
        for (lease, by_whom) in self.places.dismissed(&self.ledger) {
            self.end_waiting(&lease, Outcome::Stopped, by_whom)?;
            self.places.forget(&lease);
            self.last_look = None;
        }
        if Instant::now() >= self.next_lost_check {
            self.next_lost_check = Instant::now() + LOST_CHECK;
            ending::give_up_on_lost(&mut self.queue, &self.ledger)?;
        }
        ending::skip_doomed(&mut self.queue)?;
        notify::run_due(&mut self.queue)
    }

    fn end_waiting(&mut self, lease: &LeaseId, outcome: Outcome, detail: String) -> Result<()> {
        let mut locked = self.queue.lock()?;
        let endings = match locked.jobs().get(lease) {
            Some(job) if job.is_waiting() && job.lease == *lease => {
                vec![Conclusion::new(job, outcome, detail)]
            }
            _ => Vec::new(),
        };
        ending::conclude(&mut locked, endings)
    }

    /// A submission adds its jobs under the queue's lock, and only then looks for a runner. So it either
    /// keeps this one, or finds the file free.
    fn leave(&mut self) -> Result<Next> {
        let mut locked = self.queue.lock()?;
        if has_work(locked.jobs()) {
            return Ok(Next::Again);
        }
        locked
            .forget_old(clock::now().unix_ms)
            .or_log("forget old jobs");
        if let Some(ticket) = self.ticket.take() {
            ticket.remove();
        }
        self.file.give_up();
        Ok(Next::Exit)
    }

    fn tell(&mut self, events: usize, fault: Option<String>) {
        let report = Report {
            events,
            fault,
            ..self.report.clone()
        };
        if report != self.report {
            self.file.report(&report);
            self.report = report;
        }
    }

    /// A passing fault must not cost a place that took hours to reach.
    fn note_failure(&mut self, error: &Error) {
        debug!("the runner goes on although {}", error.first_line());
        self.tell(self.report.events, Some(error.first_line()));
        self.last_look = None;
        // Nobody else could start on a full ledger either, so there is no reason to step aside.
        self.failures = if self.ledger.is_short_of_space() {
            1
        } else {
            self.failures.saturating_add(1)
        };
        self.no_look_before =
            Instant::now() + LONGEST_RETRY.min(RETRY_STEP.saturating_mul(self.failures));
        if self.has_stepped_aside() {
            self.places.step_aside();
        }
    }

    /// One failure may be chance.
    fn has_stepped_aside(&self) -> bool {
        self.failures > 1
    }
}

enum Next {
    Again,
    Sleep,
    Exit,
}
