//! The driver's hard limit: where it can be had, and how it is put on a cgroup.

use super::cgroups::Controller;
use super::config::Config;
use super::driver::Driver;
use super::notes::{Notes, Topic};
use super::nvml::cap;
use super::nvml::cap::{Change, Rejection};
use crate::error::Error;
use crate::ledger::Holding;
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::rules::Enforce;
use std::{path::Path, time::Duration};

/// Says of each GPU whether it can be capped, or why not.
pub fn assess(inventory: &mut Inventory, driver: &Driver, config: &Config, notes: &Notes) {
    let controller = if inventory.has_cap_call {
        controller(driver, &config.cgroup_root)
    } else {
        Err(Fault::new(
            "the driver cannot cap memory before release 615",
            "upgrade it",
        ))
    };
    inventory.caps_outlive_cgroups = controller == Ok(Controller::Misc);
    let hosts_obstacle = controller
        .err()
        .or_else(|| failed_controller(config, notes));
    for gpu in &mut inventory.gpus {
        gpu.uncappable = hosts_obstacle.clone().or_else(|| obstacle(gpu, notes));
        gpu.cappable = gpu.uncappable.is_none() && config.enforce != Enforce::Off;
    }
}

fn controller(driver: &Driver, cgroup_root: &Path) -> Result<Controller, Fault> {
    let parameters = std::fs::read_to_string(driver.module_folder().join("params"));
    Controller::find(cgroup_root, &parameters.unwrap_or_default())
}

fn failed_controller(config: &Config, notes: &Notes) -> Option<Fault> {
    // Where a cap is required, one odd cgroup must not stop the containers that can have one.
    if config.enforce == Enforce::Require {
        return None;
    }
    let why: String = notes.read(Topic::FailedController)?;
    Some(Fault::new(
        format!("a cap has failed ({why})"),
        "mend that, and run tfgpu uncordon on any GPU",
    ))
}

fn obstacle(gpu: &Gpu, notes: &Notes) -> Option<Fault> {
    let index = gpu.index;
    // The last close of a GPU drops its caps, so one would be gone before the container ran.
    if gpu.persistent != Some(true) {
        return Some(Fault::new(
            format!("GPU {index} is not in persistence mode"),
            "start nvidia-persistenced",
        ));
    }
    let why: String = notes.read(Topic::FailedCap(&gpu.uuid))?;
    Some(Fault::new(
        format!("a cap has failed on GPU {index} ({why})"),
        format!("run tfgpu uncordon {index} to try it again"),
    ))
}

/// Why a cgroup's caps could not be changed.
pub enum Failure {
    Controller(Error),
    Driver(Error),
    Gpu(Rejection),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Controller(error) | Self::Driver(error) => f.write_str(&error.message()),
            Self::Gpu(Rejection { gpu, why }) => write!(f, "{why}, on {gpu}"),
        }
    }
}

/// A cgroup whose caps are to be changed, which takes root.
pub struct Cgroup<'a> {
    pub driver: &'a Driver,
    pub nvml_timeout: Duration,
    pub root: &'a Path,
    /// As `/proc/PID/cgroup` gives it.
    pub path: &'a str,
}

impl Cgroup<'_> {
    /// Caps it at each share.
    pub fn cap(&self, gpus: &[Holding]) -> Result<(), Failure> {
        self.change(gpus, |holding| Change::Set(holding.share))
    }

    /// Lifts any cap that it has inherited from an ended cgroup, whose kernel address it reuses.
    pub fn uncap(&self, gpus: &[Holding]) -> Result<(), Failure> {
        self.change(gpus, |_| Change::Clear)
    }

    fn change(&self, gpus: &[Holding], change: fn(&Holding) -> Change) -> Result<(), Failure> {
        let controller = controller(self.driver, self.root)
            .map_err(|fault| Failure::Driver(Error::host(fault.reason)))?;
        let folder = controller
            .enable(self.root, self.path)
            .map_err(Failure::Controller)?;
        let changes: Vec<_> = gpus
            .iter()
            .map(|holding| (&holding.uuid, change(holding)))
            .collect();
        match cap::apply(self.driver, self.nvml_timeout, &folder, &changes)
            .map_err(Failure::Driver)?
        {
            Some(rejection) => Err(Failure::Gpu(rejection)),
            None => Ok(()),
        }
    }
}
