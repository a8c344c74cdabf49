//! The commands that people type, and the ways to install them.

mod closures;
mod completions;
mod cordon;
mod demo;
mod doctor;
mod doctor_live;
mod dry_runs;
mod explain;
mod help;
mod install;
mod install_docker;
mod install_hosts;
mod install_nodes;
mod jobs;
mod packages;
mod release;
mod saving;
mod selftest;
mod selftest_hosts;
mod status;
mod stop;
