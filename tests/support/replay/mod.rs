//! Streams of requests, replayed through tfgpu's own decisions and through a real scheduler.

pub mod cluster;
pub mod real;
pub mod server;
#[allow(dead_code, reason = "only the benchmarks read files")]
pub mod trace;
