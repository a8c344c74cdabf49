//! Real container engines and runtimes.

mod docker;
mod podman;
mod restarts;
mod runtimes;
