//! The commands that people type, and the ways to install them.

mod completions;
mod cordon;
mod demo;
mod detached;
mod doctor;
mod explain;
mod install;
mod jobs;
mod packages;
mod release;
mod selftest;
mod status;
mod stop;
