//! Gets the error of a hook or of the wrapper to where its engine will show it.

use super::runc::args::Call;
use crate::error::Error;
use crate::host::logging::{self, OrLog};
use crate::host::process;
use nix::fcntl::OFlag;
use nix::sys::stat::{fstat, makedev};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, getppid, pidfd_getfd, pidfd_open};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::parent_id;
use std::path::Path;
use std::time::SystemTime;

/// Podman gives a precreate hook `/dev/null` for its stderr, and crun does so for every hook. Their own
/// stderr reaches the user, so the error goes there.
pub fn from_hook(error: &Error) {
    if is_stderr_discarded()
        && let Some(mut parents) = parents_stderr()
    {
        parents
            .write_all((error.for_user() + "\n").as_bytes())
            .or_log("write to the parent's stderr");
        to_cruns_log(error);
        return;
    }
    logging::stderr(error.for_user());
}

/// Docker and containerd show the last error in the runtime's `--log` file.
pub fn from_wrapper(call: &Call, error: &Error) {
    logging::stderr(error.for_user());
    to_runtime_log(call, error);
}

fn is_stderr_discarded() -> bool {
    let dev_null = makedev(1, 3);
    fstat(io::stderr()).is_ok_and(|found| found.st_rdev == dev_null)
}

fn parents_stderr() -> Option<File> {
    let parent = getppid()?;
    // The very same descriptor keeps its position in a file, and works for a socket too.
    if let Some(descriptor) = borrow_stderr(parent).or_log("borrow the parent's stderr") {
        return Some(descriptor.into());
    }
    File::options()
        .append(true)
        .custom_flags((OFlag::O_NOCTTY | OFlag::O_NONBLOCK).bits())
        .open(format!("/proc/{}/fd/2", parent.as_raw_nonzero()))
        .or_log("open the parent's stderr")
}

fn borrow_stderr(process: Pid) -> rustix::io::Result<OwnedFd> {
    let handle = pidfd_open(process, PidfdFlags::empty())?;
    pidfd_getfd(handle, io::stderr().as_raw_fd(), PidfdGetfdFlags::empty())
}

/// Podman shows crun's log if that has one message, and otherwise crun's stderr.
fn to_cruns_log(error: &Error) {
    let words = process::arguments(parent_id()).unwrap_or_default();
    if let Some((program, arguments)) = words.split_first()
        && Path::new(program).ends_with("crun")
    {
        let arguments: Vec<OsString> = arguments.iter().map(OsString::from).collect();
        to_runtime_log(&Call::parse(&arguments), error);
    }
}

fn to_runtime_log(call: &Call, error: &Error) {
    let Some(path) = call.global("log").and_then(|flag| log_file(flag.value)) else {
        return;
    };
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let message = error.for_user();
    let line = if call
        .global("log-format")
        .is_some_and(|flag| flag.value == "json")
    {
        serde_json::json!({"level": "error", "msg": message, "time": time}).to_string()
    } else {
        format!("time=\"{time}\" level=error msg={message:?}")
    };
    append_line(path, &line).or_log(format_args!("write to {}", path.display()));
}

/// crun's `--log` also takes `file:PATH`, `journald:ID` and `syslog:ID`.
fn log_file(value: &OsStr) -> Option<&Path> {
    match value.to_str().and_then(|text| text.split_once(':')) {
        Some(("file", path)) => Some(Path::new(path)),
        Some(("journald" | "syslog", _)) => None,
        _ => Some(Path::new(value)),
    }
}

fn append_line(path: &Path, line: &str) -> io::Result<()> {
    let mut log = File::options().append(true).create(true).open(path)?;
    log.write_all(format!("{line}\n").as_bytes())
}
