//! Starts a process that outlives this one, and that this one's terminal and callers do not notice.

use super::logging::OrLog;
use super::signals::Interrupts;
use super::{files, process, programs, signals};
use crate::error::{Context, Error, Result};
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, signal};
use nix::sys::signalfd::siginfo;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};
use procfs::process::Process;
use rustix::process::WaitOptions;
use std::env;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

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

/// Like `fork_child`, but it waits, and returns the exit code as a shell would report it. The child is killed
/// if this process is. Ctrl-C and its like go to the child, and no longer end this process.
pub fn run_child(work: impl FnOnce() -> u8) -> io::Result<u8> {
    let awaited = Interrupts::signals() | Signal::SIGCHLD;
    let earlier = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let child = Ward::fork(|| {
        prctl::set_pdeathsig(Signal::SIGKILL).or_log("tie the child's life to its parent's");
        earlier.thread_set_mask().or_log("let signals in again");
        work()
    })?;
    loop {
        if let Some(code) = child.code()? {
            return Ok(code);
        }
        let signal = awaited.wait()?;
        if signal != Signal::SIGCHLD {
            kill(child.pid, signal).or_log("pass a signal on");
        }
    }
}

/// Like `spawn`, but it becomes this program with other arguments. That gets `input` as its standard input,
/// and nothing else of this process's: no environment, directory or ignored signal.
pub fn spawn_self(arguments: &[&OsStr], input: BorrowedFd) -> Result<()> {
    let mut words = vec![programs::own_path()?.into_os_string()];
    words.extend(arguments.iter().map(OsString::from));
    spawn(&[input], || {
        for ignored in Signal::iterator() {
            // SAFETY: the default action is no handler.
            unsafe { signal(ignored, SigHandler::SigDfl) }.or_log("reset a signal");
        }
        env::set_current_dir("/").or_log("leave the caller's directory");
        let path = format!("PATH={}", programs::SYSTEM_PATH);
        let started = dup2_stdin(input).and_then(|()| programs::exec(&words, Some(&[path.into()])));
        started.or_log("start this program again");
    })
}

/// A child of a process that blocks the signals which it waits for, as one that `spawn` has started does.
pub struct Ward {
    pid: Pid,
    /// When the init system last sent this process SIGTERM.
    told_to_end: Option<Instant>,
}

impl Ward {
    pub fn fork(work: impl FnOnce() -> u8) -> io::Result<Self> {
        // SAFETY: the default action is no handler. If SIGCHLD stayed ignored, the code would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(Self {
            pid: fork_child(work)?,
            told_to_end: None,
        })
    }

    /// `None` while the child runs.
    fn code(&self) -> io::Result<Option<u8>> {
        let child = rustix::process::Pid::from_raw(self.pid.as_raw());
        let ended = rustix::process::waitpid(child, WaitOptions::NOHANG)?;
        Ok(ended.map(|(_, status)| shells_code(status.as_raw())))
    }

    /// Returns the child's exit code as a shell would report it.
    pub fn wait(&mut self) -> io::Result<u8> {
        loop {
            if let Some(code) = self.code()? {
                return Ok(code);
            }
            if signals::take_next(Signal::SIGCHLD | Signal::SIGTERM)?.is_some_and(is_shutdown) {
                self.told_to_end = Some(Instant::now());
            }
        }
    }

    /// Whether the host or the session is going down. systemd then signals every process, and kills
    /// what is left a minute and a half later.
    pub fn is_all_ending(&self) -> bool {
        const LONGEST_SHUTDOWN: Duration = Duration::from_secs(100);
        let is_recent = |told: Instant| told.elapsed() < LONGEST_SHUTDOWN;
        self.told_to_end.is_some_and(is_recent)
            || signals::take_pending(Signal::SIGTERM.into()).is_some_and(is_shutdown)
    }
}

/// A person's `pkill` sends SIGTERM too. A user's own systemd sends it when their session ends.
fn is_shutdown(signal: siginfo) -> bool {
    let is_from_init =
        || signal.ssi_pid == 1 || process::command(signal.ssi_pid).as_deref() == Some("systemd");
    signal.ssi_signo == Signal::SIGTERM as u32 && is_from_init()
}

/// Leaves only `NAME` of what `ps` shows as this process's command line.
pub fn forget_command_line() -> io::Result<()> {
    let stat = Process::myself().and_then(|process| process.stat());
    let stat = stat.map_err(io::Error::other)?;
    let (Some(start), Some(end)) = (stat.arg_start, stat.arg_end) else {
        return Err(io::ErrorKind::Unsupported.into());
    };
    let mut line = NAME.to_bytes().to_vec();
    line.resize(end.saturating_sub(start).try_into().unwrap_or(0), 0);
    let memory = File::options().write(true).open("/proc/self/mem")?;
    memory.write_all_at(&line, start)
}

/// `status` is as `waitpid` gives it.
pub fn shells_code(status: i32) -> u8 {
    const KILLED_BY_SIGNAL: i32 = 128;
    let status = ExitStatus::from_raw(status);
    let code = status
        .code()
        .or(status.signal().map(|signal| KILLED_BY_SIGNAL + signal));
    code.and_then(|code| code.try_into().ok())
        .unwrap_or(u8::MAX)
}

/// Runs `work`, and returns once every process that it has left in the background has ended.
pub fn outlast<T>(work: impl FnOnce() -> T) -> T {
    prctl::set_child_subreaper(true).or_log("adopt orphans");
    let outcome = work();
    while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    outcome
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
