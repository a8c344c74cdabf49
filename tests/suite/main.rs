//! The real programs, against a simulated driver. Tests that need more are ignored, and say what.

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod config_proto;
mod demo;
mod discovery;
mod docker;
mod doctor;
mod hard_limit;
mod hardware;
mod install;
mod jobs;
mod leases;
mod loader;
mod nvml_use;
mod packages;
mod podman;
mod pods;
mod precreate;
mod queue;
mod runtime;
#[cfg(feature = "cluster")]
mod scheduler;
mod selftest;
mod sick_gpus;
mod sick_hosts;
mod stress;
mod untrusted;
mod upgrade;
mod users;
