//! CUDA, NVML and `nvidia-smi` report the share as the GPU's size, and a kernel runs in a capped container.

use crate::commands::selftest::bench::{Bench, TestLease};
use crate::commands::selftest::cuda::Cuda;
use crate::commands::selftest::findings::Outcome;
use crate::commands::selftest::sandbox::Sight;
use crate::commands::selftest::{container, inventory};
use crate::error::{self, Error};
use crate::model::driver::NVML;
use crate::model::units::Bytes;
use crate::text::excerpt;
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use std::mem::ManuallyDrop;

/// Each call that gives the GPU's size, with its answer.
type Sizes = Vec<(String, Bytes)>;

pub fn check(bench: &Bench) -> error::Result<Outcome> {
    let share = check_sizes(bench, &bench.lease()?)?;
    let place = match container::check(bench)? {
        Outcome::Passed(_) => "in a container",
        Outcome::Skipped(_) | Outcome::Failed(_) => "as a job",
    };
    Ok(Outcome::Passed(format!(
        "the GPU's size is given as the share of {share}, and a kernel gives the right answer {place}"
    )))
}

/// Returns the share.
fn check_sizes(bench: &Bench, lease: &TestLease) -> error::Result<Bytes> {
    let share = lease.share();
    let sizes: Sizes = bench
        .start(lease, "size", &[bench.gpu.uuid.0.as_ref()])?
        .answer()?;
    if let Some((call, size)) = sizes.iter().find(|(_, size)| *size != share) {
        return Err(Error::host(format!(
            "{call} gives {size} as the GPU's size, not the share of {share}"
        )));
    }
    bench.start(lease, "kernel", &[])?.answer::<Sight>()?;
    check_smi(bench, lease)?;
    Ok(share)
}

fn check_smi(bench: &Bench, lease: &TestLease) -> error::Result<()> {
    let Some(smi) = bench.driver.program("nvidia-smi") else {
        return Ok(());
    };
    let mut command = inventory::smi_command(&smi, &bench.driver, "--query-gpu=uuid,memory.total");
    lease.equip(&mut command);
    let listing = inventory::run_smi(&mut command, bench.config())?;
    let expected = format!("{}, {}", bench.gpu.uuid, lease.share().whole_mib());
    if listing.lines().any(|line| line == expected) {
        return Ok(());
    }
    Err(Error::host(format!(
        "nvidia-smi does not give the share of {} as the GPU's size: {}",
        lease.share(),
        excerpt(&listing)
    )))
}

pub fn probe(uuid: &str) -> Result<Sizes, String> {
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

/// By name, as a workload does. It is never shut down, because `Nvml`'s `Drop` can panic.
pub fn open_nvml() -> Result<ManuallyDrop<Nvml>, NvmlError> {
    Nvml::builder()
        .lib_path(NVML.as_ref())
        .init()
        .map(ManuallyDrop::new)
}
