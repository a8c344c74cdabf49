//! The machine: its settings, processes, GPUs and driver.

// It forks.
#[allow(unsafe_code)]
pub mod background;
pub mod calendar;
pub mod cap_library;
pub mod cgroups;
pub mod child;
pub mod clock;
pub mod config;
pub mod driver;
pub mod files;
pub mod gpus;
pub mod hard_limit;
pub mod image;
pub mod job_processes;
pub mod logging;
pub mod namespace;
pub mod notes;
pub mod nvml;
pub mod process;
pub mod programs;
pub mod terminals;
pub mod users;
pub mod work_proof;
