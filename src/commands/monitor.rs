//! `tfgpu monitor`.

use super::config_file::ConfigFile;
use super::output::Exit;
use crate::allocate::monitor::Monitor;
use crate::error::{Error, Result};
use crate::host::config::{Config, ConfigChanges};
use crate::host::logging;
use std::thread;
use std::time::Instant;

#[derive(clap::Args)]
pub struct Args {
    /// Take one sample, act on it, and exit
    #[arg(long)]
    once: bool,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let config = file.load()?;
    let mut monitor = Monitor::start(config)?;
    if !args.once {
        serve(monitor, file);
    }
    let faults = monitor.round();
    report(&faults, &[]);
    Ok(Exit::of_check(faults.is_empty()))
}

fn serve(mut monitor: Monitor, file: &ConfigFile) -> ! {
    let mut changes = ConfigChanges::of(file.named());
    let mut known_faults = Vec::new();
    loop {
        let start = Instant::now();
        if let Some(config) = changes.check() {
            monitor.config = Config {
                state_dir: monitor.config.state_dir.clone(),
                data_dir: monitor.config.data_dir.clone(),
                ..config
            };
        }
        let mut faults = Vec::from_iter(monitor.promise_next_round().err());
        faults.extend(monitor.round());
        report(&faults, &known_faults);
        known_faults = faults;
        thread::sleep(
            monitor
                .config
                .monitor_interval
                .saturating_sub(start.elapsed()),
        );
    }
}

/// A fault that lasts is logged once.
fn report(faults: &[Error], known: &[Error]) {
    for fault in faults.iter().filter(|fault| !known.contains(fault)) {
        logging::stderr(fault.for_user());
    }
}
