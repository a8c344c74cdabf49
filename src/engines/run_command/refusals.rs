//! The commands whose container could not take a job's share over, each with the form that works.

use super::arguments::{Call, Flag};
use super::gpus::is_for_toolkit;
use super::launchers::{names_program, user_named};
use crate::engines::{Engine, RUNTIME_NAME, Root, docker};
use crate::error::{Error, Result};
use crate::host::users::{self, Identity};
use crate::text::excerpt;
use std::ffi::{OsStr, OsString};

const ANNOTATION: &str = "--annotation tfgpu.fraction=0.25";

pub fn check_call(call: &Call) -> Result<()> {
    let Call {
        program, command, ..
    } = call;
    let remedy = match (*program, command.as_str()) {
        ("docker-compose" | "podman-compose", _) | (_, "compose" | "stack" | "service") => {
            "give the service `annotations: {tfgpu.fraction: \"0.25\"}`".into()
        }
        (_, "kube" | "play") => "give the pod an annotation such as tfgpu.fraction".into(),
        ("nerdctl", "run" | "create" | "start" | "restart" | "exec") => {
            format!("create the container with --runtime tfgpu-runtime {ANNOTATION}")
        }
        ("ctr", "run" | "task" | "tasks" | "t") => {
            format!("use ctr run --runc-binary tfgpu-runtime {ANNOTATION}")
        }
        (_, "create" | "start" | "restart" | "exec" | "pod") => {
            format!("create the container with {ANNOTATION}")
        }
        _ => return Ok(()),
    };
    let summary = format!(
        "{program} {} cannot hand this job's share to a container",
        excerpt(command)
    );
    Err(Error::request(summary).with_remedy(format!("{remedy}, and leave tfgpu run out")))
}

pub fn unknown_launcher(launcher: &OsStr, call: &Call) -> Error {
    let launcher = excerpt(&launcher.to_string_lossy());
    let engine = call.program;
    Error::request(format!(
        "tfgpu cannot tell what {launcher} does with {engine} run, so the container might get no share"
    ))
    .with_remedy(format!("write {launcher} … tfgpu run … -- {engine} run …"))
}

pub fn check_launchers(launchers: &[OsString], engine: Engine) -> Result<()> {
    if launchers.iter().any(|word| names_program(word, "setsid")) {
        return Err(
            Error::request("setsid would end the process that holds the room")
                .with_remedy("write setsid tfgpu run …, or tfgpu run --detach …"),
        );
    }
    // Only root can take over another user's lease, and Docker's daemon is root whoever calls it.
    if engine == Engine::Podman
        && let Some(user) = user_named(launchers)
        && let Some(uid) = users::find(user.trim_start_matches('#'))
        && ![0, Identity::current().uid()].contains(&uid)
    {
        let user = excerpt(&user);
        return Err(
            Error::request(format!("{user}'s Podman cannot take over a share of yours"))
                .with_remedy(format!("write sudo -u {user} tfgpu run … -- podman run …")),
        );
    }
    Ok(())
}

/// The user's own `--runtime` would win over the one that tfgpu adds.
pub fn check_dockers_runtime(flags: &[Flag]) -> Result<()> {
    let mut runtimes = flags
        .iter()
        .filter(|flag| flag.name == "--runtime" && !is_for_toolkit(flag));
    let Some(Flag { value: name, .. }) = runtimes.next_back() else {
        return Ok(());
    };
    if name.contains(RUNTIME_NAME) || docker::is_wrapper(&Root::at("/".as_ref())?, name) {
        return Ok(());
    }
    Err(Error::request(format!(
        "under --runtime {}, the container would get no share",
        excerpt(name)
    ))
    .with_remedy("leave the flag out. The runtime behind tfgpu's is set in the config file"))
}
