//! A job's GPU numbers lead to its own GPU, with the library and without it.

use crate::error::{Error, Result};
use crate::model::gpu::GpuUuid;
use crate::model::request::visible;
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::findings::Outcome;
use crate::selftest::runner::Running;
use crate::text::join;
use std::process::Command;

/// Every other step relies on this, and would otherwise allocate on someone else's GPU.
pub fn check_as_granted(bench: &Bench, lease: &TestLease) -> Result<()> {
    let mut command = bench.probe("cuda-gpus")?;
    lease.equip(&mut command);
    expect_own(bench, "the job's own variable", &mut command)
}

/// The bench must have the capping library, which does the translating.
pub fn check_translation(bench: &Bench) -> Result<Outcome> {
    let lease = bench.lease()?;
    for (probe, how) in [
        ("cuda-gpus", "CUDA_VISIBLE_DEVICES=0"),
        ("first-in-nvml", "NVML's index 0"),
    ] {
        let mut command = bench.probe(probe)?;
        lease.equip(&mut command);
        expect_own(bench, how, command.env(visible::VARIABLE, "0"))?;
    }
    Ok(Outcome::Passed(format!(
        "in a job, the number 0 means the granted GPU {} to CUDA and to NVML",
        bench.gpu.index
    )))
}

pub fn expect_own(bench: &Bench, how: &str, probe: &mut Command) -> Result<()> {
    let seen: Vec<GpuUuid> = Running::start(probe, bench.config().nvml_timeout)?.answer()?;
    let own = &bench.gpu.uuid;
    if seen == [own.clone()] {
        return Ok(());
    }
    Err(Error::host(format!(
        "{own} was granted, but {how} gives {}",
        join(seen, " and ")
    )))
}
