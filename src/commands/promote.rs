//! `tfgpu promote`.

use super::output::{self, Exit};
use crate::allocate::promote::promote;
use crate::error::Result;
use crate::host::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// The ID that tfgpu status shows, or at least its first four characters
    id: String,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    output::print(promote(config, &args.id)? + "\n")?;
    Ok(Exit::Success)
}
