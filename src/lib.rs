//! Shares NVIDIA GPUs among containers.
//!
//! The interface is the programs, which the README describes. This library holds only their entry points.

#![cfg_attr(
    not(test),
    warn(
        clippy::let_underscore_must_use,
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::print_stdout,
        clippy::print_stderr
    )
)]

mod allocate;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
mod engines;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod host;
mod jobs;
mod ledger;
mod model;
mod monitor;
mod nvidia;
mod placement;
mod selftest;
mod state;
#[cfg(any(test, fuzzing))]
mod testing;
mod text;
mod workload;

/// For the benchmark of placement.
#[cfg(feature = "cluster")]
#[doc(hidden)]
pub use cluster::simulation;

/// Runs `tfgpu` with this process's arguments, and returns its exit code.
pub fn tfgpu() -> u8 {
    commands::main()
}

/// Runs `tfgpu-runtime` with this process's arguments. It returns the exit code, unless it becomes the runtime.
pub fn runtime() -> u8 {
    commands::runtime::main()
}

/// Runs `tfgpu-cluster` with this process's arguments, and returns its exit code.
#[cfg(feature = "cluster")]
pub fn cluster() -> u8 {
    commands::cluster::main()
}
