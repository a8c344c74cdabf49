//! Ends a container that was created but never started.
//!
//! If an engine dies between the two, the runtime's process waits for ever, and holds the lease. Letting
//! the lease expire would not do, because the container could still be started, with no room. No hook
//! can tell either: runc 1.1 runs `poststart` during `create`. So a process waits for the start.

use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::process;
use crate::host::{background, clock};
use crate::model::lease::ProcessId;
use log::debug;
use nix::sys::signal::Signal;
use std::time::Duration;
use std::{env, thread};

const PAUSE: Duration = Duration::from_millis(250);
/// In runc and crun, a created container's process has this FIFO open until it is started.
const START_SIGNAL: &str = "exec.fifo";

/// `container` is the container's first process, and `deadline` is in microseconds after boot.
pub fn enforce(container: ProcessId, deadline: u64) -> Result<()> {
    if !is_still_the_runtime(container) {
        return Ok(());
    }
    background::leave_behind(|| {
        env::set_current_dir("/").or_log("leave the container's bundle");
        watch(container, deadline);
    })
}

fn watch(container: ProcessId, deadline: u64) {
    while clock::uptime_micros() < deadline {
        thread::sleep(PAUSE);
        if !is_still_the_runtime(container) {
            return;
        }
    }
    // A WebAssembly container runs inside the runtime's own process, but has closed the FIFO.
    let open_files = process::open_files(container.pid);
    if open_files
        .iter()
        .any(|file| file.path.ends_with(START_SIGNAL))
    {
        debug!(
            "ending process {}, whose container was never started",
            container.pid
        );
        process::signal(container, Signal::SIGKILL).or_log("end the container's process");
    }
}

/// The runtime forks the container's process, which calls exec only when it is started.
fn is_still_the_runtime(container: ProcessId) -> bool {
    process::running(container).is_some_and(|stat| !stat.has_called_exec)
}
