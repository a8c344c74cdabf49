//! Stores a submission, and starts its job if it has only one and that has room.

use super::command::Grant;
use super::launch::{Launch, Launcher, News};
use super::{env, wake};
use crate::allocate::outcome::{self, Refused};
use crate::allocate::{self, Allocator, Applicant, Prospect};
use crate::error::{Context, Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::signals::Interrupts;
use crate::host::surroundings::Surroundings;
use crate::host::users::Identity;
use crate::ledger::Ledger;
use crate::ledger::jobs::Queue;
use crate::model::gpu::Inventory;
use crate::model::job::{Event, Job, Jobs, Submission};
use crate::model::state::HostState;
use crate::state::reader::{self, Reader};
use nix::unistd::{AccessFlags, access};

pub struct Submitter<'a> {
    pub config: &'a Config,
    pub queue: Queue,
    /// Without this, a job that has no room now is refused.
    pub may_wait: bool,
}

/// What has become of a submission.
pub enum Receipt {
    Started(Grant),
    /// The runner has yet to be woken. The state is the host's just before, if that was read.
    Queued(Option<Box<HostState>>),
}

impl Submitter<'_> {
    /// If it fails, nothing is stored. Otherwise interrupts have been put off, so that the caller can
    /// tell of the jobs.
    pub fn submit(
        &mut self,
        mut submission: Submission,
        interrupts: &Interrupts,
    ) -> Result<Receipt> {
        self.try_submit(&mut submission, interrupts)
            .inspect_err(|error| {
                self.queue.remove_files(&submission);
                let request = submission.ask.request().or_log("read the request");
                let refused = Refused {
                    id: submission.ids.first().cloned(),
                    request: request.as_ref(),
                    ..Refused::new(&submission.name)
                };
                outcome::log_refusal(self.config, &refused, error);
            })
    }

    fn try_submit(
        &mut self,
        submission: &mut Submission,
        interrupts: &Interrupts,
    ) -> Result<Receipt> {
        wake::prepare_runner(&self.queue)?;
        if self.may_wait && self.has_waiting_twin(submission) {
            let state = reader::with_ledger(self.config, Inventory::default())?;
            self.applicant(&first_job(submission)?)?
                .check_terms(self.config, &state)?;
            self.save_surroundings(submission, interrupts)?;
            return self.enqueue(submission).map(|()| Receipt::Queued(None));
        }

        let allocator = Allocator::new(Reader::new(self.config)?)?;
        let request = submission.ask.request()?;
        let state = allocator.read_for_jobs(request.count > 1)?;
        if let Some(visible) = env::callers_gpus() {
            submission.ask.confinement =
                Some(allocate::confinement(&visible, &request, &state.inventory)?);
        }
        let prospect = if self.may_wait {
            allocator.prospect(state.clone(), self.applicant(&first_job(submission)?)?)?
        } else {
            Prospect::Room
        };
        submission.ask.is_left_to_cpu = prospect == Prospect::Cpu;
        self.save_surroundings(submission, interrupts)?;

        let stands_alone = submission.ids.len() == 1 && submission.awaited().next().is_none();
        if stands_alone && prospect != Prospect::Queue {
            let job = first_job(submission)?;
            let launch = Launch {
                allocator: &allocator,
                state: &state,
                queue: &self.queue,
                job: &job,
                launcher: Launcher::Submitter {
                    may_wait: self.may_wait,
                },
            };
            match launch.run() {
                News::Started(grant) => return Ok(Receipt::Started(grant)),
                News::NotYet => {}
                News::Unfit(error) | News::Failed(error) => return self.unless_stored(&job, error),
            }
        }
        self.enqueue(submission)?;
        Ok(Receipt::Queued(Some(Box::new(state))))
    }

    /// A keeper that was killed may have stored the job just before, and the runner then sees to it.
    fn unless_stored(&mut self, job: &Job, error: Error) -> Result<Receipt> {
        self.queue.refresh()?;
        match self.queue.jobs.get(&job.id) {
            Some(_) => Ok(Receipt::Queued(None)),
            None => Err(error),
        }
    }

    /// A job that asks for the same as one that waits must wait too, and reading the driver can take a second.
    fn has_waiting_twin(&self, submission: &Submission) -> bool {
        let is_twin = |job: &Job| {
            job.is_waiting()
                && *job.ask == submission.ask
                && job.submission.is_container == submission.is_container
        };
        env::callers_gpus().is_none() && self.queue.jobs.all.iter().any(is_twin)
    }

    fn applicant(&self, job: &Job) -> Result<Applicant<'static>> {
        Applicant::submitted(self.config, &self.queue.dir, job)
    }

    fn save_surroundings(&self, submission: &Submission, interrupts: &Interrupts) -> Result<()> {
        interrupts.put_off();
        let surroundings = Surroundings::with_env(env::to_store());
        self.queue.save_surroundings(submission, &surroundings)
    }

    fn enqueue(&mut self, submission: &Submission) -> Result<()> {
        // This process may be in a directory that its user could not enter again.
        let directory = submission.directory.as_path();
        let entered = access(directory, AccessFlags::X_OK)
            .context(format_args!("enter {}", directory.display()));
        entered.map_err(|error| error.with_remedy("submit the job from another directory"))?;
        // A script may follow its job's output at once. A sweep's files are made as its jobs start.
        if let [id] = &submission.ids[..] {
            self.queue.folder(id).create()?;
        }
        add_within_limits(&mut self.queue, self.config, |_| {
            Ok(vec![Event::Submitted(Box::new(submission.clone()))])
        })
    }
}

fn first_job(submission: &Submission) -> Result<Job> {
    let mut jobs = Jobs::default();
    jobs.apply(Event::Submitted(Box::new(submission.clone())));
    let first = jobs.all.into_iter().next();
    first.ok_or_else(|| Error::request("there is no job to submit"))
}

/// Adds events that make jobs wait, unless the queue would then be too long. `events` runs under the lock.
pub(super) fn add_within_limits(
    queue: &mut Queue,
    config: &Config,
    events: impl FnOnce(&Jobs) -> Result<Vec<Event>>,
) -> Result<()> {
    let mut snapshot = Ledger::of(config).snapshot()?;
    snapshot.living.retain(|entry| {
        let submitted = entry.lease.submitted.as_ref();
        submitted.is_none_or(|job| job.queue.as_path() != queue.dir)
    });
    let mut locked = queue.lock()?;
    let events = events(locked.jobs())?;
    let added = events.iter().map(|event| match event {
        Event::Submitted(submission) => submission.ids.len(),
        _ => 1,
    });
    let waiting = locked.jobs().all.iter().filter(|job| job.is_waiting());
    let unlisted = waiting.count() + added.sum::<usize>();
    allocate::check_limits(
        Identity::current().uid(),
        unlisted,
        &snapshot,
        &config.queue,
    )?;
    locked.append(events)
}
