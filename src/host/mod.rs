//! The machine: its settings, processes, GPUs and driver.

pub mod cgroups;
pub mod clock;
pub mod config;
pub mod driver;
pub mod files;
pub mod gpus;
pub mod hard_limit;
pub mod logging;
pub mod namespace;
pub mod notes;
// It forks, and makes calls that nvml-wrapper lacks.
#[allow(unsafe_code)]
pub mod nvml;
pub mod process;
pub mod programs;
pub mod users;
