//! How a job or a container turned out.

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Outcome {
    Ok,
    Failed,
    OutOfMemory,
    /// The work reached its time limit, or the job's `--wait` ran out.
    TimedOut,
    /// A person or one of the host's rules stopped the work.
    Stopped,
    /// The job never started, because one that it waited for did not succeed.
    Skipped,
    /// The work went down with its host or its session, or nobody saw how it ended.
    Lost,
}

impl Outcome {
    /// A job that was stopped was meant to end, and one that timed out would only do so again.
    pub fn deserves_retry(self) -> bool {
        matches!(self, Self::Failed | Self::OutOfMemory | Self::Lost)
    }

    /// Whether `rerun --failed` takes it.
    pub fn is_failure(self) -> bool {
        self.deserves_retry() || self == Self::TimedOut
    }
}

/// What is known of the end of a command.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell reports it, so 128 plus the number of any signal that ended the command.
    pub code: u8,
    /// Whether its output ends with a framework's complaint of too little GPU memory.
    pub blames_memory: bool,
}

/// The frameworks refuse memory by themselves, so only their words tell of that. These are PyTorch's two,
/// TensorFlow's, JAX's, CuPy's and the driver's.
const COMPLAINTS: [&str; 6] = [
    "CUDA out of memory",
    "CUDA error: out of memory",
    "OOM when allocating",
    "RESOURCE_EXHAUSTED: Out of memory",
    "cupy.cuda.memory.OutOfMemoryError",
    "CUDA_ERROR_OUT_OF_MEMORY",
];

impl Exit {
    /// A job's keeper has read its output, and an engine has not.
    pub fn fuller(known: Option<Self>, news: Option<Self>) -> Option<Self> {
        match news {
            Some(news) if news.blames_memory => Some(news),
            _ => known.or(news),
        }
    }

    /// For work that ended by itself. `was_refused` is whether the cap refused it memory that it never got.
    pub fn outcome(self, was_refused: bool) -> Outcome {
        match self.code {
            0 => Outcome::Ok,
            _ if self.blames_memory || was_refused => Outcome::OutOfMemory,
            _ => Outcome::Failed,
        }
    }

    /// `last_words` is the end of the command's output, where that is known.
    pub fn new(code: u8, last_words: &str) -> Self {
        let mut complaints = COMPLAINTS.iter();
        Self {
            code,
            blames_memory: complaints.any(|complaint| last_words.contains(complaint)),
        }
    }
}
