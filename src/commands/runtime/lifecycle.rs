//! Binds a container's lease and releases it around the runtime's own calls, which saves starting two hooks.

use crate::allocate::bind::{self, Created};
use crate::engines::runc::args::Call;
use crate::engines::runc::{Runtime, locate};
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::files;
use crate::host::logging::OrLog;
use crate::workload::oci::{Binding, MountedLease};
use std::ffi::OsString;
use std::path::{self, Path};
use std::{env, fs};

pub fn can_replace_hooks(call: &Call, runtime: &Path) -> bool {
    // `run` leaves no moment between the creation and the start.
    call.command == Some("create")
        // A third runtime's state cannot be read at `delete`.
        && locate::is_known(runtime)
        // Sockets that systemd passes on are for this very PID, so the runtime must have it.
        && env::var_os("LISTEN_PID").is_none()
        // runc and crun do not agree on where a relative path starts.
        && given_pid_file(call).is_none_or(Path::is_absolute)
}

fn given_pid_file<'a>(call: &Call<'a>) -> Option<&'a Path> {
    call.flag("pid-file", "pid-file")
        .map(|flag| Path::new(flag.value))
}

/// `words` are the call's command and what follows it. It succeeds only for a container whose lease is bound.
pub fn create(
    runtime: &Runtime,
    call: &Call,
    words: Vec<OsString>,
    binding: &Binding,
    config: &Config,
) -> Result<u8> {
    let outcome = create_and_bind(runtime, call, words, binding, config);
    if !matches!(outcome, Ok(0)) {
        bind::release(config, &binding.lease, call.container)
            .or_log("end the lease of a failed container");
    }
    outcome
}

fn create_and_bind(
    runtime: &Runtime,
    call: &Call,
    mut words: Vec<OsString>,
    binding: &Binding,
    config: &Config,
) -> Result<u8> {
    let own_file;
    let pid_file = match given_pid_file(call) {
        Some(path) => path,
        None => {
            own_file = files::temporary_in(call.bundle()).context("make a file in the bundle")?;
            words.splice(1..1, ["--pid-file".into(), own_file.path().into()]);
            own_file.path()
        }
    };
    let code = runtime.run(&words)?;
    if code != 0 {
        return Ok(code);
    }
    let pid = fs::read_to_string(pid_file).or_log("read the container's PID");
    let container = Created {
        id: call.container.unwrap_or_default(),
        pid: pid.and_then(|pid| pid.trim().parse().ok()),
        bundle: &path::absolute(call.bundle()).unwrap_or_default(),
    };
    if let Err(error) = bind::bind(config, &binding.lease, &container, binding.clears_limit) {
        // It has its GPUs' nodes, so it must not be left for anyone to start.
        let words = ["delete", "--force", container.id].map(OsString::from);
        runtime
            .run(&words)
            .or_log("delete a container that has no lease");
        return Err(error);
    }
    Ok(0)
}

/// Nothing may keep a container from being deleted. If its lease is not released, that ends with its process.
pub fn delete(
    runtime: &Runtime,
    call: &Call,
    words: &[OsString],
    lease: &MountedLease,
    config: &Config,
) -> Result<u8> {
    let Some(code) = runtime.run(words).or_log("wait for the runtime") else {
        match runtime.exec(words)? {}
    };
    if code == 0 {
        bind::release_mounted(config, lease, call.container.unwrap_or_default())
            .or_log("release the lease");
    }
    Ok(code)
}
