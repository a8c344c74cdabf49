//! The real programs, against a simulated driver. Tests that need more are ignored, and say what.

#[path = "../support/mod.rs"]
mod support;

mod config_proto;
mod demo;
mod discovery;
mod hardware;
mod leases;
mod podman;
mod precreate;
