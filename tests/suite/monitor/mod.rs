//! `tfgpu monitor`: history, usage and reclaiming.

mod durability;
mod engines;
mod forgery;
mod history;
mod idleness;
mod managed_memory;
mod outsiders;
mod quadlet;
mod rules;
mod sampling;
mod service;
mod time_limits;
mod work_proof;
