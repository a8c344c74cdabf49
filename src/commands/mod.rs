//! The command lines. This is the only layer that parses arguments or prints results.

mod change;
#[cfg(feature = "cluster")]
pub mod cluster;
mod command_line;
mod config_file;
mod cordon;
mod demo;
mod doctor;
mod explain;
mod extend;
mod first_use;
mod flags;
mod follow;
mod help;
mod history;
mod hook;
mod hosts;
mod install;
mod jobs;
mod monitor;
mod output;
mod prepare;
mod promote;
mod release;
mod report;
mod rerun;
mod reserve;
mod run;
pub mod runtime;
mod selftest;
mod shell;
mod status;
mod stop;
mod submit;
mod task_prolog;
#[cfg(test)]
mod tests;
mod top;
mod usage;

use crate::error::Result;
use crate::host::logging;
use crate::jobs::{runner, wake};
use crate::ledger::jobs::revival;
use crate::nvidia::cap_library::session;
use clap::{CommandFactory, Parser, Subcommand};
use config_file::ConfigFile;
use help::texts;
use output::Exit;
use std::path::PathBuf;

/// Share NVIDIA GPUs among containers and jobs
#[derive(Parser)]
#[command(name = "tfgpu", version = env!("TFGPU_VERSION"), after_help = texts::TFGPU)]
#[command(help_template = help::grouped::<UserCommand, AdminCommand>())]
struct Cli {
    /// Read this config file [default: $TFGPU_CONFIG, else /etc/tfgpu/config.toml]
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

// A command's group decides where `--help` lists it.
#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    User(UserCommand),
    #[command(flatten)]
    Admin(AdminCommand),
    #[command(flatten)]
    Internal(InternalCommand),
}

#[derive(Subcommand)]
enum UserCommand {
    /// Show the GPUs, who is using them, and who is waiting
    #[command(after_help = texts::STATUS)]
    Status(status::Args),
    /// Watch the GPUs, the leases and the queue on a live screen
    #[command(after_help = texts::TOP)]
    Top(top::Args),
    /// Run a command on a share of a GPU, or queue for one
    #[command(after_help = texts::RUN)]
    Run(Box<run::Args>),
    /// Start a shell whose CUDA programs get shares by themselves, or that holds one
    #[command(after_help = texts::SHELL)]
    Shell(Box<shell::ShellArgs>),
    /// Run a command in the share of one of your running jobs
    #[command(after_help = texts::EXEC)]
    Exec(shell::ExecArgs),
    /// Queue a job or a sweep to run in the background, and print the IDs
    #[command(after_help = texts::SUBMIT)]
    Submit(Box<submit::Args>),
    /// List your jobs and their outcomes, or show why one waits
    #[command(after_help = texts::jobs())]
    Jobs(jobs::Args),
    /// Queue jobs again that have ended, with any request flags replaced
    #[command(after_help = texts::RERUN)]
    Rerun(Box<rerun::Args>),
    /// Print the output of a job that you have submitted
    #[command(after_help = texts::LOGS)]
    Logs(follow::LogsArgs),
    /// Wait for jobs to end, and exit with the code of the first that failed
    #[command(after_help = texts::WAIT)]
    Wait(follow::WaitArgs),
    /// Stop jobs and containers, or take them out of the queue
    #[command(after_help = texts::STOP)]
    Stop(stop::Args),
    /// Change the size or the time limit of running or waiting work
    #[command(after_help = texts::CHANGE)]
    Change(change::Args),
    /// Extend the time limit of a job or container
    #[command(after_help = texts::EXTEND)]
    Extend(extend::Args),
    /// Move a waiting job ahead of your other jobs, or as root ahead of everyone's
    Promote(promote::Args),
    /// List past jobs and containers, or show why one ended and how much it needed
    #[command(after_help = texts::HISTORY)]
    History(history::Args),
    /// Add up the GPU-hours that were promised, used and idle
    #[command(after_help = texts::USAGE)]
    Usage(usage::Args),
    /// Write a web page of what is free, and of who has used what
    #[command(after_help = texts::REPORT)]
    Report(report::Args),
    /// Show which GPU a request would get now, or why it would be refused
    #[command(after_help = texts::EXPLAIN)]
    Explain(Box<flags::RequestFlags>),
    /// Show how tfgpu works, with no need for a GPU, root or a container engine
    Demo,
    /// Print a shell's completion script
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum AdminCommand {
    /// Set this host up: its container engines, the monitor and the capping library
    #[command(after_help = texts::INSTALL)]
    Install(install::Args),
    /// Remove tfgpu from the container engines' settings
    #[command(after_help = texts::UNINSTALL)]
    Uninstall(install::uninstall::Args),
    /// Create the driver's device nodes and the directory of its libraries
    #[command(after_help = texts::PREPARE)]
    Prepare,
    /// Check the driver, the container engines and tfgpu's settings
    #[command(after_help = texts::DOCTOR)]
    Doctor(doctor::Args),
    /// Test on one of this host's GPUs that a share works
    #[command(after_help = texts::SELFTEST)]
    Selftest(selftest::Args),
    /// Record history, and stop work that is past its time limit or breaks a rule
    #[command(after_help = texts::MONITOR)]
    Monitor(monitor::Args),
    /// Take GPUs out of service for new work
    #[command(after_help = texts::CORDON)]
    Cordon(cordon::Args),
    /// Put cordoned GPUs back into service
    #[command(after_help = texts::UNCORDON)]
    Uncordon(cordon::GpuSelection),
    /// Reserve GPUs for one user or group until a deadline
    #[command(after_help = texts::RESERVE)]
    Reserve(reserve::Args),
    /// End the reservation of GPUs early
    Unreserve(cordon::GpuSelection),
    /// Remove a stuck lease, or a place in the queue
    #[command(after_help = texts::RELEASE)]
    Release(release::Args),
    /// Print the status in Prometheus's text format
    Metrics(status::metrics::Args),
}

// Only engines, packages and tfgpu itself call these, so `--help` leaves them out.
#[derive(Subcommand)]
enum InternalCommand {
    /// Write the man pages into a directory
    Manual {
        /// The directory, which is created if it is missing
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Run an OCI hook, as container engines and runtimes do
    #[command(subcommand)]
    Hook(hook::Hook),
    /// Wait for one user's jobs and start them, as tfgpu submit has it do
    #[command(name = wake::COMMAND, hide = true)]
    Runner { queue: PathBuf },
    /// Start the runner that has left this ticket, as the monitor has it do
    #[command(name = revival::COMMAND, hide = true)]
    Revive { ticket: PathBuf },
    /// Give the parent its GPUs, as a login session's libraries have it do
    #[command(name = session::COMMAND, hide = true)]
    FirstUse { question: first_use::Question },
    /// Print this host's part of a report, as tfgpu report has it do
    #[command(name = report::FIGURES_COMMAND, hide = true)]
    ReportFigures(usage::period::PeriodFlags),
    /// Hold a Slurm task to its job's shards, as the TaskProlog has it do
    #[command(name = task_prolog::COMMAND, hide = true)]
    TaskProlog { sites_own: Option<PathBuf> },
    #[command(subcommand, name = crate::selftest::protocol::COMMAND, hide = true)]
    SelftestProbe(selftest::probe::Probe),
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
        command: Command::Internal(InternalCommand::Hook(hook)),
    })
}

/// Returns the exit code.
pub fn main() -> u8 {
    logging::start();
    if run::smi::is_called() {
        return output::exit_code(run::smi::run());
    }
    match parse() {
        Ok(cli) => output::exit_code(run(cli.command, &ConfigFile::new(cli.config))),
        Err(error) => output::usage(&error),
    }
}

fn run(command: Command, file: &ConfigFile) -> Result<Exit> {
    match command {
        Command::User(command) => command.run(file),
        Command::Admin(command) => command.run(file),
        Command::Internal(command) => command.run(file),
    }
}

impl UserCommand {
    fn run(self, file: &ConfigFile) -> Result<Exit> {
        match self {
            Self::Status(args) => match args.screens_interval() {
                Some(interval) => top::show(&args.hosts, args.mine, interval, &file.load()?),
                None => status::run(&args, &file.load()?),
            },
            Self::Top(args) => top::run(&args, &file.load()?),
            Self::Report(args) => report::run(&args, &file.load()?),
            Self::Run(args) => run::run(&args, file),
            Self::Shell(args) => shell::shell(*args, file),
            Self::Exec(args) => shell::exec(&args, &file.load()?),
            Self::Submit(args) => submit::run(&args, file),
            Self::Jobs(args) => jobs::run(&args, &file.salvage()),
            Self::Rerun(args) => rerun::run(&args, file),
            Self::Logs(args) => follow::logs(&args, &file.salvage()),
            Self::Wait(args) => follow::wait(&args, &file.salvage()),
            Self::Stop(args) => stop::run(&args, &file.salvage()),
            Self::Change(args) => change::run(&args, &file.load()?),
            Self::Extend(args) => extend::run(&args, &file.load()?),
            Self::Promote(args) => promote::run(&args, &file.load()?),
            Self::History(args) => history::run(&args, &file.load()?),
            Self::Usage(args) => usage::run(&args, &file.load()?),
            Self::Explain(flags) => explain::run(&flags, &file.load()?),
            Self::Demo => demo::run(file.salvage()),
            Self::Completions { shell } => {
                help::completions::<InternalCommand>(Cli::command(), shell)
            }
        }
    }
}

impl AdminCommand {
    fn run(self, file: &ConfigFile) -> Result<Exit> {
        match self {
            Self::Install(args) => install::run(&args, file),
            Self::Uninstall(args) => install::uninstall::run(&args, file),
            Self::Prepare => prepare::run(&file.load()?),
            Self::Doctor(args) => doctor::run(&args, file),
            Self::Selftest(args) => selftest::run(&args, file),
            Self::Monitor(args) => monitor::run(&args, file),
            Self::Cordon(args) => cordon::cordon(&args, &file.load()?),
            Self::Uncordon(gpus) => cordon::uncordon(&gpus, &file.load()?),
            Self::Reserve(args) => reserve::reserve(&args, &file.load()?),
            Self::Unreserve(gpus) => reserve::unreserve(&gpus, &file.load()?),
            Self::Release(args) => release::run(&args, &file.load()?),
            Self::Metrics(args) => status::metrics::run(&args, &file.load()?),
        }
    }
}

impl InternalCommand {
    fn run(self, file: &ConfigFile) -> Result<Exit> {
        match self {
            Self::SelftestProbe(probe) => selftest::probe::run(&probe, file),
            Self::FirstUse { question } => first_use::run(question, file.load()),
            Self::ReportFigures(period) => report::print_figures(&period, &file.load()?),
            Self::TaskProlog { sites_own } => task_prolog::run(sites_own.as_deref(), file),
            Self::Manual { folder } => help::manual(Cli::command(), &folder),
            Self::Runner { queue } => runner::run(&queue).map(|()| Exit::Success),
            Self::Revive { ticket } => wake::revive(&ticket).map(|()| Exit::Success),
            Self::Hook(hook) => Ok(hook::run(&hook, file)),
        }
    }
}
