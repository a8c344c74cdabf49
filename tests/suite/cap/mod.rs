//! The capping library.

mod containers;
mod jobs;
mod kinds;
mod linking;
mod moves;
mod peaks;
mod proof;
mod renewal;
mod stress;
