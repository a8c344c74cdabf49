//! The probes that open the GPUs, and say how CUDA and NVML show them.

use super::cuda::Cuda;
use super::{Parent, open_nvml};
use crate::error::{self, Context};
use crate::host::config::Config;
use crate::model::gpu::GpuUuid;
use crate::model::units::Bytes;
use crate::nvidia::driver::Driver;
use crate::selftest::protocol::Sizes;
use nvml_wrapper::error::NvmlError;

/// `hidden` has the minors of the GPUs that must stay closed.
pub fn keep_open(parent: &Parent, config: &Config, hidden: &[u32]) -> error::Result<()> {
    let driver = Driver::find(&config.driver_root)?;
    driver
        .hide_gpus(hidden.iter().copied())
        .context("hide GPUs")?;
    parent.answer_and_wait(open_nvml().map(drop).map_err(|error| error.to_string()))
}

pub fn in_cuda() -> Result<Vec<GpuUuid>, String> {
    Cuda::start()?.gpus()
}

pub fn first_in_nvml() -> Result<Vec<GpuUuid>, String> {
    let first = open_nvml().and_then(|nvml| nvml.device_by_index(0)?.uuid());
    Ok(vec![GpuUuid(
        first.map_err(|error| format!("NVML failed: {error}"))?,
    )])
}

pub fn sizes(uuid: &str) -> Result<Sizes, String> {
    Ok(vec![
        ("cuDeviceTotalMem".into(), Cuda::start()?.device_size()?),
        ("cuMemGetInfo".into(), Cuda::on_first_gpu()?.memory()?.total),
        (
            "NVML".into(),
            size_in_nvml(uuid).map_err(|error| format!("NVML failed: {error}"))?,
        ),
    ])
}

fn size_in_nvml(uuid: &str) -> Result<Bytes, NvmlError> {
    let nvml = open_nvml()?;
    Ok(Bytes(nvml.device_by_uuid(uuid)?.memory_info()?.total))
}
