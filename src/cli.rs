//! The `tfgpu` command line.

use crate::config::{self, Config};
use crate::error::{Context, Result};
use crate::hook::Hook;
use crate::job::Job;
use crate::status::{Status, table};
use crate::{demo, report};
use clap::{Parser, Subcommand};
use std::path::{Path, PathBuf};

/// Share NVIDIA GPUs among containers: podman run --annotation tfgpu.fraction=0.25 IMAGE
#[derive(Parser)]
#[command(name = "tfgpu", version, after_help = EXIT_CODES)]
pub struct Cli {
    /// The host's settings [default: $TFGPU_CONFIG, else /etc/tfgpu/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str =
    "Exit codes: 0 done, 1 the host is at fault, 2 the request or command line is, 3 no room";

#[derive(Subcommand)]
enum Command {
    /// Show what is free, and who holds the rest
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a command on a share of a GPU, or queue for one
    Run(Box<Job>),
    /// Try a few requests on a throwaway ledger; needs no GPU, root or engine
    Demo,
    /// The OCI hooks, which engines and runtimes call
    #[command(subcommand)]
    Hook(Hook),
}

pub fn main() -> u8 {
    if std::env::args_os().nth(1).is_some_and(|first| first == "hook") {
        return crate::hook::main();
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return report::usage(&error),
    };
    let config = cli.config.or_else(config::path_from_env);
    cli.command.run(config.as_deref()).unwrap_or_else(|error| {
        report::stderr(&error);
        error.kind as u8
    })
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    report::stdout(serde_json::to_string_pretty(value).context(|| "write JSON".into())? + "\n")
}

impl Command {
    /// Returns the exit code.
    fn run(self, config: Option<&Path>) -> Result<u8> {
        match self {
            Self::Hook(hook) => Ok(hook.run(config)),
            Self::Run(job) => job.run(Config::load(config)?),
            Self::Demo => demo::run(Config::salvage(config)).map(|()| 0),
            Self::Status { json } => {
                let status = Status::read(&Config::load(config)?)?;
                if json {
                    print_json(&status)
                } else {
                    report::stdout(table::render(&status, table::Style::for_stdout()))
                }?;
                Ok(status.error.is_some().into())
            }
        }
    }
}
