//! Memory is attributed to its lease, and its room returns when the lease ends.

use super::numbers;
use crate::error::{Error, Result};
use crate::model::units::Bytes;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::protocol::BLOCK;
use crate::state::status::{GpuStatus, Status};
use std::time::{Duration, Instant};

/// How long the driver may take to give an ended process's memory back.
const RETURN_TIME: Duration = Duration::from_secs(10);

/// What the host's own NVML shows of a lease.
pub struct Use {
    pub bytes: Bytes,
    pub gauge: Gauge,
}

/// Where NVML cannot tell processes apart, the growth of the GPU's total stands for the lease's use.
#[derive(Clone, Copy, PartialEq)]
pub enum Gauge {
    Processes,
    QuietGpu,
    SharedGpu,
}

impl Use {
    /// Other people's work moves the GPU's total too, and a wrong figure is then nobody's fault.
    pub fn mismatch(&self, what: String) -> Error {
        match self.gauge {
            Gauge::Processes | Gauge::QuietGpu => Error::host(what),
            Gauge::SharedGpu => Error::no_room(format!(
                "other work on the GPU may have spoilt the measurement ({what})"
            )),
        }
    }
}

/// Returns the size of a CUDA context.
pub fn check(bench: &Bench) -> Result<Use> {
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
            return Err(context.mismatch(format!(
                "{left} did not return when the lease ended, unless a program outside tfgpu has just taken it"
            )));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn measure_context(bench: &Bench) -> Result<Use> {
    let lease = bench.lease()?;
    numbers::check_as_granted(bench, &lease)?;
    let mut probe = bench.start(&lease, "hold", &[])?;
    probe.answer::<()>()?;

    let used = use_of(bench, &lease)?;
    if used.bytes < BLOCK {
        return Err(used.mismatch(format!(
            "{BLOCK} was allocated, but NVML shows {}",
            used.bytes
        )));
    }
    Ok(Use {
        bytes: used.bytes - BLOCK,
        ..used
    })
}

/// The lease's processes must have a context.
pub fn use_of(bench: &Bench, lease: &TestLease) -> Result<Use> {
    let status = status(bench)?;
    let id = &lease.record().id;
    let listed = status.leases.iter().find(|listed| listed.id == *id);
    let bytes = listed
        .and_then(|lease| lease.gpus.first()?.used_bytes)
        .unwrap_or_default();
    let before = lease.gpu();
    if before.processes.is_some() && bytes > Bytes::ZERO {
        return Ok(Use {
            bytes,
            gauge: Gauge::Processes,
        });
    }
    let is_quiet = before.used <= bench.config().idle_below;
    Ok(Use {
        bytes: tested_gpu(bench, status)?.used_bytes - before.used,
        gauge: if is_quiet {
            Gauge::QuietGpu
        } else {
            Gauge::SharedGpu
        },
    })
}

fn status(bench: &Bench) -> Result<Status> {
    let status = Status::read(bench.config(), Scope::status(MayChange::OwnFiles))?;
    match status.error {
        Some(why) => Err(Error::host(why)),
        None => Ok(status),
    }
}

fn tested_gpu(bench: &Bench, status: Status) -> Result<GpuStatus> {
    let gpu = status
        .gpus
        .into_iter()
        .find(|gpu| gpu.uuid == bench.gpu.uuid);
    gpu.ok_or_else(|| Error::host(format!("{} has vanished", bench.gpu.uuid)))
}

fn outside_use(bench: &Bench) -> Result<Bytes> {
    Ok(tested_gpu(bench, status(bench)?)?.outside_bytes)
}
