//! Bare programs, which take a lease as they start CUDA, and the shells that they run in.

mod commands;
mod failing_safe;
mod installing;
mod programs;
mod real_programs;
mod shells;

/// The client's complaint when CUDA says "no device".
const NO_DEVICE: &str = "gave 100";
