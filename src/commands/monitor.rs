//! `tfgpu monitor`.

use super::config_file::ConfigFile;
use super::output::{self, Exit};
use crate::allocate::lookup;
use crate::error::{Error, Result};
use crate::host::config::{Config, ConfigChanges};
use crate::host::logging::OrLog;
use crate::host::{clock, logging};
use crate::monitor::{self, Monitor, Reviver};
use crate::text::span;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Args {
    /// Take one sample, act on it, and exit
    #[arg(long)]
    once: bool,
    /// With --once, print what would be stopped, and change nothing
    #[arg(long, requires = "once")]
    dry_run: bool,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let config = file.load()?;
    if args.dry_run {
        return dry_run(&config);
    }
    let mut monitor = Monitor::start(config)?;
    if !args.once {
        serve(monitor, file);
    }
    let faults = monitor.once();
    report(&faults, &[]);
    Ok(Exit::of_check(faults.is_empty()))
}

fn dry_run(config: &Config) -> Result<Exit> {
    let forecast = monitor::forecast(config)?;
    let now = clock::uptime_micros();
    let mut text = String::new();
    for (entry, warning) in &forecast.warned {
        let lease = lookup::describe(entry);
        let action = match warning.time_left(now) {
            Some(Duration::ZERO) => format!("stop {lease} now"),
            Some(left) => format!("stop {lease} in {}", span(left)),
            None => format!("only warn {lease}"),
        };
        text += &format!("would {action}, because {}\n", warning.reason);
    }
    if text.is_empty() {
        text += "Nothing would be stopped.\n";
    }
    output::print(text)?;
    forecast.driver_fault.map_or(Ok(Exit::Success), Err)
}

fn serve(mut monitor: Monitor, file: &ConfigFile) -> ! {
    let mut changes = ConfigChanges::of(file.named());
    let mut reviver = Reviver::default();
    let mut listener = None;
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
        if listener.is_none() {
            listener = monitor.listen().or_log("listen for users");
        }
        faults.extend(reviver.revive(&monitor.config).err());
        faults.extend(monitor.round());
        report(&faults, &known_faults);
        known_faults = faults;
        monitor.serve_until(listener.as_ref(), start + monitor.config.sample_interval());
    }
}

/// A fault that lasts is logged once.
fn report(faults: &[Error], known: &[Error]) {
    for fault in faults.iter().filter(|fault| !known.contains(fault)) {
        logging::stderr(fault.for_user());
    }
}
