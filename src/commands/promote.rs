//! `tfgpu promote`.

use super::output::{self, Exit};
use crate::allocate::promote::promote;
use crate::error::Result;
use crate::host::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// The waiting job's ID, or at least four characters of it
    id: String,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    output::print(promote(config, &args.id)? + "\n")?;
    Ok(Exit::Success)
}
