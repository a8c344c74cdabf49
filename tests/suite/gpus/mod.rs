//! GPUs and drivers that are faulty or unusual.

mod mig;
mod sick_gpus;
mod sick_hosts;
