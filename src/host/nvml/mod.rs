//! Calls into NVML, which run in a child process under a deadline.

pub mod cap;
pub mod child;
pub mod health;
pub mod query;
pub mod session;
pub mod triage;
