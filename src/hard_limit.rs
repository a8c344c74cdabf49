//! The driver's hard limit: where it can be had, and how it is put on a cgroup.

use crate::cgroups::Controller;
use crate::config::{Config, Enforce};
use crate::driver::Driver;
use crate::error::{Error, Result};
use crate::inventory::cap::{self, Change, Rejection};
use crate::inventory::{Fault, Gpu, Inventory};
use crate::ledger::{Holding, Note, Trouble};
use crate::text::excerpt;
use std::{path::Path, time::Duration};

/// Says of each GPU whether it can be capped, or why not.
pub fn assess(inventory: &mut Inventory, driver: &Driver, config: &Config, notes: &[Note]) {
    let controller = if inventory.has_cap_call {
        controller(driver, &config.cgroup_root)
    } else {
        Err(Fault::new("the driver cannot cap memory before release 615", "upgrade it"))
    };
    inventory.caps_outlive_cgroups = controller == Ok(Controller::Misc);
    for gpu in &mut inventory.gpus {
        gpu.uncappable = controller.clone().err().or_else(|| obstacle(gpu, notes));
        gpu.cappable = gpu.uncappable.is_none() && config.enforce != Enforce::Off;
    }
}

fn controller(driver: &Driver, cgroup_root: &Path) -> std::result::Result<Controller, Fault> {
    let parameters = std::fs::read_to_string(driver.module_folder().join("params"));
    Controller::find(cgroup_root, &parameters.unwrap_or_default())
}

fn obstacle(gpu: &Gpu, notes: &[Note]) -> Option<Fault> {
    let index = gpu.index;
    // The last close of a GPU drops its caps, so one would be gone before the container ran.
    if gpu.persistent != Some(true) {
        return Some(Fault::new(
            format!("GPU {index} is not in persistence mode"),
            "start nvidia-persistenced",
        ));
    }
    notes.iter().filter(|note| note.gpu == gpu.uuid.0).find_map(|note| {
        let Trouble::CapFailed(why) = &note.trouble else { return None };
        Some(Fault::new(
            format!("a cap has failed on GPU {index} ({})", excerpt(why)),
            format!("run tfgpu uncordon {index} to try it again"),
        ))
    })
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
    pub fn cap(&self, gpus: &[Holding]) -> Result<Option<Rejection>> {
        self.change(gpus, |holding| Change::Set(holding.share))
    }

    /// Lifts any cap that it has inherited from an ended cgroup, whose kernel address it reuses.
    pub fn uncap(&self, gpus: &[Holding]) -> Result<Option<Rejection>> {
        self.change(gpus, |_| Change::Clear)
    }

    fn change(&self, gpus: &[Holding], change: fn(&Holding) -> Change) -> Result<Option<Rejection>> {
        let controller = controller(self.driver, self.root).map_err(|fault| Error::host(fault.reason))?;
        let folder = controller.enable(self.root, self.path)?;
        let changes: Vec<_> = gpus.iter().map(|holding| (&holding.uuid, change(holding))).collect();
        cap::apply(self.driver, self.nvml_timeout, &folder, &changes)
    }
}
