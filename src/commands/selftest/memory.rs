//! Step 3: memory is attributed to its lease, and its room returns when the lease ends.

use super::bench::{Bench, TestLease};
use super::probe::BLOCK;
use super::runner::Running;
use crate::error::{Error, Result};
use crate::ledger::status::Status;
use crate::model::units::Bytes;
use std::time::{Duration, Instant};

/// How long the driver may take to give an ended process's memory back.
const RETURN_TIME: Duration = Duration::from_secs(10);

/// Returns the size of a CUDA context.
pub fn check(bench: &Bench) -> Result<Bytes> {
    let before = outside_use(bench)?;
    let context = measure_context(bench)?;

    let start = Instant::now();
    loop {
        // Other leases come and go on a busy host, but what ours left behind would count as outside use.
        let left = outside_use(bench)? - before;
        if left.0 < BLOCK.0 / 2 {
            return Ok(context);
        }
        if start.elapsed() > RETURN_TIME.min(bench.config().nvml_timeout) {
            return Err(Error::host(format!(
                "{left} did not return when the lease ended, unless a program outside tfgpu has just taken it"
            )));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn measure_context(bench: &Bench) -> Result<Bytes> {
    let lease = bench.lease()?;
    let mut command = bench.probe("hold")?;
    lease.equip(&mut command);
    let mut probe = Running::start(&mut command, bench.config().nvml_timeout)?;
    probe.answer::<()>()?;

    let used = use_of(bench, &lease)?;
    if used < BLOCK {
        return Err(Error::host(format!(
            "{BLOCK} was allocated, but tfgpu counts {used} against the lease"
        ))
        .with_remedy("run this in the host's PID namespace"));
    }
    Ok(used - BLOCK)
}

/// What the host's own NVML counts against a lease.
pub fn use_of(bench: &Bench, lease: &TestLease) -> Result<Bytes> {
    let status = status(bench)?;
    let id = &lease.record().id;
    let listed = status.leases.iter().find(|listed| listed.id == *id);
    Ok(listed
        .and_then(|lease| lease.gpus.first()?.used_bytes)
        .unwrap_or_default())
}

fn status(bench: &Bench) -> Result<Status> {
    let status = Status::read(bench.config())?;
    match status.error {
        Some(why) => Err(Error::host(why)),
        None => Ok(status),
    }
}

fn outside_use(bench: &Bench) -> Result<Bytes> {
    let gpu = status(bench)?
        .gpus
        .into_iter()
        .find(|gpu| gpu.uuid == bench.gpu.uuid);
    Ok(gpu
        .ok_or_else(|| Error::host(format!("{} has vanished", bench.gpu.uuid)))?
        .outside_bytes)
}
