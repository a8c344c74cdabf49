//! A container's start: the hook, the wrapper, and what they read of the driver.

mod debug_log;
mod discovery;
mod large_specs;
mod nvml_use;
mod precreate;
mod prepared;
mod requests;
mod runtime;
