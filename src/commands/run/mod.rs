//! `tfgpu run` takes a lease and then becomes the command, so that nothing stands between the command
//! and its terminal, signals or exit code. The lease ends with the last of the command's processes.

mod progress;
pub mod smi;

use super::command_line::{self, CommandLine};
use super::config_file::ConfigFile;
use super::output::Exit;
use super::submit;
use crate::allocate::outcome::{self, Refused};
use crate::allocate::slurm;
use crate::allocate::{self, Allocator, Applicant, Started, Terms};
use crate::error::Result;
use crate::jobs::command::Command;
use crate::jobs::env;
use crate::ledger;
use crate::model::lease::LeaseId;
use crate::model::units::Wait;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::state::reader::Reader;
use progress::Progress;

#[derive(clap::Args)]
pub struct Args {
    /// If there is no room, queue for up to this long, such as 30m, 2h or forever
    #[arg(long, value_name = "TIME", value_parser = Wait::parse)]
    wait: Option<Wait>,
    /// Run the job in the background, and print its ID once it has started or queued
    #[arg(long, short)]
    detach: bool,
    #[command(flatten)]
    line: CommandLine,
}

/// Without `--detach`, this returns only if the command did not start.
pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    if args.detach {
        return submit::detach(&args.line, args.wait, file);
    }
    in_foreground(&args.line, args.wait, file)
}

pub fn in_foreground(line: &CommandLine, wait: Option<Wait>, file: &ConfigFile) -> Result<Exit> {
    let config = file.load()?;
    let command = line.examine(&config)?;
    if let Some(code) = command_line::check_program(line.command[0].as_ref()) {
        return Ok(Exit::Code(code));
    }
    slurm::make_way(&command.request, &config)?;
    command_line::leave_outer_job();

    let id = ledger::random_id()?;
    let refused = Refused {
        id: Some(id.clone()),
        request: Some(&command.request),
        ..Refused::new(&line.job_name())
    };
    let mut progress = Progress::default();
    let taken = take_room(line, wait, &command, id, file, &mut progress);
    progress.wait_is_over();
    let started = taken
        .map_err(command_line::mention_given)
        .inspect_err(|error| outcome::log_refusal(&config, &refused, error))?;
    outcome::log_grant(&config, &started.reservation);

    started.reservation.leave_to_command()?;
    progress::tell_of(&command.grant(&started.reservation));
    Ok(Exit::Code(command.exec(&started)))
}

fn take_room(
    line: &CommandLine,
    wait: Option<Wait>,
    command: &Command,
    id: LeaseId,
    file: &ConfigFile,
    progress: &mut Progress,
) -> Result<Started> {
    let Command {
        config, request, ..
    } = command;
    let allocator = Allocator::new(Reader::new(config)?)?;
    let name = line.job_name();
    let mut applicant = match command.engine {
        Some(_) => Applicant::engine_client(config, request, &name)?,
        None => Applicant::job(config, request, &name)?,
    };
    applicant.set_id(id);
    if let Some(chosen) = &line.name {
        applicant.set_name(chosen);
    }
    if let Some(visible) = env::callers_gpus() {
        let scope = Scope::queue(MayChange::OwnFilesAndNodes);
        let inventory = allocator.reader.inventory(scope)?;
        applicant.confine(&allocate::confinement(&visible, request, &inventory)?);
    }

    let Some(limit) = wait else {
        return allocator.start(applicant);
    };
    let config_file = file.named();
    allocator.wait(applicant, &Terms { limit, config_file }, |position| {
        progress.queued(position);
    })
}
