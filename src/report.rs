//! Gets a message to where a person will see it.

use crate::config::Config;
use crate::error::{Context, Error, Result};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getppid, pidfd_getfd, pidfd_open};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::{fs::OpenOptionsExt, net::UnixDatagram};

pub fn stdout(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes.as_ref()).and_then(|()| out.flush()).context(|| "write to standard output".into())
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
        Some(mut parent) => drop(parent.write_all(format!("{error}\n").as_bytes())),
        None => stderr(error),
    }
}

fn parent_stderr() -> Option<File> {
    let parent = getppid()?;
    // The very same descriptor keeps its place in a file, and can be a socket.
    let shared =
        pidfd_open(parent, PidfdFlags::empty()).and_then(|fd| pidfd_getfd(fd, 2, PidfdGetfdFlags::empty()));
    shared.map(File::from).ok().or_else(|| {
        let flags = nix::libc::O_NOCTTY | nix::libc::O_NONBLOCK;
        File::options()
            .append(true)
            .custom_flags(flags)
            .open(format!("/proc/{}/fd/2", parent.as_raw_nonzero()))
            .ok()
    })
}

/// Never blocks and never fails: a start does not wait for a logger.
pub fn syslog(config: &Config, line: &str) {
    const USER_INFO: u8 = 14;
    let (Some(path), Ok(socket)) = (&config.syslog, UnixDatagram::unbound()) else { return };
    let message = format!("<{USER_INFO}>tfgpu[{}]: {}", std::process::id(), crate::text::plain(line));
    let _ = socket.set_nonblocking(true).and_then(|()| socket.send_to(message.as_bytes(), path));
}
