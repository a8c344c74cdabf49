//! Starts a process that outlives this one, and that this one's terminal and callers do not notice.

use super::logging::OrLog;
use super::{files, process};
use crate::error::{Context, Error, Result};
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};
use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

/// What `ps` calls such a process.
pub const NAME: &CStr = c"tfgpu-keeper";

/// Runs `work` in a new session, as nobody's child. It has no descriptors but those in `kept`, and
/// only SIGKILL ends it early, so `killall tfgpu` or a closing terminal does not.
pub fn spawn(kept: &[BorrowedFd], work: impl FnOnce()) -> Result<()> {
    let middle = fork_child(|| {
        let started = leave_caller(kept).and_then(|()| {
            fork_child(|| {
                work();
                0
            })
        });
        u8::from(
            started
                .or_log("start a process in the background")
                .is_none(),
        )
    });
    let doing = "start a process in the background";
    match waitpid(middle.context(doing)?, None) {
        // Where the caller ignores SIGCHLD, the kernel has reaped the child.
        Ok(WaitStatus::Exited(_, 0)) | Err(Errno::ECHILD) => Ok(()),
        _ => Err(Error::host(format!("cannot {doing}"))
            .with_remedy("check your limit on processes with ulimit -u")),
    }
}

/// Like `spawn`, with one fork less, for a process that is about to exit and so needs to reap no child.
pub fn leave_behind(work: impl FnOnce()) -> Result<()> {
    let child = fork_child(|| {
        if leave_caller(&[]).or_log("leave the caller").is_some() {
            work();
        }
        0
    });
    child.map(drop).context("start a process in the background")
}

fn leave_caller(kept: &[BorrowedFd]) -> io::Result<()> {
    SigSet::all().thread_block()?;
    setsid()?;
    prctl::set_name(NAME)?;
    close_all_but(kept)
}

/// Runs `work` in a child process, which exits with the code that it returns.
pub fn fork_child(work: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: callers have no other thread that could hold a lock which the child needs, and the
    // child ends in `_exit`.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let code = work();
            // SAFETY: ends the child without running the parent's exit handlers.
            unsafe { libc::_exit(code.into()) }
        }
    }
}

/// Runs `work` in a child process, and returns its exit code as a shell would report it.
pub fn run_child(work: impl FnOnce() -> u8) -> io::Result<u8> {
    const KILLED_BY_SIGNAL: i32 = 128;
    // SAFETY: the default action is no handler. If SIGCHLD stayed ignored, the code would be lost.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    let child = rustix::process::Pid::from_raw(fork_child(work)?.as_raw());
    let ended = rustix::process::waitpid(child, rustix::process::WaitOptions::empty())?;
    let code = ended.and_then(|(_, status)| match status.terminating_signal() {
        Some(signal) => Some(KILLED_BY_SIGNAL + signal),
        None => status.exit_status(),
    });
    code.and_then(|code| code.try_into().ok())
        .ok_or_else(|| io::Error::other("it has no exit code"))
}

/// Closes the descriptors for a file of this name, which this program itself must not have opened.
pub fn close_inherited(file_name: &str) {
    for file in process::open_files("self") {
        if file.path.ends_with(file_name) {
            // SAFETY: the descriptor came from the parent, so nothing in this program owns it.
            unsafe { libc::close(file.descriptor) };
        }
    }
}

/// For a forked child, which must not keep its parent's pipes open or its locks held. The standard
/// streams become `/dev/null`, so none of `kept` may be one of them.
pub fn close_all_but(kept: &[BorrowedFd]) -> io::Result<()> {
    let mut open: Vec<RawFd> = Vec::new();
    for entry in fs::read_dir("/proc/self/fd")? {
        open.extend(entry?.file_name().to_string_lossy().parse::<RawFd>());
    }
    for number in open {
        if number > libc::STDERR_FILENO && kept.iter().all(|fd| fd.as_raw_fd() != number) {
            // SAFETY: the child never returns to the code that owns this descriptor.
            unsafe { libc::close(number) };
        }
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let null = files::above_standard_streams(null)?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    Ok(dup2_stderr(&null)?)
}
