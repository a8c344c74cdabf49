//! The command and the request that `run` and `submit` are given, and what can be checked of them at once.

use super::flags::RequestFlags;
use crate::engines::run_command::{self, RunCommand, Work};
use crate::error::{Error, Kind, Result};
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::host::{mark, programs};
use crate::jobs::command::{self, Command};
use crate::jobs::env;
use crate::ledger::job_lock;
use crate::model::job::name;
use crate::model::request::{Request, variable, visible};
use crate::text::excerpt;
use std::ffi::OsString;
use std::path::Path;

/// Programs whose work gets no share from a job: each with why, and the form that works.
const NOT_FOLLOWED: [(&str, &str, &str); 4] = [
    (
        "tmux",
        "runs commands in its server, which may be running already",
        "tmux new 'tfgpu run …', or tfgpu run --detach …",
    ),
    ("sudo", "drops the job's environment", "sudo tfgpu run …"),
    ("doas", "drops the job's environment", "doas tfgpu run …"),
    (
        "systemd-run",
        "has systemd start a service",
        "systemd-run tfgpu run …",
    ),
];

#[derive(clap::Args)]
pub struct CommandLine {
    /// Give the job a name [default: the script's or the program's]
    #[arg(long, value_name = "TEXT")]
    pub name: Option<String>,
    /// The program and its arguments. With podman run or docker run, the container gets the GPU
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub request: RequestFlags,
}

impl CommandLine {
    pub fn job_name(&self) -> String {
        match self.name.as_deref() {
            None | Some("") => name::by_default(&self.command),
            Some(name) => name.into(),
        }
    }

    pub fn examine<'a>(&'a self, config: &'a Config) -> Result<Command<'a>> {
        let engine = find_engine(&self.command)?;
        let request = match &engine {
            Some(engine) => request_for_container(&self.request, engine)?,
            None => self.request.request()?,
        };
        Ok(Command {
            config,
            words: &self.command,
            engine,
            request,
        })
    }
}

/// A misspelt command must not wait in the queue for hours first. If it cannot be run, this says so, and
/// returns the code with which a shell would exit.
pub fn check_program(program: &Path) -> Option<u8> {
    let cause = programs::why_cannot_run(program)?;
    Some(command::cannot_run(program, cause))
}

/// A job, its keeper and its engine are not the work of any job that has started this process.
pub fn leave_outer_job() {
    mark::carry(Some(mark::NO_JOB)).or_log("leave any outer job");
    if let Some(outer) = env::outer_lease() {
        job_lock::close_inherited(&outer);
    }
}

/// `None` for a command that runs on the host.
fn find_engine(command: &[OsString]) -> Result<Option<RunCommand<'_>>> {
    match run_command::examine(command)? {
        Work::Container(engine) => return Ok(Some(engine)),
        Work::JobWithEngine => logging::notice(
            "a container that this command starts will not get the job's share: put tfgpu run directly in front of the engine",
        ),
        Work::Job => warn_if_not_followed(command),
    }
    Ok(None)
}

fn request_for_container(flags: &RequestFlags, engine: &RunCommand) -> Result<Request> {
    let implied = engine.gpus.settings();
    let in_variable = variable::parse(&engine.request_variable())?;
    let request = flags.request_with(&engine.annotations(), &in_variable, &implied)?;
    if engine.gpus.asks_for_all && request.count == 1 {
        logging::notice(
            "all GPUs were asked for, which tfgpu reads as any one: for more, write tfgpu run --count N",
        );
    }
    Ok(request)
}

fn warn_if_not_followed(command: &[OsString]) {
    for (program, why, instead) in NOT_FOLLOWED {
        if run_command::runs(command, program) {
            logging::notice(format_args!(
                "{program} {why}, so the work may get neither this GPU nor its limit: write {instead}"
            ));
        }
    }
}

/// Without this, a refusal would be a riddle to someone who can see idle GPUs.
pub fn mention_given(mut error: Error) -> Error {
    if let Some(given) = env::callers_gpus()
        && error.kind == Kind::NoRoom
        && !error.details.is_empty()
    {
        let setting = format!("{}={}", visible::VARIABLE, excerpt(&given));
        error
            .details
            .push(format!("{setting} leaves out any other GPU"));
    }
    error
}
