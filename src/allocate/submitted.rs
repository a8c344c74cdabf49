//! Takes room for a job that was submitted. Its caller has read the host, once for any number of jobs.

use super::wait::gave_up;
use super::{Allocator, Applicant, Attempt, Started, explain};
use crate::error::Result;
use crate::host::config::Config;
use crate::ledger::job_lock::JobLock;
use crate::model::job::Job;
use crate::model::lease::{Lease, MAX_NAME, Submitted};
use crate::model::state::HostState;
use crate::model::word::Word;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::placement::{Decision, Occupancy, Patience, Standing, decide};
use crate::state::reader;
use crate::text::clip_middle;
use std::path::Path;
use std::time::Duration;

/// What a job that may wait would find.
#[derive(Clone, Copy, PartialEq)]
pub enum Prospect {
    Room,
    Queue,
    /// No wait would bring it a GPU, and it may run without one.
    Cpu,
}

impl Applicant<'static> {
    /// For the job's next attempt. `queue` is the directory of its records.
    pub fn submitted(config: &Config, queue: &Path, job: &Job) -> Result<Self> {
        let submission = &job.submission;
        let request = job.ask.request()?;
        let name = job.name();
        let mut applicant = if submission.is_container {
            Self::engine_client(config, &request, &name)?
        } else {
            Self::job(config, &request, &name)?
        };
        applicant.set_id(job.lease.clone());
        if job.lease != job.id {
            applicant.draft.first_id = Some(job.id.clone());
        }
        applicant.draft.named = submission.is_named;
        applicant.draft.submitted = Some(Submitted {
            queue: Word::of(queue),
            sweep: submission.ids.first().unwrap_or(&job.id).clone(),
            sweep_name: clip_middle(&submission.name, MAX_NAME),
            queued_ms: job.queued.unix_ms,
            position: job.position,
            jobs: 1,
            may_start: 1,
        });
        if let Some(confinement) = &job.ask.confinement {
            applicant.confine(confinement);
        }
        Ok(applicant)
    }
}

impl Applicant<'_> {
    fn join(&mut self) {
        self.standing = Standing::Joining { uid: self.uid() };
    }
}

impl Allocator<'_> {
    /// Reads every GPU, and the links between them if any job wants several.
    pub fn read_for_jobs(&self, wants_several: bool) -> Result<HostState> {
        self.reader.read(Scope {
            links: wants_several,
            ..Scope::queue(MayChange::OwnFilesAndNodes)
        })
    }

    /// Takes no room. It refuses a job that no wait would help.
    pub fn prospect(&self, mut state: HostState, mut applicant: Applicant) -> Result<Prospect> {
        applicant.join();
        applicant.check_terms(self.config(), &state)?;
        reader::admit(&mut state, self.config(), &[applicant.uid()].into());
        let occupancy = Occupancy::after_queue(&state, &applicant.standing);
        let admission = applicant.admission(Patience::MayQueue);
        match decide(&occupancy, &admission) {
            Decision::Grant(_) => Ok(Prospect::Room),
            Decision::UseCpu(_) => Ok(Prospect::Cpu),
            Decision::Wait(_) => Ok(Prospect::Queue),
            Decision::Refuse(denial) => {
                Err(explain::refusal(&state, &occupancy, &admission, &denial))
            }
        }
    }

    /// For a new job that may wait. `None` if it must.
    pub fn start_unless_queued(
        &self,
        state: HostState,
        mut applicant: Applicant,
    ) -> Result<Option<Started>> {
        applicant.join();
        self.attempt(state, applicant, Patience::MayQueue)
    }

    /// For a job that has this record in the queue. `None` if it must wait on. Once it has waited for its
    /// whole `spent_limit`, it is refused instead.
    pub fn start_in_turn(
        &self,
        state: HostState,
        mut applicant: Applicant,
        record: &Lease,
        job_lock: JobLock,
        spent_limit: Option<Duration>,
    ) -> Result<Option<Started>> {
        applicant.draft.since = record.since;
        applicant.standing = Standing::Queued(record.clone());
        let mut started = match spent_limit {
            None => self.attempt(state, applicant, Patience::InQueue)?,
            Some(limit) => {
                let last = self.attempt(state, applicant, Patience::Spent);
                last.map_err(|refusal| gave_up(limit, refusal))?
            }
        };
        if let Some(started) = &mut started {
            started.reservation.job_lock = Some(job_lock);
        }
        Ok(started)
    }

    fn attempt(
        &self,
        state: HostState,
        mut applicant: Applicant,
        patience: Patience,
    ) -> Result<Option<Started>> {
        let reading = self.complete(state, &mut applicant)?;
        match self.take(&mut applicant, reading, patience)? {
            Attempt::Started(started) => Ok(Some(started)),
            Attempt::NotYet(_) => Ok(None),
        }
    }
}
