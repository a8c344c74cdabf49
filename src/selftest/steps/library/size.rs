//! CUDA, NVML and `nvidia-smi` report the share as the GPU's size, and a kernel runs in a capped container.

use crate::error::{Error, Result};
use crate::model::units::Bytes;
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::findings::Outcome;
use crate::selftest::protocol::{Sight, Sizes};
use crate::selftest::steps::{container, inventory};
use crate::text::excerpt;

pub fn check(bench: &Bench) -> Result<Outcome> {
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
fn check_sizes(bench: &Bench, lease: &TestLease) -> Result<Bytes> {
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

fn check_smi(bench: &Bench, lease: &TestLease) -> Result<()> {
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
