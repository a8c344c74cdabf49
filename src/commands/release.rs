//! `tfgpu release`.

use super::output::{self, Exit};
use crate::allocate::lookup::Known;
use crate::allocate::release::release;
use crate::error::Result;
use crate::host::config::Config;
use crate::ledger::Ledger;

#[derive(clap::Args)]
pub struct Args {
    /// The name or ID that tfgpu status shows
    lease: String,
    /// Remove the lease even if its process is still running
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let known = Known::read(&Ledger::of(config))?;
    let leases = known.find_leases(&args.lease, |_| true)?;
    let released = leases.iter().map(|id| release(config, id, args.force));
    output::print_each(released.map(|lease| Ok(format!("released {}", lease?))))
}
