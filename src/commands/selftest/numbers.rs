//! A job's GPU numbers lead to its own GPU, with the library and without it.

use super::bench::{Bench, TestLease};
use super::cuda::Cuda;
use super::findings::Outcome;
use super::library::open_nvml;
use super::runner::Running;
use crate::error::{self, Error};
use crate::model::gpu::GpuUuid;
use crate::model::request::visible;
use crate::text::join;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Seen {
    in_cuda: Vec<GpuUuid>,
    first_in_nvml: GpuUuid,
}

/// Every other step relies on this, and would otherwise allocate on someone else's GPU.
pub fn check_as_granted(bench: &Bench, lease: &TestLease) -> error::Result<()> {
    expect_own(
        bench,
        "the job's own variable",
        &look(bench, lease, None)?.in_cuda,
    )
}

/// It needs the library.
pub fn check_translation(bench: &Bench) -> error::Result<Outcome> {
    let seen = look(bench, &bench.lease()?, Some("0"))?;
    expect_own(bench, "CUDA_VISIBLE_DEVICES=0", &seen.in_cuda)?;
    expect_own(bench, "NVML's index 0", &[seen.first_in_nvml])?;
    Ok(Outcome::Passed(format!(
        "in a job, the number 0 means the granted GPU {} to CUDA and to NVML",
        bench.gpu.index
    )))
}

fn expect_own(bench: &Bench, how: &str, seen: &[GpuUuid]) -> error::Result<()> {
    let own = &bench.gpu.uuid;
    if seen == [own.clone()] {
        return Ok(());
    }
    Err(Error::host(format!(
        "{own} was granted, but {how} gives {}",
        join(seen, " and ")
    )))
}

/// `choice` is what the program sets its variable to, if it does.
fn look(bench: &Bench, lease: &TestLease, choice: Option<&str>) -> error::Result<Seen> {
    let mut command = bench.probe("numbers")?;
    lease.equip(&mut command);
    if let Some(choice) = choice {
        command.env(visible::VARIABLE, choice);
    }
    Running::start(&mut command, bench.config().nvml_timeout)?.answer()
}

pub fn probe() -> Result<Seen, String> {
    let first = open_nvml().and_then(|nvml| nvml.device_by_index(0)?.uuid());
    Ok(Seen {
        in_cuda: Cuda::start()?.gpus()?,
        first_in_nvml: GpuUuid(first.map_err(|error| format!("NVML failed: {error}"))?),
    })
}
