//! `tfgpu report`: one web page, for one host or several.

mod charts;
mod figures;
mod page;

use super::hosts::{self, HostsFlag};
use super::output::{self, Exit};
use super::usage::period::PeriodFlags;
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::remote::{self, Answer};
use crate::host::{logging, users};
use figures::Figures;
use std::path::PathBuf;

pub const FIGURES_COMMAND: &str = "report-figures";

#[derive(clap::Args)]
pub struct Args {
    /// Write the page to this file, which is replaced in one step
    #[arg(long, short, value_name = "FILE.html")]
    output: PathBuf,
    #[command(flatten)]
    period: PeriodFlags,
    #[command(flatten)]
    hosts: HostsFlag,
}

pub fn run(args: &Args, config: &Config) -> Result<Exit> {
    let period = args.period.period()?;
    let answers = match args.hosts.chosen(config)? {
        Some(hosts) => remote::ask_all(
            &hosts,
            &hosts::words(&format!("{FIGURES_COMMAND} {}", period.flags())),
        ),
        None => vec![Answer {
            host: users::host_name(),
            outcome: Ok(Figures::read(period, config)?),
            remarks: Vec::new(),
        }],
    };
    output::save(
        &args.output,
        &page::render(period, &answers).context("draw the charts")?,
    )?;
    hosts::missing(&answers).iter().for_each(logging::notice);
    Ok(hosts::conclude(&answers))
}

pub fn print_figures(flags: &PeriodFlags, config: &Config) -> Result<Exit> {
    // A driver that hangs must not cost the report this host's history.
    let config = Config {
        nvml_timeout: config.nvml_timeout.min(remote::PATIENCE / 3),
        ..config.clone()
    };
    output::print_json_line(&Figures::read(flags.period()?, &config)?)?;
    Ok(Exit::Success)
}
