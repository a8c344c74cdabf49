//! Calls into NVML. They run only in a child process, under a deadline.

// These make calls that `nvml-wrapper` lacks.
#[allow(unsafe_code)]
mod health;
#[allow(unsafe_code)]
pub mod limits;
#[allow(unsafe_code)]
mod mig;
#[allow(unsafe_code)]
mod session;

pub mod faults;
pub mod query;
pub mod triage;
