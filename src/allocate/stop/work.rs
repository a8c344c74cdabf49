//! Ends the work of one lease. This runs in a child process.

use super::{Outcome, PAUSE};
use crate::allocate::lookup::describe;
use crate::engines::containers::is_engines_id;
use crate::error::{Context, Error, Result};
use crate::host::process;
use crate::host::users::{self, Identity};
use crate::ledger::{End, Ledger, job_lock};
use crate::model::holder::{Holder, Manager, Unit};
use crate::model::lease::{Lease, ProcessId, State};
use crate::model::snapshot::{Entry, Liveness};
use crate::text::{clip, excerpt, shell_quote};
use nix::sys::signal::Signal;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

pub fn end(entry: &Entry, ledger: &Ledger, grace: Duration) -> Result<Outcome> {
    let lease = &entry.lease;
    // Only Docker waits before it restarts a container, and so must be told even of one that has stopped.
    if entry.liveness == Liveness::Dead && !lease.restart.is_some_and(|restart| restart.backs_off) {
        return Ok(Outcome::HadEnded);
    }
    // Root can find processes that their own user may signal but not inspect.
    let found = processes(lease);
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
            signal_all(entry, found, grace).map(|()| Outcome::Stopped)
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
            ask_engine(engine("podman"), entry, grace)
        }
        Holder::Container(Manager::Docker) if has_engines_id => {
            ask_engine(engine("docker"), entry, grace)
        }
        Holder::Container(_) => {
            signal_all(entry, found, grace).map(|()| Outcome::SignalledContainer)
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

/// A container ends with its first process.
fn processes(lease: &Lease) -> Vec<ProcessId> {
    if lease.holder().is_run() {
        return job_lock::trail(lease).work();
    }
    let first = lease.visible_process(Identity::current().pid_namespace);
    Vec::from_iter(first.filter(|first| process::is_running(*first)))
}

/// Only the engine can stop a container so that its restart policy leaves it stopped.
fn ask_engine(mut command: Command, entry: &Entry, grace: Duration) -> Result<Outcome> {
    let container = entry.lease.container.as_deref().unwrap_or_default();
    command.args(["stop", "-t", &grace.as_secs().to_string(), container]);
    let said = match command.output() {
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

/// Sends SIGTERM to the processes, and after the grace SIGKILL to all that the lease still has.
fn signal_all(entry: &Entry, mut running: Vec<ProcessId>, grace: Duration) -> Result<()> {
    let deadline = Instant::now() + grace;
    // Only these get SIGTERM. What they start in order to clean up has until the deadline.
    send(entry, &mut running, Signal::SIGTERM)?;
    // A suspended process could not act on it.
    send(entry, &mut running, Signal::SIGCONT)?;
    while !running.is_empty() {
        if Instant::now() >= deadline {
            send(entry, &mut running, Signal::SIGKILL)?;
        }
        thread::sleep(PAUSE);
        running.retain(|process| process::is_running(*process));
        if running.is_empty() {
            running = processes(&entry.lease);
        }
    }
    Ok(())
}

/// Drops the processes that may not be signalled. It fails if that is all of them.
fn send(entry: &Entry, processes: &mut Vec<ProcessId>, signal: Signal) -> Result<()> {
    let Some(first) = processes.first().copied() else {
        return Ok(());
    };
    processes.retain(|process| process::signal(*process, signal).is_ok());
    if !processes.is_empty() {
        return Ok(());
    }
    Err(Error::host(format!(
        "the process of {} may not be signalled by the lease's owner, because it belongs to {}",
        describe(entry),
        process::describe(first.pid)
    ))
    .with_remedy("ask that user to end it, or free the room with tfgpu release --force"))
}
