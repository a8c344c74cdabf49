//! `tfgpu run` takes a lease and then becomes the command, so that nothing stands between the command
//! and its terminal, signals or exit code. The lease ends with the last of its processes.

use super::config_file::ConfigFile;
use super::flags::RequestFlags;
use super::output::Exit;
use crate::allocate::{self, Allocator, Applicant, Started, Terms};
use crate::engines::run_command::RunCommand;
use crate::error::{Error, Result};
use crate::host::logging::{self, OrLog};
use crate::host::programs;
use crate::ledger::reader::Reader;
use crate::model::units;
use crate::text::excerpt;
use crate::workload::{CONFIG_PROTO_VARIABLE, ENV_RECORD, Env, MOUNT_POINT, SEARCH_PATHS};
use nix::errno::Errno;
use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// With no room, queue for up to this long: 30m, 2h
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    wait: Option<Duration>,
    /// What status calls the job [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// The program and its arguments. With podman run or docker run, the container gets the GPU
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    request: RequestFlags,
}

impl Args {
    fn program(&self) -> &Path {
        Path::new(&self.command[0])
    }

    fn job_name(&self) -> String {
        let program = self.program().file_name().unwrap_or_default();
        self.name
            .clone()
            .unwrap_or(program.to_string_lossy().into_owned())
    }
}

/// It returns only if the command did not start.
pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let config = &file.load()?;
    let engine = RunCommand::find(&args.command);
    let annotations = engine.as_ref().map(RunCommand::annotations);
    let request = args.request.request(&annotations.unwrap_or_default())?;
    if engine.as_ref().is_some_and(RunCommand::is_detached) {
        return Err(
            Error::request("setsid would end the process that holds the room")
                .with_remedy("write setsid tfgpu run …"),
        );
    }
    // A misspelt command must not wait in the queue for hours first.
    if !programs::may_exist(args.program()) {
        return Ok(cannot_run(args.program(), Errno::ENOENT));
    }

    let allocator = Allocator::new(Reader::new(config)?)?;
    let applicant = match engine {
        Some(_) => Applicant::engine_client(config, &request, &args.job_name())?,
        None => Applicant::job(config, &request, &args.job_name())?,
    };
    let outcome = match args.wait {
        Some(limit) => wait(
            &allocator,
            applicant,
            &Terms {
                limit,
                config_file: file.named(),
            },
        ),
        None => allocator.start(&applicant),
    };
    allocate::log_outcome(config, outcome.as_ref().map(|started| &started.reservation));
    let Started { reservation, edits } = outcome?;

    reservation.leave_to_command()?;
    let Err(cause) = match engine {
        Some(engine) => programs::exec(&engine.handing_over(&request, &reservation.lease.id), None),
        None => programs::exec(&args.command, Some(&job_env(&edits.env))),
    };
    Ok(cannot_run(args.program(), cause))
}

fn cannot_run(program: &Path, cause: Errno) -> Exit {
    let program = excerpt(&program.to_string_lossy());
    logging::notice(format_args!("cannot run {program}: {}", cause.desc()));
    match cause {
        Errno::ENOENT => Exit::NotFound,
        _ => Exit::CannotRun,
    }
}

/// On a terminal, one line shows the position in the queue, and is erased when the wait ends.
fn wait(allocator: &Allocator, applicant: Applicant, terms: &Terms) -> Result<Started> {
    let mut was_shown = false;
    let outcome = allocator.wait(applicant, terms, |position| {
        replace_terminal_line(&format!(
            "tfgpu: number {position} in the queue (Ctrl-C leaves it) "
        ));
        was_shown = true;
    });
    if was_shown {
        replace_terminal_line("");
    }
    outcome
}

fn replace_terminal_line(text: &str) {
    const ERASE_LINE: &str = "\r\x1b[K";
    let mut stderr = io::stderr();
    if stderr.is_terminal() {
        stderr
            .write_all(format!("{ERASE_LINE}{text}").as_bytes())
            .or_log("write to the terminal");
    }
}

/// This process's env with the edits made, as `KEY=VALUE`.
fn job_env(edits: &Env) -> Vec<OsString> {
    let mut variables: BTreeMap<OsString, OsString> = env::vars_os().collect();
    remove_outer_job(&mut variables);
    let changes = edits.changes(|key| Some(variables.get(OsStr::new(key))?.to_string_lossy()));
    for (key, value) in changes {
        match value {
            Some(value) => variables.insert(key.into(), value.into()),
            None => variables.remove(OsStr::new(key)),
        };
    }
    variables
        .into_iter()
        .map(|(key, value)| [key, value].join(OsStr::new("=")))
        .collect()
}

/// Inside another job, that job's Python loader and capping library would apply its limits as well.
fn remove_outer_job(variables: &mut BTreeMap<OsString, OsString>) {
    let config_proto = env::var_os(CONFIG_PROTO_VARIABLE).unwrap_or_default();
    let Some(outer) = Path::new(&config_proto).parent() else {
        return;
    };
    // A user may have pointed the variable at a file of their own.
    if !outer.join(ENV_RECORD).exists() {
        return;
    }
    // A container's library directory has its driver, which the job needs too.
    let keys: &[&str] = if outer == Path::new(MOUNT_POINT) {
        &["PYTHONPATH"]
    } else {
        &SEARCH_PATHS
    };
    for key in keys.iter().map(OsStr::new) {
        let Some(search_path) = variables.get(key) else {
            continue;
        };
        let mut others: Vec<PathBuf> = env::split_paths(search_path).collect();
        others.retain(|entry| !entry.starts_with(outer));
        if others.is_empty() {
            variables.remove(key);
        } else if let Some(others) = env::join_paths(others).or_log("rebuild a search path") {
            variables.insert(key.into(), others);
        }
    }
}
