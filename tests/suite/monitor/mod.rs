//! `tfgpu monitor`: history, usage and reclaiming.

mod durability;
mod engines;
mod forgery;
mod history;
mod quadlet;
mod rules;
mod service;
mod time_limits;
mod work_proof;
