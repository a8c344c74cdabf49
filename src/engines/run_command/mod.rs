//! Recognises `podman run` and `docker run`, whose container is the one to get the GPU.

mod arguments;
mod gpus;
mod launchers;
mod refusals;
#[cfg(test)]
mod tests;

pub use gpus::GpuFlags;
pub use launchers::runs;

use super::{Engine, RUNTIME_NAME};
use crate::error::Result;
use crate::host::{files, programs};
use crate::model::lease::LeaseId;
use crate::model::request::{Key, Request, own_key, unquote, variable};
use arguments::{Call, Flag};
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// A larger program is not the script of the podman-docker package.
const MAX_SCRIPT_BYTES: u64 = 4 << 10;

/// What a command line has to do with containers.
pub enum Work<'a> {
    /// The command runs on the host, and so gets a job's share.
    Job,
    /// The command is a job too, but a script or an argument in it seems to start a container.
    JobWithEngine,
    Container(RunCommand<'a>),
}

pub struct RunCommand<'a> {
    words: &'a [OsString],
    engine: Engine,
    /// Where the arguments of `run` start.
    after_run: usize,
    /// The flags before the image. What follows that is the container's own.
    flags: Vec<Flag>,
    pub gpus: GpuFlags,
}

/// Refuses a command that would start a container which cannot take the share over.
pub fn examine(words: &[OsString]) -> Result<Work<'_>> {
    let launchers = launchers::up_to_program(words).len();
    for call in (0..words.len()).filter_map(|position| Call::at(words, position)) {
        if call.position < launchers {
            refusals::check_call(&call)?;
            if call.is_run() {
                return RunCommand::new(words, call).map(Work::Container);
            }
        } else if surely_runs_image(words, &call) {
            return Err(refusals::unknown_launcher(&words[launchers - 1], &call));
        }
    }
    if mentions_engine(words) {
        return Ok(Work::JobWithEngine);
    }
    Ok(Work::Job)
}

/// In `train --backend docker run x`, the engine's name is only a flag's value.
fn surely_runs_image(words: &[OsString], call: &Call) -> bool {
    let (flags, _) = arguments::run_flags(words, call.after_command);
    let may_be_value = flags.is_empty() && launchers::may_be_flags_value(words, call.position);
    call.names_image(words) && !may_be_value
}

/// The search also looks inside each word, which may be a script for a shell.
fn mentions_engine(words: &[OsString]) -> bool {
    let line = words.join(OsStr::new(" "));
    let line = line.to_string_lossy();
    let words: Vec<OsString> = line
        .split(|c: char| c.is_whitespace() || ";&|()`".contains(c))
        .filter(|word| !word.is_empty())
        .map(OsString::from)
        .collect();
    let mut calls = (0..words.len()).filter_map(|position| Call::at(&words, position));
    calls.any(|call| call.names_image(&words) || refusals::check_call(&call).is_err())
}

impl<'a> RunCommand<'a> {
    fn new(words: &'a [OsString], call: Call) -> Result<Self> {
        let program = Path::new(&words[call.position]);
        let engine = if call.program.starts_with("podman") || is_podman_in_disguise(program) {
            Engine::Podman
        } else {
            Engine::Docker
        };
        let (flags, _) = arguments::run_flags(words, call.after_command);
        refusals::check_launchers(&words[..call.position], engine)?;
        if engine == Engine::Docker {
            refusals::check_dockers_runtime(&flags)?;
        }
        Ok(Self {
            words,
            engine,
            after_run: call.after_command,
            gpus: GpuFlags::read(&flags)?,
            flags,
        })
    }

    /// The name and value of each `--annotation` that is already there.
    pub fn annotations(&self) -> Vec<(&str, &str)> {
        let annotations = self.flags.iter().filter(|flag| flag.name == "--annotation");
        annotations
            .filter_map(|flag| flag.value.split_once('='))
            .collect()
    }

    /// Whether the container is meant to go on once the client has exited, detached or by a restart.
    pub fn outlasts_client(&self) -> bool {
        self.flags.iter().any(|flag| {
            flag.turns_on('d', "--detach") || (flag.name == "--restart" && flag.value != "no")
        })
    }

    /// The `TFGPU_REQUEST` that the command gives its container. It is empty if there is none.
    pub fn request_variable(&self) -> String {
        for flag in self.flags.iter().rev() {
            if !["-e", "--env"].contains(&flag.name.as_str()) {
                continue;
            }
            // With no value, the engine passes its own on.
            if flag.value == variable::NAME {
                return std::env::var(variable::NAME).unwrap_or_default();
            }
            if let Some((variable::NAME, value)) = flag.value.split_once('=') {
                return value.to_owned();
            }
        }
        String::new()
    }

    /// Gives the container of a command that `handing_over` has made a variable, unless that sets it itself.
    pub fn add_default_variable(&self, command: &mut Vec<OsString>, setting: &str) {
        command.insert(self.after_run, format!("--env={setting}").into());
    }

    /// The command, changed to ask for `request` in the room of `lease`, which is `owner`'s. The user's
    /// own flags come later, and so they win.
    pub fn handing_over(&self, request: &Request, lease: &LeaseId, owner: &str) -> Vec<OsString> {
        let mut added: Vec<String> = request
            .typed
            .iter()
            .map(|(key, value)| annotation(key, value))
            .collect();
        added.sort();
        if request.user.is_none() {
            added.push(annotation(Key::User, owner));
        }
        added.push(annotation(Key::Lease, lease.as_str()));
        if self.engine == Engine::Docker {
            added.push(format!("--runtime={RUNTIME_NAME}"));
        }
        added.extend(self.gpus.env_flag());

        let mut words = self.words.to_vec();
        for flag in self.flags.iter().rev() {
            if gpus::is_for_toolkit(flag) || is_outdated(flag, request) {
                words.drain(flag.span.clone());
            }
        }
        words.splice(
            self.after_run..self.after_run,
            added.into_iter().map(OsString::from),
        );
        words
    }
}

/// `rerun` and a retry change a request, which the command's own annotations would otherwise undo.
fn is_outdated(flag: &Flag, request: &Request) -> bool {
    let (name, value) = flag.value.split_once('=').unwrap_or_default();
    let Some(key) = own_key(name).and_then(Key::parse) else {
        return false;
    };
    flag.name == "--annotation" && request.typed.get(key) != Some(unquote(value))
}

fn annotation(key: Key, value: &str) -> String {
    format!("--annotation={key}={value}")
}

/// `docker` may be a link to Podman, or a script that runs it. Podman has no runtime called `tfgpu`.
fn is_podman_in_disguise(docker: &Path) -> bool {
    let Some(path) = programs::find(docker).and_then(|path| path.canonicalize().ok()) else {
        return false;
    };
    let script = files::read_at_most(&path, MAX_SCRIPT_BYTES).unwrap_or_default();
    path.ends_with("podman")
        || String::from_utf8_lossy(&script)
            .lines()
            .any(is_call_of_podman)
}

fn is_call_of_podman(line: &str) -> bool {
    let program = line.split_whitespace().find(|word| *word != "exec");
    program.is_some_and(|program| launchers::names_program(unquote(program).as_ref(), "podman"))
}
