//! `tfgpu extend`.

use super::output::{self, Exit};
use crate::allocate::lookup::Known;
use crate::allocate::time_limit::{self, Change};
use crate::error::Result;
use crate::host::config::Config;
use crate::ledger::Ledger;
use crate::model::lease::State;
use crate::model::units::Wait;

#[derive(clap::Args)]
pub struct Args {
    /// The name or ID of a job or container. A sweep's name means its running jobs
    job: String,
    /// The time to add, such as 30m or 8h. Root may give forever
    #[arg(value_parser = Wait::parse)]
    time: Wait,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let known = Known::read(&Ledger::of(config))?;
    let leases = known.find_leases(&args.job, |lease| lease.state != State::Waiting)?;
    output::print_each(leases.iter().map(|id| match args.time {
        Wait::For(extra) => time_limit::change(config, id, Change::Add(extra)),
        Wait::Forever => time_limit::lift(config, id),
    }))
}
