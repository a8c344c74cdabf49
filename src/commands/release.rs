//! `tfgpu release`.

use super::output::{self, Exit};
use crate::allocate::release::release;
use crate::error::Result;
use crate::host::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// Its ID, or the start of that, as status shows
    lease: String,
    /// Even if its process is running
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let id = release(config, &args.lease, args.force)?;
    output::print(format!("released {id}\n"))?;
    Ok(Exit::Success)
}
