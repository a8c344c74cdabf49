//! `tfgpu extend`.

use super::output::{self, Exit};
use crate::allocate::time_limit;
use crate::error::Result;
use crate::host::config::Config;
use crate::model::units;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// The ID that tfgpu status shows, or at least its first four characters
    id: String,
    /// The time to add, such as 30m or 8h
    #[arg(value_parser = units::duration)]
    time: Duration,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    output::print(time_limit::extend(config, &args.id, args.time)? + "\n")?;
    Ok(Exit::Success)
}
