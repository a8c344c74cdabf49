//! Gets a message to where a person will see it.

use crate::engines::runc::args::Call;
use crate::error::{Context, Error, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getppid, pidfd_getfd, pidfd_open};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::{fs::File, path::Path};

pub fn stdout(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes.as_ref())
        .and_then(|()| out.flush())
        .context("write to standard output")
}

pub fn json(value: &impl serde::Serialize) -> String {
    // JSON escapes the other control characters, but not these, which terminals act on.
    let escape = |c: char| {
        if ('\u{7f}'..='\u{9f}').contains(&c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.into()
        }
    };
    serde_json::to_string_pretty(value)
        .unwrap_or_default()
        .chars()
        .map(escape)
        .collect::<String>()
        + "\n"
}

/// A command's exit code. A failure is printed.
pub fn exit_code(outcome: Result<u8>) -> u8 {
    outcome
        .inspect_err(|error| stderr(error))
        .unwrap_or_else(|error| error.kind.exit_code())
}

pub fn stderr(line: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Podman gives a precreate hook `/dev/null` for stderr, and so does crun to every hook. Their own
/// stderr reaches the user.
pub fn from_hook(error: &Error) {
    let null = rustix::fs::makedev(1, 3);
    let discarded = rustix::fs::fstat(io::stderr()).is_ok_and(|found| found.st_rdev == null);
    match discarded.then(parent_stderr).flatten() {
        Some(mut parent) => {
            let _ = parent.write_all(format!("{error}\n").as_bytes());
            crun_log(error);
        }
        None => stderr(error),
    }
}

/// Docker and containerd show the last error in the runtime's `--log` file.
pub fn runtime_log(call: &Call, error: &Error) {
    let Some(path) = call.global("log").map(|flag| Path::new(flag.value)) else {
        return;
    };
    let (time, message) = (
        humantime::format_rfc3339_seconds(std::time::SystemTime::now()),
        error.to_string(),
    );
    let line = if call
        .global("log-format")
        .is_some_and(|flag| flag.value == "json")
    {
        serde_json::json!({"level": "error", "msg": message, "time": time.to_string()}).to_string()
    } else {
        format!("time=\"{time}\" level=error msg={message:?}")
    };
    // crun also takes `journald:ID` and `syslog:ID`, which are not files.
    let path = path
        .to_str()
        .map_or(Some(path), |text| match text.split_once(':') {
            Some(("file", path)) => Some(Path::new(path)),
            Some(("journald" | "syslog", _)) => None,
            _ => Some(path),
        });
    if let Some(Ok(mut log)) = path.map(|path| File::options().append(true).create(true).open(path))
    {
        let _ = log.write_all(format!("{line}\n").as_bytes());
    }
}

/// Podman shows crun's log if that is one message, and otherwise its stderr.
fn crun_log(error: &Error) {
    let arguments =
        crate::host::process::arguments(std::os::unix::process::parent_id()).unwrap_or_default();
    let arguments: Vec<std::ffi::OsString> = arguments.into_iter().map(Into::into).collect();
    if let Some((_, rest)) = arguments
        .split_first()
        .filter(|(program, _)| Path::new(program).ends_with("crun"))
    {
        runtime_log(&Call::parse(rest), error);
    }
}

fn parent_stderr() -> Option<File> {
    let parent = getppid()?;
    // The very same descriptor keeps its place in a file, and can be a socket.
    let shared = pidfd_open(parent, PidfdFlags::empty())
        .and_then(|fd| pidfd_getfd(fd, 2, PidfdGetfdFlags::empty()));
    shared.map(File::from).ok().or_else(|| {
        let flags = nix::libc::O_NOCTTY | nix::libc::O_NONBLOCK;
        File::options()
            .append(true)
            .custom_flags(flags)
            .open(format!("/proc/{}/fd/2", parent.as_raw_nonzero()))
            .ok()
    })
}

/// Prints help, the version or a mistake, and returns the exit code.
pub fn usage(error: &clap::Error) -> u8 {
    let _ = error.print();
    if error.use_stderr() { 2 } else { 0 }
}
