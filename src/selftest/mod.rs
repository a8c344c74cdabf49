//! Proves tfgpu on this host's own GPU, with no engine and no compiler.
//!
//! `steps` runs in the process that the user started, and `probe` in its children. Neither imports the
//! other: `protocol` has all that they share.

mod anonymity;
mod awake;
mod bench;
mod facts;
mod findings;
pub mod probe;
pub mod protocol;
mod renewal;
mod runner;
mod setup;
mod step_names;
mod steps;

pub use anonymity::Audience;
pub use findings::{Event, Findings, Outcome, Step};
pub use renewal::{Attendance, Renewal};
pub use setup::Setup;
pub use steps::{Trial, run};
