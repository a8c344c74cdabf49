//! Plain values that every other layer shares. Nothing here does I/O or reads a clock.

pub mod closure;
pub mod driver;
pub mod episode;
pub mod fault;
pub mod gpu;
pub mod holder;
pub mod job;
pub mod lease;
pub mod outcome;
pub mod outsider;
pub mod pulse;
pub mod reclaim;
pub mod record;
pub mod request;
mod restart;
pub mod rules;
pub mod share;
pub mod snapshot;
pub mod state;
pub mod time;
pub mod units;
pub mod watch;
pub mod who;
pub mod word;
