//! Real container engines and runtimes.

mod cdi;
mod docker;
mod past_the_ledger;
mod podman;
mod request_variable;
mod restarts;
mod rootless_docker;
mod run_commands;
mod runtimes;
mod unannotated;
