//! What the self-test and its probes agree on. A probe is this program, run as `tfgpu selftest-probe …`.
//! Each answer is a line of its output: `ANSWER`, and then a `Result<T, String>` as JSON.

use crate::model::gpu::GpuUuid;
use crate::model::units::Bytes;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;
use strum::{IntoStaticStr, VariantArray};

pub const COMMAND: &str = "selftest-probe";
/// Starts the line that holds an answer, since frameworks print much else.
pub const ANSWER: &str = "tfgpu-answer:";
/// What a probe allocates within its share.
pub const BLOCK: Bytes = Bytes::mib(512);
/// Where the probe's container has what an image would bring: this program and glibc.
pub const IMAGE: &str = "/image";
/// How long the self-test watches a probe compute. The driver samples six times a second, and each sample
/// names only one of the GPU's processes.
pub const WATCH_TIME: Duration = Duration::from_secs(10);

/// A way in which a program can take a GPU's memory.
#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Plain,
    Pitched,
    Managed,
    Array,
    Virtual,
    Pool,
    Graph,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Each call that gives the GPU's size, with its answer.
pub type Sizes = Vec<(String, Bytes)>;

#[derive(Serialize, Deserialize)]
pub enum Sight {
    Gpus(Vec<GpuUuid>),
    /// The host gives this user no mount namespace.
    NoNamespace(String),
}

#[derive(Serialize, Deserialize)]
pub struct UnderHardLimit {
    pub cuda_total: Bytes,
    pub nvml_capacities: Vec<(GpuUuid, Bytes)>,
    pub exceeded: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Filled {
    /// What CUDA called free at the start.
    pub room: Bytes,
    pub reached: Bytes,
    /// How much plain memory there was once that had been freed.
    pub returned: Bytes,
}

#[derive(Serialize, Deserialize)]
pub enum InNamespace {
    Filled {
        room: Bytes,
        reached: Bytes,
        /// NVML's figure for the process, if it has one under an ID that the process knows.
        measured: Option<Bytes>,
    },
    NoNamespace(String),
}

#[derive(Serialize, Deserialize)]
pub struct ThroughRuntime {
    pub device_size: Bytes,
    pub total: Bytes,
    pub room: Bytes,
    pub reached: Bytes,
}

#[derive(Default, Serialize, Deserialize)]
pub struct FoundRuntime {
    pub file: Option<PathBuf>,
    /// Why each earlier file will not do. That says nothing about the capping library.
    pub passed_over: Vec<String>,
}

impl FoundRuntime {
    /// In brackets, for the end of a sentence.
    pub fn remarks(&self) -> String {
        if self.passed_over.is_empty() {
            return String::new();
        }
        format!(" ({})", self.passed_over.join("; "))
    }
}
