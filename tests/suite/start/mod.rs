//! A container's start: the hook, the wrapper, and what they read of the driver.

mod discovery;
mod nvml_use;
mod precreate;
mod runtime;
