//! The machine: its config file, processes, users and files.

// It forks.
#[allow(unsafe_code)]
pub mod background;
pub mod calendar;
pub mod cgroups;
pub mod child;
pub mod clock;
pub mod config;
// It calls an ioctl.
#[allow(unsafe_code)]
pub mod exit_watch;
pub mod files;
pub mod image;
pub mod job_processes;
pub mod launchers;
pub mod logging;
pub mod mark;
pub mod namespace;
pub mod notes;
pub mod process;
pub mod programs;
pub mod remote;
pub mod signals;
pub mod socket;
// It replaces the environment.
#[allow(unsafe_code)]
pub mod surroundings;
pub mod terminals;
pub mod users;
