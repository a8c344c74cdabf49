//! `tfgpu run`: takes a lease and becomes the command, so that nothing stands between it and its
//! terminal, signals or exit code. The lease ends with the process.

use super::flags::Flags;
use super::output as report;
use crate::allocate;
use crate::allocate::{Allocator, Ask, Reservation};
use crate::engines::run_command::Engine;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::ledger::State;
use crate::model::request::Request;
use crate::model::units;
use crate::text;
use crate::workload::{CONFIG_PROTO_VARIABLE, Edits, Env, python as loader};
use nix::errno::Errno;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{IsTerminal, Write};
use std::{env, path::Path, time::Duration};

pub const UNCAPPABLE: &str = "only a container can have one";

#[derive(clap::Args)]
pub struct Job {
    /// With no room, queue for up to this long: 30m, 2h
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    wait: Option<Duration>,
    /// What status calls the job [default: the program's name]
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// The program and its arguments. With podman run or docker run, the container gets the GPU
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    request: Flags,
}

impl Job {
    /// Returns only if the command did not start: with a shell's exit code, if that is the command's fault.
    pub fn run(&self, config: &Config) -> Result<u8> {
        let engine = Engine::find(&self.command);
        let request = self
            .request
            .request(&engine.as_ref().map(Engine::annotations).unwrap_or_default())?;
        if engine.as_ref().is_some_and(Engine::is_detached) {
            return Err(Error::request(
                "setsid would end the process that holds the room: write setsid tfgpu run …",
            ));
        }
        // A misspelt command must not wait for hours first.
        if !crate::host::programs::may_exist(self.command[0].as_ref()) {
            return Ok(self.cannot_run(Errno::ENOENT));
        }
        let allocator = Allocator::new(config)?;
        let state = if engine.is_some() {
            State::Pending
        } else {
            State::Bound
        };
        let reservation = self.reserve(&allocator, &request, state);
        allocate::log(config, reservation.as_ref());
        let reservation = reservation?;
        let Reservation { lease, limits, .. } = &reservation;

        let Err(cause) = if let Some(engine) = engine {
            crate::host::programs::exec(&engine.handing_over(&request, &lease.id), None)
        } else {
            let mut edits = Edits::for_job(
                &lease.id,
                limits,
                request.autoload,
                &allocator.ledger.folder(&lease.id),
            );
            allocator.or_release(&reservation, || {
                allocator.write_folder(&reservation, &mut edits, None)
            })?;
            crate::host::programs::exec(&self.command, Some(&environment(&edits.env)))
        };
        allocator
            .ledger
            .end(&lease.id)
            .map(|()| self.cannot_run(cause))
    }

    fn cannot_run(&self, cause: Errno) -> u8 {
        let program = text::excerpt(&self.command[0].to_string_lossy());
        report::stderr(Error::request(format!(
            "cannot run {program}: {}",
            cause.desc()
        )));
        if cause == Errno::ENOENT { 127 } else { 126 }
    }

    fn reserve(
        &self,
        allocator: &Allocator,
        request: &Request,
        state: State,
    ) -> Result<Reservation> {
        let program = Path::new(&self.command[0])
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let name = self.name.as_deref().unwrap_or(&program);
        let lease = allocator.new_job(request, name, state)?;
        // Room that is pending goes to a container, whose own allocation decides on its limit.
        let uncappable = if state == State::Pending {
            None
        } else {
            Some(UNCAPPABLE)
        };
        let mut ask = Ask {
            request,
            lease,
            uncappable,
            place: None,
        };
        let Some(patience) = self.wait else {
            return allocator.reserve(&ask, allocator.inventory(request)?);
        };

        let (mut terminal, mut shown) = (std::io::stderr(), false);
        let outcome = allocator.wait(&mut ask, patience, |place| {
            if terminal.is_terminal() {
                shown = write!(
                    terminal,
                    "\r\x1b[Ktfgpu: number {place} in the queue (Ctrl-C leaves it) "
                )
                .is_ok();
            }
        });
        if shown {
            let _ = terminal.write_all(b"\r\x1b[K");
        }
        outcome
    }
}

/// This process's environment with the edits made, as `KEY=VALUE`.
fn environment(edits: &Env) -> Vec<OsString> {
    let mut variables: BTreeMap<OsString, OsString> = env::vars_os().collect();
    // Inside another job, that job's loader would apply its limits as well.
    if let (Some(proto), Some(path)) = (
        env::var_os(CONFIG_PROTO_VARIABLE),
        env::var_os("PYTHONPATH"),
    ) {
        let outer = Path::new(&proto).with_file_name(loader::FOLDER);
        let rest = env::join_paths(env::split_paths(&path).filter(|entry| *entry != outer));
        variables.insert("PYTHONPATH".into(), rest.unwrap_or(path));
    }
    let current = |key: &str| {
        Some(
            variables
                .get(OsStr::new(key))?
                .to_string_lossy()
                .into_owned(),
        )
    };
    for (key, value) in edits.changes(current) {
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
