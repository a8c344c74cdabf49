//! Asks Docker and Podman how a container exited. A runtime's hooks are not told that.
//!
//! The answer comes from the engine's events, which outlast a container that was started with `--rm`.

use super::containers::is_engines_id;
use crate::host::logging::OrLog;
use crate::host::{clock, programs};
use crate::model::episode::{Container, Episode};
use crate::model::holder::Manager;
use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

/// An engine may log an end some time after the process has gone, so it is asked after each of these.
pub const PAUSES: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_secs(2),
    Duration::from_secs(10),
];
/// How long all those questions are given.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// The code of each end since this lease began, in order. There are several if its container has restarted.
pub fn since_start(episode: &Episode, owners_env: Option<&[(&str, OsString)]>) -> Vec<u8> {
    let Some(mut command) = question(episode) else {
        return Vec::new();
    };
    if let Some(env) = owners_env {
        command.env_clear().envs(env.iter().cloned());
    }
    let Some(output) = command.output().or_log("ask the engine") else {
        return Vec::new();
    };
    let answer = String::from_utf8_lossy(&output.stdout);
    answer.lines().flat_map(str::parse).collect()
}

fn question(episode: &Episode) -> Option<Command> {
    let Container { manager, id, .. } = episode.container.as_ref()?;
    // This also keeps a forged ID from being taken for a flag.
    if !is_engines_id(id) {
        return None;
    }
    let seconds = |millis: u64| format!("{}.{:03}", millis / 1000, millis % 1000);
    let mut command;
    match manager {
        Manager::Docker => {
            command = Command::new(programs::find("docker".as_ref())?);
            command.args([
                "events",
                "--filter=event=die",
                "--format={{.Actor.Attributes.exitCode}}",
            ]);
            command.args(["--until", &seconds(clock::now().unix_ms)]);
        }
        Manager::Podman => {
            command = Command::new(programs::find("podman".as_ref())?);
            command.args([
                "events",
                "--filter=event=died",
                "--format={{.ContainerExitCode}}",
            ]);
            command.arg("--stream=false");
        }
        Manager::Unknown => return None,
    }
    command.args(["--since", &seconds(episode.started_ms), "--filter"]);
    command.arg(format!("container={id}"));
    Some(command)
}
