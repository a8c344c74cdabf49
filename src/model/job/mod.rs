//! A job: a command that a user has submitted. It outlasts a reboot, and has one lease for each attempt.

mod event;
mod list;
pub mod name;
pub mod sweep;

pub use event::{Again, Ask, Confinement, End, Event, Site, Stamp, Submission, VERSION};
pub use list::{Batch, Jobs, Readiness, without_outdated};

use super::lease::LeaseId;
use super::outcome::Outcome;
use super::units::Wait;
use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    Waiting,
    Running { since: Stamp },
    Ended(End),
}

#[derive(Clone, Debug)]
pub struct Job {
    /// Its first attempt's lease has this ID too.
    pub id: LeaseId,
    pub submission: Rc<Submission>,
    /// Which of its submission's jobs it is, from 0.
    pub number: usize,
    pub ask: Rc<Ask>,
    /// The lease of its present or last attempt.
    pub lease: LeaseId,
    /// Those of all its attempts.
    pub leases: Vec<LeaseId>,
    pub stage: Stage,
    /// When it was last submitted, retried or rerun.
    pub queued: Rc<Stamp>,
    /// The same, but its `--wait` goes on counting from this if a change sends it to the end of the queue.
    pub waits_since: Rc<Stamp>,
    /// A job that was queued later has a higher one.
    pub position: usize,
    pub promoted: Option<Stamp>,
    /// Who has begun to stop its present attempt, and why.
    pub stopped_by: Option<String>,
    /// What has replaced its submission's `--wait`.
    pub changed_wait: Option<Wait>,
    /// How often it has started.
    pub attempts: u32,
    pub retries_left: u32,
    /// The ends after which it was queued again.
    pub earlier: Vec<End>,
}

impl Job {
    pub fn name(&self) -> String {
        let Submission { name, each, .. } = &*self.submission;
        name::with_values(name, &sweep::values(each, self.number))
    }

    pub fn command(&self) -> Vec<OsString> {
        let values = sweep::values(&self.submission.each, self.number);
        let words = self.submission.command.iter();
        words.map(|word| sweep::fill_in(&word.0, &values)).collect()
    }

    /// How long each attempt may wait. `None` is for ever.
    pub fn longest_wait(&self) -> Option<Duration> {
        if self.ask.is_left_to_cpu {
            return Some(Duration::ZERO);
        }
        match self.changed_wait {
            Some(wait) => wait.limit(),
            None => self.submission.wait_ms.map(Duration::from_millis),
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.stage == Stage::Waiting
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running { .. })
    }

    pub fn end(&self) -> Option<&End> {
        match &self.stage {
            Stage::Ended(end) => Some(end),
            Stage::Waiting | Stage::Running { .. } => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.end().is_some()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Some(self.end()?.outcome)
    }

    /// The line with which its output ends. It has users' text in it.
    pub fn last_line(&self, end: &End) -> String {
        format!("job {} {}", self.describe(), end.in_words())
    }

    /// Such as `215f2141 (sweep:lr=0.1)`, and safe to print.
    pub fn describe(&self) -> String {
        format!("{:.8} ({})", self.id, name::short(&self.name()))
    }
}
