//! `tfgpu status` and `tfgpu metrics`.

pub mod metrics;
pub mod table;
