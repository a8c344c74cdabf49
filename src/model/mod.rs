//! Plain values that every other layer shares. Nothing here does I/O or reads a clock.

pub mod driver;
pub mod fault;
pub mod gpu;
pub mod lease;
pub mod record;
pub mod request;
pub mod rules;
pub mod snapshot;
pub mod state;
pub mod units;
pub mod who;
