//! The lines of a queue's log. `docs/ledger.md` gives the format.

use super::sweep::Axis;
use crate::error::{Kind, Result};
use crate::model::gpu::GpuUuid;
use crate::model::lease::LeaseId;
use crate::model::outcome::Outcome;
use crate::model::request::{Key, Request, Settings, Spelling};
use crate::model::units::{Bytes, Wait};
use crate::model::word::Word;
use crate::text::span;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// A new field keeps the version, and has a default.
pub const VERSION: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The first line.
    Opened {
        version: u64,
        site: Site,
    },
    Submitted(Box<Submission>),
    /// This is on the disk before the command runs, so that no attempt can run twice.
    Started {
        job: LeaseId,
        at: Stamp,
    },
    /// A retry is part of the same line, so that no crash can come between the two.
    Ended {
        job: LeaseId,
        end: End,
        again: Option<Again>,
    },
    /// Someone is stopping the running job, so it gets no retry however it ends.
    Stopping {
        job: LeaseId,
        by_whom: String,
    },
    Rerun {
        job: LeaseId,
        at: Stamp,
        again: Again,
    },
    /// A job has a new request, or a new `--wait`.
    Changed {
        job: LeaseId,
        ask: Ask,
        wait: Option<Wait>,
        /// When it went to the end of the queue for that, if it did.
        requeued: Option<Stamp>,
    },
    Promoted {
        job: LeaseId,
        at: Stamp,
    },
    /// `--notify` has been run for the submission that has this job.
    Notified {
        job: LeaseId,
    },
}

impl Event {
    /// Whether it leads to more events, and to output.
    pub fn makes_work(&self) -> bool {
        matches!(
            self,
            Self::Submitted(_) | Self::Started { .. } | Self::Rerun { .. }
        )
    }

    /// A job of the submission that it is about.
    pub fn job(&self) -> Option<&LeaseId> {
        match self {
            Self::Opened { .. } => None,
            Self::Submitted(submission) => submission.ids.first(),
            Self::Started { job, .. }
            | Self::Ended { job, .. }
            | Self::Stopping { job, .. }
            | Self::Rerun { job, .. }
            | Self::Changed { job, .. }
            | Self::Promoted { job, .. }
            | Self::Notified { job } => Some(job),
        }
    }
}

/// Where a queue's jobs run. Hosts may share a home directory, so each site has a queue of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub host: String,
    /// A config file other than the default, which may name another ledger.
    pub config: Option<Word>,
    /// The Slurm job in which they were submitted, and outside which they must not run.
    pub slurm_job: Option<u64>,
}

/// A moment that can be compared with one from before a reboot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub boot_id: String,
    /// In microseconds after that boot.
    pub uptime: u64,
    pub unix_ms: u64,
}

impl Stamp {
    /// In microseconds after the boot of `now`. It is 0 for a moment before that boot.
    pub fn uptime_by(&self, now: &Self) -> u64 {
        if self.boot_id == now.boot_id {
            return self.uptime;
        }
        0
    }

    /// Within one boot, a change of the wall clock does not affect it.
    pub fn age(&self, now: &Self) -> Duration {
        if self.boot_id == now.boot_id {
            return Duration::from_micros(now.uptime.saturating_sub(self.uptime));
        }
        Duration::from_millis(now.unix_ms.saturating_sub(self.unix_ms))
    }
}

/// One command line of `submit` or `run --detach`. Its environment is in a file of its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    /// One for each combination of `each`.
    pub ids: Vec<LeaseId>,
    pub at: Stamp,
    pub name: String,
    /// Whether its owner chose the name, which then passes to a container.
    pub is_named: bool,
    pub command: Vec<Word>,
    /// Whether the command is `podman run` or `docker run`.
    pub is_container: bool,
    pub directory: Word,
    pub each: Vec<Axis>,
    pub ask: Ask,
    pub wait_ms: Option<u64>,
    pub at_once: Option<usize>,
    pub after: Vec<LeaseId>,
    pub after_any: Vec<LeaseId>,
    pub retries: u32,
    /// A command for a shell.
    pub notify: Option<String>,
}

/// A request as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub settings: BTreeMap<String, String>,
    pub confinement: Option<Confinement>,
    /// Whether it allows the CPU, and no GPU here could ever serve it. There is then nothing to wait for.
    pub is_left_to_cpu: bool,
}

/// What a caller's `CUDA_VISIBLE_DEVICES` leaves to a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    /// If there are none, the job runs on the CPU.
    pub given: Vec<GpuUuid>,
    /// Those of them that the request allows.
    pub allowed: Vec<GpuUuid>,
}

impl Ask {
    pub fn new(request: &Request, confinement: Option<Confinement>) -> Self {
        Self {
            settings: request.typed.to_record(),
            confinement,
            is_left_to_cpu: false,
        }
    }

    pub fn typed(&self) -> Result<Settings> {
        let mut typed = Settings::default();
        for (name, value) in &self.settings {
            typed.add_named(name, value)?;
        }
        Ok(typed)
    }

    pub fn request(&self) -> Result<Request> {
        Request::from_settings(self.typed()?, Spelling::Flags)
    }

    pub fn with_memory(&self, size: Bytes) -> Self {
        self.with(&Settings::of_sizes([(Key::Memory, size)]))
    }

    pub fn with(&self, changes: &Settings) -> Self {
        let earlier = Settings::from_record(&self.settings);
        Self {
            settings: changes.replacing(&earlier).to_record(),
            ..self.clone()
        }
    }
}

/// A job's next attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Again {
    pub lease: LeaseId,
    pub ask: Ask,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: Stamp,
    pub outcome: Outcome,
    /// `None` if the command never started, or nobody saw it exit.
    pub exit_code: Option<u8>,
    /// A phrase that says more, such as who stopped the job and why.
    pub detail: Option<String>,
    pub ran_ms: Option<u64>,
    pub peak: Option<Bytes>,
}

impl End {
    /// For a job whose command never ran, or was not seen to end.
    pub fn new(outcome: Outcome, detail: impl Into<String>, at: Stamp) -> Self {
        Self {
            at,
            outcome,
            exit_code: None,
            detail: Some(detail.into()),
            ran_ms: None,
            peak: None,
        }
    }

    /// What `tfgpu wait` exits with.
    pub fn code_for_scripts(&self) -> u8 {
        match (self.outcome, self.exit_code) {
            (Outcome::Lost, Some(0)) => Kind::Host.exit_code(),
            (_, Some(code)) => code,
            (Outcome::Stopped | Outcome::TimedOut, None) => Kind::NoRoom.exit_code(),
            (_, None) => Kind::Host.exit_code(),
        }
    }

    /// What follows the job's name in a sentence. It has users' text in it.
    pub fn in_words(&self) -> String {
        let mut words = String::from(match self.outcome {
            Outcome::Ok => "succeeded",
            Outcome::Failed => "failed",
            Outcome::OutOfMemory => "ran out of GPU memory",
            Outcome::TimedOut => "timed out",
            Outcome::Stopped => "was stopped",
            Outcome::Skipped => "was skipped",
            Outcome::Lost => "was lost",
        });
        if let Some(code @ 1..) = self.exit_code {
            words += &format!(" with exit code {code}");
        }
        if let Some(ran_ms) = self.ran_ms {
            words += &format!(" after {}", span(Duration::from_millis(ran_ms)));
        }
        if let Some(detail) = &self.detail {
            words += &format!(", {detail}");
        }
        words
    }
}
