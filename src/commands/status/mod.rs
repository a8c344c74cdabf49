//! `tfgpu status` and `tfgpu metrics`.

mod gpus;
pub mod metrics;
pub mod table;

use super::output::{self, Exit};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::model::units;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::state::status::Status;
use rustix::termios::tcgetwinsize;
use std::io;
use std::thread;
use std::time::Duration;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const CUT_LONG_LINES: &str = "\x1b[?7l";
const WRAP_LONG_LINES: &str = "\x1b[?7h";

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON. With --watch, each update is one line
    #[arg(long)]
    json: bool,
    /// List only your own leases and waiting jobs
    #[arg(long)]
    mine: bool,
    /// Update the status at this interval [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    #[arg(num_args = 0..=1, default_missing_value = "2s")]
    watch: Option<Duration>,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    if let Some(interval) = args.watch {
        loop {
            print_update(&read(args, config)?, args.json)?;
            thread::sleep(interval);
        }
    }
    let status = read(args, config)?;
    if args.json {
        output::print_json(&status)?;
    } else {
        output::print_painted(&table::render(&status))?;
    }
    Ok(Exit::of_check(status.error.is_none()))
}

fn read(args: &Args, config: &Config) -> Result<Status> {
    let scope = match args.watch {
        Some(_) => Scope::watch(MayChange::OwnFiles),
        None => Scope::status(MayChange::OwnFiles),
    };
    let mut status = Status::read(config, scope)?;
    if args.mine {
        status.keep_only(Identity::current().uid());
    }
    Ok(status)
}

fn print_update(status: &Status, json: bool) -> Result<()> {
    if json {
        return output::print_json_line(status);
    }
    let Ok(window) = tcgetwinsize(io::stdout()) else {
        return output::print_painted(&(table::render(status) + "\n"));
    };
    let table = match usize::from(window.ws_row) {
        // A serial line has no size.
        0 => table::render(status),
        // The last row is for the cursor.
        rows => table::render_within(status, rows - 1) + "\n",
    };
    output::print(format!("{CLEAR_SCREEN}{CUT_LONG_LINES}"))?;
    output::print_painted(&table)?;
    output::print(WRAP_LONG_LINES)
}
