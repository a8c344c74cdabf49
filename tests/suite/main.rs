//! The real programs, against a simulated driver. Tests that need more are ignored, and say what.

#[path = "../support/mod.rs"]
mod support;

mod config_proto;
mod demo;
mod discovery;
mod docker;
mod hard_limit;
mod hardware;
mod jobs;
mod leases;
mod loader;
mod podman;
mod pods;
mod precreate;
mod queue;
mod runtime;
mod sick_hosts;
mod stress;
mod untrusted;
mod users;
