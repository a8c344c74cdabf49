//! Keeps the GPUs started while the self-test runs. Without persistence mode, each of its many readings
//! would start them all again, which takes seconds for each.

use super::runner::{Running, probe_command};
use super::setup::Setup;
use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::notes::{Notes, Sickness, Topic};
use crate::ledger::cordons;
use crate::nvidia::driver::Driver;
use crate::nvidia::gpus;

/// A GPU that hangs must not hold up the boot for long.
const MOST_EXTRA_TIMEOUTS: u32 = 2;

/// The GPUs stay started until the result is dropped. Whatever is wrong with the driver is left for a step to report.
pub fn keep(setup: &Setup) -> Option<Running> {
    let (mut probe, count) = start(setup).or_log("keep the GPUs started")?;
    let extra_timeouts = count.saturating_sub(1).min(MOST_EXTRA_TIMEOUTS);
    probe.extend_deadline(setup.config.nvml_timeout * extra_timeouts);
    probe.answer::<()>().or_log("start the GPUs");
    Some(probe)
}

/// Returns the probe, and how many GPUs it opens.
fn start(setup: &Setup) -> Result<(Running, u32)> {
    let config = &setup.config;
    let driver = Driver::find(&config.driver_root)?;
    let cordons = cordons::read(&config.data_dir)?;
    let mut command = probe_command(&driver, setup.config_file, "awake")?;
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
