//! `tfgpu release`.

use super::output::{self, Exit};
use crate::allocate::release::release;
use crate::error::Result;
use crate::host::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// Its ID, or at least four characters of it, as status shows
    lease: String,
    /// Even if its process is running
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let released = release(config, &args.lease, args.force)?;
    output::print(format!("released {released}\n"))?;
    Ok(Exit::Success)
}
