//! The command lines. This is the only layer that parses arguments or prints results.

#[cfg(feature = "cluster")]
pub mod cluster;
mod config_file;
mod cordon;
mod demo;
mod doctor;
mod explain;
mod extend;
mod flags;
mod follow;
mod help;
mod history;
mod hook;
mod install;
mod monitor;
mod output;
mod prepare;
mod promote;
mod release;
mod reserve;
mod run;
pub mod runtime;
mod selftest;
mod status;
mod stop;
#[cfg(test)]
mod tests;
mod usage;

use crate::error::Result;
use crate::host::logging;
use clap::{CommandFactory, Parser, Subcommand};
use config_file::ConfigFile;
use output::Exit;
use std::path::PathBuf;

const EXIT_CODES: &str = "Exit codes: 0 done, 1 the host is at fault, 2 the request or the command line is invalid, 3 no room";

/// Share NVIDIA GPUs among containers: podman run --annotation tfgpu.fraction=0.25 IMAGE
#[derive(Parser)]
#[command(name = "tfgpu", version, after_help = EXIT_CODES)]
struct Cli {
    /// The host's settings [default: $TFGPU_CONFIG, else /etc/tfgpu/config.toml]
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        help_heading = "Global options"
    )]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what is free, and who holds the rest
    Status(status::Args),
    /// Run a command on a share of a GPU, or queue for one
    Run(run::Args),
    /// Print the output of a job that was started with --detach
    Logs(follow::LogsArgs),
    /// Wait for jobs to end, and exit with the code of the first that failed
    Wait(follow::WaitArgs),
    /// End jobs and containers, or take them out of the queue
    Stop(stop::Args),
    /// Add to the time limit of a job or container
    Extend(extend::Args),
    /// Move a waiting job ahead of your others, or as root ahead of all
    Promote(promote::Args),
    /// List past leases and refusals, or say why one ended and what to ask for next time
    History(history::Args),
    /// Add up the GPU-hours that were promised, used and idle
    Usage(usage::Args),
    /// Say what a request would get now, or why nothing, reserving nothing
    Explain(flags::RequestFlags),
    /// Try a few requests on a throwaway ledger; needs no GPU, root or engine
    Demo,
    /// Wire tfgpu into this host's container engines
    Install(install::Args),
    /// Take tfgpu out of the engines' settings
    Uninstall(install::uninstall::Args),
    /// Make the driver's nodes and files that rootless containers need; run at boot
    Prepare,
    /// Check all that a GPU container's start depends on
    Doctor(doctor::Args),
    /// Prove on a GPU of this host that a share works; needs no engine
    Selftest(selftest::Args),
    #[command(subcommand, name = selftest::probe::COMMAND, hide = true)]
    SelftestProbe(selftest::probe::Probe),
    /// Keep history, and stop the work that is past its time or the host's rules
    Monitor(monitor::Args),
    /// Give no new leases on these GPUs; running ones carry on
    Cordon(cordon::Args),
    /// Put cordoned GPUs back into service
    Uncordon(cordon::GpuSelection),
    /// Keep these GPUs for one user or group until a deadline
    Reserve(reserve::Args),
    /// Make reserved GPUs everyone's again
    Unreserve(cordon::GpuSelection),
    /// End a lease that is stuck, or a place in the queue
    Release(release::Args),
    /// Print the status in Prometheus's text format
    Metrics(status::metrics::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Manual {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// The OCI hooks, which engines and runtimes call
    #[command(subcommand)]
    Hook(hook::Hook),
}

/// The part of the command line that runtimes use, three times for each container.
#[derive(Parser)]
enum HookOnly {
    #[command(subcommand)]
    Hook(hook::Hook),
}

/// A hook runs at every container's start, so it does not build the parsers of all the other commands.
fn parse() -> std::result::Result<Cli, clap::Error> {
    let Ok(HookOnly::Hook(hook)) = HookOnly::try_parse() else {
        return Cli::try_parse();
    };
    Ok(Cli {
        config: None,
        command: Command::Hook(hook),
    })
}

/// Returns the exit code.
pub fn main() -> u8 {
    logging::start();
    match parse() {
        Ok(cli) => output::exit_code(run(cli.command, &ConfigFile::new(cli.config))),
        Err(error) => output::usage(&error),
    }
}

fn run(command: Command, file: &ConfigFile) -> Result<Exit> {
    match command {
        Command::Status(args) => status::run(&args, &file.load()?),
        Command::Run(args) => run::run(&args, file),
        Command::Logs(args) => follow::logs(&args, &file.salvage()),
        Command::Wait(args) => follow::wait(&args, &file.salvage()),
        Command::Stop(args) => stop::run(&args, &file.salvage()),
        Command::Extend(args) => extend::run(&args, &file.load()?),
        Command::Promote(args) => promote::run(&args, &file.load()?),
        Command::History(args) => history::run(&args, &file.load()?),
        Command::Usage(args) => usage::run(&args, &file.load()?),
        Command::Explain(flags) => explain::run(&flags, &file.load()?),
        Command::Demo => demo::run(file.salvage()),
        Command::Install(args) => install::run(&args, file),
        Command::Uninstall(args) => install::uninstall::run(&args, file),
        Command::Prepare => prepare::run(&file.load()?),
        Command::Doctor(args) => doctor::run(&args, file),
        Command::Selftest(args) => selftest::run(&args, file),
        Command::SelftestProbe(probe) => probe.run(file),
        Command::Monitor(args) => monitor::run(&args, file),
        Command::Cordon(args) => cordon::cordon(&args, &file.load()?),
        Command::Uncordon(gpus) => cordon::uncordon(&gpus, &file.load()?),
        Command::Reserve(args) => reserve::reserve(&args, &file.load()?),
        Command::Unreserve(gpus) => reserve::unreserve(&gpus, &file.load()?),
        Command::Release(args) => release::run(&args, &file.load()?),
        Command::Metrics(args) => status::metrics::run(&args, &file.load()?),
        Command::Completions { shell } => help::completions(Cli::command(), shell),
        Command::Manual { folder } => help::manual(Cli::command(), &folder),
        Command::Hook(hook) => Ok(hook::run(&hook, file)),
    }
}
