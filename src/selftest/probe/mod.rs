//! The child's side of the self-test. Only a probe's process loads CUDA, so a driver that hangs or
//! crashes fails one step and not the whole test.

pub mod compute;
#[allow(unsafe_code)]
mod cuda;
pub mod gpus;
pub mod memory;
pub mod names;
pub mod namespace;
pub mod runtime;
pub mod sandbox;

use super::protocol::ANSWER;
use crate::error;
use crate::host::logging::OrLog;
use crate::model::driver::NVML;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::Serialize;
use std::mem::ManuallyDrop;

/// The self-test that started this probe.
pub struct Parent {
    /// Writes to standard output, which the self-test reads.
    pub print: fn(String) -> error::Result<()>,
}

impl Parent {
    pub fn answer<T: Serialize>(&self, outcome: Result<T, String>) -> error::Result<()> {
        (self.print)(format!("{ANSWER} {}\n", serde_json::json!(outcome)))
    }

    /// Answers, and returns when the self-test resumes this probe or has ended.
    pub fn answer_and_wait<T: Serialize>(&self, outcome: Result<T, String>) -> error::Result<()> {
        self.answer(outcome)?;
        std::io::stdin()
            .read_line(&mut String::new())
            .or_log("wait for the self-test");
        Ok(())
    }
}

/// Opens NVML by name, as a workload does. NVML is never shut down, because `Nvml`'s `Drop` can panic.
fn open_nvml() -> Result<ManuallyDrop<Nvml>, NvmlError> {
    Nvml::builder()
        .lib_path(NVML.as_ref())
        .init()
        .map(ManuallyDrop::new)
}
