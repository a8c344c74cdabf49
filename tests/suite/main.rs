//! The real programs, against a simulated driver. A test that needs more is ignored, and says what
//! it needs.

#[path = "../support/mod.rs"]
mod support;

mod cap;
mod cluster;
mod commands;
mod engines;
mod gpus;
mod hardware;
mod harness;
mod images;
mod jobs;
mod labs;
mod layers;
mod ledger;
mod logins;
mod manual;
mod monitor;
mod servers;
mod sizes;
mod start;
mod upgrade;
mod workloads;
