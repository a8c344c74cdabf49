//! The share holds in a PID namespace, where older drivers cannot say what a process uses.

use super::kinds::{self, check_reach, fill};
use super::size::open_nvml;
use crate::commands::selftest::bench::Bench;
use crate::commands::selftest::cuda::{Cuda, Kind};
use crate::commands::selftest::findings::Outcome;
use crate::commands::selftest::probe::{self, answer};
use crate::error::{self, Context, Error};
use crate::host::logging::OrLog;
use crate::host::{namespace, programs};
use crate::model::units::Bytes;
use nvml_wrapper::enums::device::UsedGpuMemory;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::process::Command;

#[derive(Serialize, Deserialize)]
pub enum Finding {
    Filled {
        room: Bytes,
        reached: Bytes,
        /// NVML's figure for the process, if it has one under an ID that the process knows.
        measured: Option<Bytes>,
    },
    NoNamespace(String),
}

pub fn check(bench: &Bench) -> error::Result<Outcome> {
    let lease = bench.lease()?;
    match bench
        .start(&lease, "namespace", &[bench.gpu.uuid.0.as_ref()])?
        .answer()?
    {
        Finding::Filled {
            room,
            reached,
            measured,
        } => judge(room, reached, measured),
        Finding::NoNamespace(why) => Ok(Outcome::Skipped(format!(
            "no PID namespace is allowed ({why}): run this as root"
        ))),
    }
}

fn judge(room: Bytes, reached: Bytes, measured: Option<Bytes>) -> error::Result<Outcome> {
    check_reach(reached, room)?;
    let context = match measured.filter(|measured| *measured >= reached) {
        Some(measured) => format!(
            "NVML measures its context there at {}MiB",
            (measured - reached).whole_mib()
        ),
        None => "NVML cannot measure it there, so modules and stacks are not charged".into(),
    };
    Ok(Outcome::Passed(format!(
        "the share holds a process in a PID namespace, and {context}"
    )))
}

/// Only a child can be in the new namespace. That child gives the answer.
pub fn enter(uuid: &str) -> error::Result<()> {
    if let Err(why) = namespace::isolate_next_child() {
        return answer(Ok(Finding::NoNamespace(why.to_string())));
    }
    let mut command = Command::new(programs::own_path()?);
    command.args([probe::COMMAND, "first-process", uuid]);
    let status = command.status().context("run the probe in its namespace")?;
    if !status.success() {
        return Err(Error::host(format!("the probe ended with {status}")));
    }
    Ok(())
}

pub fn probe(uuid: &str) -> Result<Finding, String> {
    // Run by hand, it must not cover the host's `/proc`.
    if std::process::id() != 1 {
        return Err("this probe is not the first process of a namespace".into());
    }
    if let Err(why) = namespace::mount_proc() {
        return Ok(Finding::NoNamespace(why.to_string()));
    }
    let cuda = Cuda::on_first_gpu()?;
    Ok(Finding::Filled {
        room: cuda.memory()?.free,
        reached: kinds::total_of(&fill(&cuda, Kind::Plain)?),
        measured: own_use(uuid),
    })
}

fn own_use(uuid: &str) -> Option<Bytes> {
    let nvml = open_nvml().or_log("start NVML")?;
    let device = nvml.device_by_uuid(uuid).or_log("find the GPU")?;
    let processes = device
        .running_compute_processes()
        .or_log("list the GPU's processes")?;
    // Some drivers list a thread's ID.
    let own = processes
        .iter()
        .find(|process| Path::new(&format!("/proc/self/task/{}", process.pid)).exists())?;
    match own.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => Some(Bytes(bytes)),
        UsedGpuMemory::Unavailable => None,
    }
}
