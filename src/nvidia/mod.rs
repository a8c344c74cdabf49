//! NVIDIA's driver: what NVML says of the GPUs, the driver's files, and the limits that hold work to a share.

pub mod cap_library;
pub mod driver;
pub mod gpus;
pub mod hard_limit;
pub mod nvml;
pub mod work_proof;
