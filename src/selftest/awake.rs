//! Keeps the GPUs started while the self-test runs. Without persistence mode, each of its many readings
//! would start them all again, which takes seconds for each.

use super::library::open_nvml;
use super::probe::{self, answer, wait};
use super::runner::Running;
use crate::commands::config_file::ConfigFile;
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::notes::{Notes, Sickness, Topic};
use crate::ledger::cordons;
use crate::nvidia::driver::Driver;
use crate::nvidia::gpus;

/// A GPU that hangs must not hold up the boot for long.
const MOST_EXTRA_TIMEOUTS: u32 = 2;

/// It lasts until the result is dropped. Whatever is wrong with the driver is left for a step to report.
pub fn keep(config: &Config, file: &ConfigFile) -> Option<Running> {
    let (mut probe, count) = start(config, file).or_log("keep the GPUs started")?;
    probe.extend_deadline(config.nvml_timeout * count.saturating_sub(1).min(MOST_EXTRA_TIMEOUTS));
    probe.answer::<()>().or_log("start the GPUs");
    Some(probe)
}

/// Returns the probe, and how many GPUs it opens.
fn start(config: &Config, file: &ConfigFile) -> Result<(Running, u32)> {
    let driver = Driver::find(&config.driver_root)?;
    let cordons = cordons::read(&config.data_dir)?;
    let mut command = probe::command(&driver, file.named(), "awake")?;
    let mut count = 0;
    for gpu in gpus::roster(&driver, config)?.present {
        let is_sick = Notes::of(config)
            .read::<Sickness>(Topic::Sick(&gpu.pci))
            .is_some();
        // An open GPU cannot be reset.
        if is_sick || cordons.singles_out(&gpu.uuid_or_empty()) {
            command.arg(gpu.minor.to_string());
        } else {
            count += 1;
        }
    }
    Ok((Running::start(&mut command, config.nvml_timeout)?, count))
}

pub fn probe(file: &ConfigFile, hidden: &[u32]) -> Result<()> {
    let driver = Driver::find(&file.load()?.driver_root)?;
    driver
        .hide_gpus(hidden.iter().copied())
        .context("hide GPUs")?;
    answer(open_nvml().map(drop).map_err(|error| error.to_string()))?;
    wait();
    Ok(())
}
