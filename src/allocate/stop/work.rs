//! Ends the work of one lease. This runs in a child process.

use super::programs::Kind;
use super::{ENGINES_TIME, Outcome, signals};
use crate::allocate::lookup::describe;
use crate::engines::containers::is_engines_id;
use crate::error::{Context, Error, Result};
use crate::host::logging::OrLog;
use crate::host::process;
use crate::host::users::{self, Identity};
use crate::ledger::{End, Ledger};
use crate::model::holder::{Holder, Manager, Unit};
use crate::model::lease::{Lease, State};
use crate::model::snapshot::{Entry, Liveness};
use crate::text::{clip, excerpt, shell_quote};
use nix::sys::signal::Signal;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

pub fn end(entry: &Entry, ledger: &Ledger, grace: Duration) -> Result<Outcome> {
    let lease = &entry.lease;
    // Only Docker waits before it restarts a container, and so must be told even of one that has stopped.
    if entry.liveness == Liveness::Dead && !lease.restart.is_some_and(|restart| restart.backs_off) {
        return Ok(Outcome::HadEnded);
    }
    // A record can name any process or container. As the record's owner, root can end only what that
    // user could, and the kernel checks that at the moment of each signal.
    let mut owners_env = None;
    if Identity::current().is_root() && !entry.own {
        let env =
            users::become_user(lease.uid).context(format_args!("act as user {}", lease.uid))?;
        owners_env = Some(env);
    }

    let engine = |program| {
        let mut command = Command::new(program);
        if let Some(env) = owners_env {
            command.env_clear().envs(env);
        }
        command
    };
    // This also keeps a forged ID from being taken for a flag.
    let has_engines_id = lease.container.as_deref().is_some_and(is_engines_id);
    match lease.holder() {
        Holder::Job | Holder::EngineClient => {
            signals::end_all(entry, grace).map(|()| Outcome::Stopped)
        }
        // Without its lease, the container fails to be created.
        _ if lease.state == State::Pending => {
            ledger.finish(lease, End::Seen).map(|()| Outcome::Stopped)
        }
        Holder::Pod => Err(would_restart("Kubernetes", entry)
            .with_remedy("use kubectl to delete the pod, or what owns it")),
        Holder::Service(unit) => {
            Err(would_restart("systemd", entry).with_remedy(how_to_stop(unit)))
        }
        Holder::Container(Manager::Podman) if has_engines_id => {
            end_container(engine("podman"), entry, grace)
        }
        Holder::Container(Manager::Docker) if has_engines_id => {
            end_container(engine("docker"), entry, grace)
        }
        Holder::Container(_) => {
            signals::end_all(entry, grace).map(|()| Outcome::SignalledContainer)
        }
    }
}

fn would_restart(restarter: &str, entry: &Entry) -> Error {
    Error::request(format!("{restarter} would start {} again", describe(entry)))
}

fn how_to_stop(unit: Unit) -> String {
    let scope = if unit.is_users { " --user" } else { "" };
    format!(
        "use systemctl{scope} stop {}",
        shell_quote(&excerpt(unit.name))
    )
}

/// The engine may keep its containers or its socket where only the command that started it knew.
fn end_container(engine: Command, entry: &Entry, grace: Duration) -> Result<Outcome> {
    let answer = thread::scope(|threads| {
        // The engine signals only the first process, so such a shell's commands would never hear of it.
        if starts_with_deaf_shell(&entry.lease) {
            let signal = || signals::end_all(entry, grace).or_log("signal the shell's commands");
            thread::Builder::new()
                .spawn_scoped(threads, signal)
                .or_log("start a thread");
        }
        ask_engine(engine, entry, grace)
    });
    let refusal = match answer {
        Ok(outcome) => return Ok(outcome),
        Err(refusal) => refusal,
    };
    let is_in_sight = matches!(entry.liveness, Liveness::Running | Liveness::Stopped);
    if is_in_sight && signals::end_all(entry, grace).or_log("signal it").is_some() {
        return Ok(Outcome::SignalledContainer);
    }
    Err(refusal)
}

fn starts_with_deaf_shell(container: &Lease) -> bool {
    let Some(first) = container.visible_process(Identity::current().pid_namespace) else {
        return false;
    };
    process::is_running(first)
        && Kind::of(first.pid) == Kind::Wrapper
        && !process::catches(first.pid, Signal::SIGTERM)
}

/// Only the engine can stop a container so that its restart policy leaves it stopped.
fn ask_engine(mut command: Command, entry: &Entry, grace: Duration) -> Result<Outcome> {
    let container = entry.lease.container.as_deref().unwrap_or_default();
    let seconds = grace.as_millis().div_ceil(1000).to_string();
    command.args(["stop", "-t", &seconds, container]);
    let said = match run_within(&mut command, grace.saturating_add(ENGINES_TIME)) {
        Ok(output) if output.status.success() => return Ok(Outcome::Stopped),
        Ok(output) => String::from_utf8_lossy(&output.stderr).into_owned(),
        Err(error) => error.to_string(),
    };
    if entry.liveness == Liveness::Dead && said.contains("No such container") {
        return Ok(Outcome::HadEnded);
    }
    let program = command.get_program().display();
    let last_line = said.trim().lines().last().unwrap_or_default();
    Err(Error::host(format!(
        "{program} could not stop {} ({})",
        describe(entry),
        clip(last_line, 200)
    ))
    .with_remedy(format!(
        "run {program} stop {container:.12} with the user and options that started it"
    )))
}

fn run_within(command: &mut Command, limit: Duration) -> io::Result<Output> {
    let start = Instant::now();
    let mut child = command.stderr(Stdio::piped()).spawn()?;
    while child.try_wait()?.is_none() {
        let Some(left) = limit.checked_sub(start.elapsed()) else {
            child.kill()?;
            return Err(io::Error::other("it does not answer"));
        };
        process::wait_for_end(child.id(), left);
    }
    child.wait_with_output()
}
