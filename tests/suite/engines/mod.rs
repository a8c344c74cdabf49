//! Real container engines and runtimes.

mod docker;
mod past_the_ledger;
mod podman;
mod restarts;
mod run_commands;
mod runtimes;
