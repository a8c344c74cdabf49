//! `tfgpu prepare` writes what only root can, so that rootless containers find it there.

use super::output::{self, Exit};
use crate::error::Result;
use crate::host::config::Config;
use crate::ledger::Ledger;
use crate::nvidia::driver::{Driver, prepared};
use crate::nvidia::gpus::{GpuSource, MayChange, Scope};
use crate::state::reader::Reader;
use std::path::Path;

pub fn run(config: &Config) -> Result<Exit> {
    let driver = Driver::find(&config.driver_root)?;
    let reader = Reader::with_gpus(config, GpuSource::Driver(driver.clone()));
    // Reading the GPUs makes their nodes, and writes the capping library if that is on.
    let inventory = reader.inventory(Scope::queue(MayChange::OwnFilesAndNodes))?;
    let version = &inventory.driver_version;
    let files = reader.gpus.shared_parts(config, version)?.files;
    driver.modeset_node(config.nvml_timeout);
    for gpu in &inventory.gpus {
        driver.capability_nodes(gpu, config.nvml_timeout)?;
    }

    let folder = prepared::find_or_make(&config.data_dir, version, &files);
    remove_unused_drivers(config, folder.as_deref().ok())?;
    output::print(match folder {
        Ok(folder) => format!("driver {version} is ready in {}\n", folder.display()),
        Err(error) => {
            format!("driver {version} is ready, and will be mounted file by file ({error})\n")
        }
    })?;
    Ok(Exit::Success)
}

/// Nothing is removed while a container runs, because it may have any driver's directory mounted.
pub fn remove_unused_drivers(config: &Config, kept: Option<&Path>) -> Result<()> {
    let snapshot = Ledger::at(&config.state_dir).snapshot()?;
    if snapshot
        .living
        .iter()
        .all(|entry| entry.lease.holder().is_run())
    {
        prepared::remove_all_but(&config.data_dir, kept);
    }
    Ok(())
}
