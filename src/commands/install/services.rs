//! The commands that follow a change of files. Those that disturb no running work are run, where systemd is.

use crate::engines::{Engine, Root, docker, live};
use crate::host::logging::OrLog;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

/// A reload only signals Docker, which then reads its file in its own time.
const RELOAD_TIME: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// The arguments of `systemctl`.
    Systemctl(&'static str),
    /// Makes an engine read its settings again.
    Load(Engine),
}

impl Step {
    pub fn command(self) -> Option<String> {
        match self {
            Self::Systemctl(arguments) => Some(format!("systemctl {arguments}")),
            Self::Load(engine) => engine.restart().map(String::from),
        }
    }

    /// Returns whether nothing is left for the admin to do.
    pub fn take(self, root: &Root) -> bool {
        if !root.runs_systemd() {
            return false;
        }
        match self {
            Self::Systemctl(arguments) => systemctl(arguments),
            Self::Load(Engine::Docker) => !docker::is_running() || reload_docker(root),
            // The others must restart, and the admin chooses the moment for that.
            Self::Load(_) => false,
        }
    }
}

fn systemctl(arguments: &str) -> bool {
    let output = Command::new("systemctl")
        .args(arguments.split(' '))
        .output();
    output
        .or_log("run systemctl")
        .is_some_and(|output| output.status.success())
}

fn reload_docker(root: &Root) -> bool {
    if !systemctl("reload docker") {
        return false;
    }
    let Ok(Some(written)) = docker::wiring(root) else {
        return true;
    };
    let default = docker::default_runtime(root).unwrap_or_default();
    let start = Instant::now();
    // A daemon that cannot be asked has had its signal all the same.
    while let Ok(loaded) = live::ask(Engine::Docker, root) {
        if loaded.program.as_ref() == Some(&written) && loaded.default_runtime == default {
            break;
        }
        if start.elapsed() > RELOAD_TIME {
            return false;
        }
        thread::sleep(POLL);
    }
    true
}
