//! Jobs, from their submission to their end.
//!
//! A waiting job is only a record in its user's queue. That user's one runner stands in the host's queue
//! for it, and launches it when its turn comes. From then on its own keeper waits for it, and records its
//! end. Each of them may be killed at any moment, because every step is one line of the queue's log.

pub mod change;
pub mod command;
mod container;
pub mod control;
mod ending;
pub mod env;
mod keeper;
mod launch;
mod notify;
pub mod rerun;
pub mod runner;
pub mod submit;
pub mod view;
pub mod wake;
