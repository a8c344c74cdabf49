//! Shares NVIDIA GPUs among containers.
//!
//! The interface is the programs, which the README describes. This library holds only their entry points.

#![cfg_attr(
    not(test),
    warn(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod admin;
mod allocate;
mod attribution;
mod books;
mod cgroups;
mod cli;
#[cfg(feature = "cluster")]
mod cluster;
mod config;
mod config_proto;
mod container_name;
mod cordon;
mod demo;
mod doctor;
mod driver;
mod edits;
mod engines;
mod error;
mod explain;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hard_limit;
mod hardware;
mod hook;
mod install;
// It forks, and makes calls that nvml-wrapper lacks.
#[allow(unsafe_code)]
mod inventory;
mod job;
mod ledger;
mod limits;
mod namespace;
mod notes;
mod placement;
mod process;
mod refusal;
mod report;
mod request;
mod runtime;
mod selftest;
mod spec;
mod status;
#[cfg(any(test, fuzzing))]
mod testing;
mod text;
mod units;

// With the unwinder linked in, no start has to load libgcc_s.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Runs `tfgpu` with this process's arguments, and returns its exit code.
pub fn tfgpu() -> u8 {
    cli::main()
}

/// Runs `tfgpu-runtime` with this process's arguments. It returns only an exit code of its own.
pub fn runtime() -> u8 {
    runtime::main()
}

/// Runs `tfgpu-cluster` with this process's arguments, and returns its exit code.
#[cfg(feature = "cluster")]
pub fn cluster() -> u8 {
    cluster::main()
}
