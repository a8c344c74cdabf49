//! `tfgpu release`.

use super::output::{self, Exit};
use crate::allocate::release::release;
use crate::error::Result;
use crate::host::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// The ID that tfgpu status shows, or at least its first four characters
    lease: String,
    /// Remove the lease even if its process is still running
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let released = release(config, &args.lease, args.force)?;
    output::print(format!("released {released}\n"))?;
    Ok(Exit::Success)
}
