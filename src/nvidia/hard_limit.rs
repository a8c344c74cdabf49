//! The driver's hard limit: where it can be had, and how it is put on a cgroup.

use super::driver::Driver;
use super::nvml::limits::{self, Change};
use crate::host::cgroups::Controller;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::notes::{Notes, Topic};
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::lease::GpuShare;
use crate::model::rules::Enforce;
use std::fs;

pub use limits::LimitFailure;

/// Records on each GPU whether it can have a hard limit, or why not.
pub fn assess(inventory: &mut Inventory, driver: &Driver, config: &Config) {
    let notes = Notes::of(config);
    let controller = if inventory.has_limit_call {
        controller(driver, config)
    } else {
        Err(Fault::new(
            "the driver cannot limit memory before release 615",
            "upgrade it",
        ))
    };
    inventory.limits_outlive_cgroups = controller == Ok(Controller::Misc);
    let of_host = controller
        .err()
        .or_else(|| failed_controller(config, &notes));
    for gpu in &mut inventory.gpus {
        gpu.hard_limit_obstacle = match gpu.mig {
            Some(_) => Some(Fault::new(
                "a share of a MIG device cannot have one",
                "ask for the whole device",
            )),
            None => of_host.clone().or_else(|| obstacle_of_gpu(gpu, &notes)),
        };
        gpu.hard_limit_ready = gpu.hard_limit_obstacle.is_none() && config.enforce != Enforce::Off;
    }
}

fn controller(driver: &Driver, config: &Config) -> Result<Controller, Fault> {
    let parameters = fs::read_to_string(driver.module_folder().join("params"));
    let parameters = parameters.or_log("read the kernel module's parameters");
    Controller::find(&config.cgroup_root, &parameters.unwrap_or_default())
}

fn failed_controller(config: &Config, notes: &Notes) -> Option<Fault> {
    // Where a limit is required, one odd cgroup must not stop the containers that can have one.
    if config.enforce == Enforce::Require {
        return None;
    }
    let why: String = notes.read(Topic::FailedController)?;
    Some(Fault::new(
        format!("a hard limit has failed ({why})"),
        "fix that, and run tfgpu uncordon on any GPU",
    ))
}

fn obstacle_of_gpu(gpu: &Gpu, notes: &Notes) -> Option<Fault> {
    let index = gpu.index;
    // The last close of a GPU drops its limits, so one would be gone before the container ran.
    if gpu.persistent != Some(true) {
        return Some(Fault::new(
            format!("GPU {index} is not in persistence mode"),
            "start nvidia-persistenced",
        ));
    }
    let why: String = notes.read(Topic::FailedLimit(&gpu.uuid))?;
    Some(Fault::new(
        format!("a hard limit has failed on GPU {index} ({why})"),
        format!("run tfgpu uncordon {index} to try it again"),
    ))
}

/// Limits a cgroup to each share. `cgroup` is its path as `/proc/PID/cgroup` gives it. This takes root.
pub fn set(config: &Config, cgroup: &str, gpus: &[GpuShare]) -> Result<(), LimitFailure> {
    change(config, cgroup, gpus, |gpu| Change::Set(gpu.share))
}

/// Lifts any limit that a cgroup has inherited from an ended one, whose kernel address it reuses.
pub fn clear(config: &Config, cgroup: &str, gpus: &[GpuShare]) -> Result<(), LimitFailure> {
    change(config, cgroup, gpus, |_| Change::Clear)
}

fn change(
    config: &Config,
    cgroup: &str,
    gpus: &[GpuShare],
    how: fn(&GpuShare) -> Change,
) -> Result<(), LimitFailure> {
    let driver = Driver::find(&config.driver_root).map_err(LimitFailure::Driver)?;
    let controller =
        controller(&driver, config).map_err(|fault| LimitFailure::Driver(fault.into()))?;
    let folder = controller
        .enable(&config.cgroup_root, cgroup)
        .map_err(LimitFailure::Controller)?;
    let changes: Vec<_> = gpus.iter().map(|gpu| (&gpu.uuid, how(gpu))).collect();
    limits::apply(&driver, config.nvml_timeout, &folder, &changes)
}
