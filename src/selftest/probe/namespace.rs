//! The probe that fills its share as the first process of a PID namespace.

use super::cuda::Cuda;
use super::memory::take_the_rest;
use super::{Parent, open_nvml};
use crate::error::{self, Context, Error};
use crate::host::logging::OrLog;
use crate::host::{namespace, programs};
use crate::model::units::Bytes;
use crate::selftest::protocol::{COMMAND, InNamespace};
use nvml_wrapper::enums::device::UsedGpuMemory;
use std::path::Path;
use std::process::Command;

/// Only a child can be in the new namespace. That child gives the answer.
pub fn enter(parent: &Parent, uuid: &str) -> error::Result<()> {
    if let Err(why) = namespace::isolate_next_child() {
        return parent.answer(Ok(InNamespace::NoNamespace(why.to_string())));
    }
    let mut command = Command::new(programs::own_path()?);
    command.args([COMMAND, "first-process", uuid]);
    let status = command.status().context("run the probe in its namespace")?;
    if !status.success() {
        return Err(Error::host(format!("the probe ended with {status}")));
    }
    Ok(())
}

pub fn fill(uuid: &str) -> Result<InNamespace, String> {
    // Run by hand, this probe must not cover the host's `/proc`.
    if std::process::id() != 1 {
        return Err("this probe is not the first process of a namespace".into());
    }
    if let Err(why) = namespace::mount_proc() {
        return Ok(InNamespace::NoNamespace(why.to_string()));
    }
    let cuda = Cuda::on_first_gpu()?;
    Ok(InNamespace::Filled {
        room: cuda.memory()?.free,
        reached: take_the_rest(&cuda)?,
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
