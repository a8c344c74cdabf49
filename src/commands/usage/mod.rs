//! `tfgpu usage`: GPU-hours, added up from history.

pub mod period;
pub mod sums;
mod text;

use super::history;
use super::hosts::{self, HostsFlag};
use super::output::{self, Exit};
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::logging;
use crate::host::remote::{self, Answer, Host};
use period::{Period, PeriodFlags};
use serde_json::json;
use std::io::{self, IsTerminal};
use sums::{By, Usage};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    period: PeriodFlags,
    /// Print one row for each user, Unix group, GPU or day
    #[arg(long, value_enum, ignore_case = true, default_value_t = By::User)]
    by: By,
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    hosts: HostsFlag,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let period = args.period.period()?;
    if let Some(hosts) = args.hosts.chosen(config)? {
        return of_hosts(&hosts, period, args);
    }
    print(
        &Usage::read(&history::open(config)?, period, args.by, config)?,
        args,
    )?;
    Ok(Exit::Success)
}

fn of_hosts(hosts: &[Host], period: Period, args: &Args) -> Result<Exit> {
    let question = format!("usage --json --by {} {}", args.by, period.flags());
    let answers: Vec<Answer<Usage>> = remote::ask_all(hosts, &hosts::words(&question));
    let usage = Usage::merged(period, args.by, hosts::answered(&answers));
    if args.json {
        let mut whole = json!(usage);
        whole["hosts"] = json!(hosts::for_json(
            &answers,
            |usage| json!({"rows": usage.rows})
        ));
        output::print_json(&whole)?;
    } else if args.csv {
        print(&usage, args)?;
        hosts::missing(&answers).iter().for_each(logging::notice);
    } else {
        print(&usage, args)?;
        output::print_painted(&hosts::missing_rows(&answers))?;
    }
    Ok(hosts::conclude(&answers))
}

fn print(usage: &Usage, args: &Args) -> Result<()> {
    if args.json {
        output::print_json(usage)
    } else if args.csv {
        output::print(text::as_csv(usage).context("write CSV")?)
    } else {
        output::print_painted(&text::table(usage, io::stdout().is_terminal()))
    }
}
