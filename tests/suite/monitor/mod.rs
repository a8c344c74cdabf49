//! `tfgpu monitor`: history, usage and reclaiming.

mod durability;
mod history;
