//! `tfgpu status` and `tfgpu metrics`.

pub mod metrics;
pub mod table;

use super::output::{self, Exit};
use crate::error::Result;
use crate::host::config::Config;
use crate::ledger::status::Status;
use crate::model::units;
use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON; with --watch, one line each time
    #[arg(long)]
    json: bool,
    /// Repeat at this interval [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    #[arg(num_args = 0..=1, default_missing_value = "2s")]
    watch: Option<Duration>,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    if let Some(interval) = args.watch {
        loop {
            print_update(&Status::read(config)?, args.json)?;
            thread::sleep(interval);
        }
    }
    let status = Status::read(config)?;
    if args.json {
        output::print_json(&status)?;
    } else {
        output::print_painted(&table::render(&status))?;
    }
    Ok(Exit::of_check(status.error.is_none()))
}

fn print_update(status: &Status, json: bool) -> Result<()> {
    if json {
        return output::print_json_line(status);
    }
    let table = table::render(status);
    if !io::stdout().is_terminal() {
        return output::print_painted(&(table + "\n"));
    }
    output::print(CLEAR_SCREEN)?;
    output::print_painted(&table)
}
