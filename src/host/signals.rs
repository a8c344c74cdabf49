//! Puts signals off, and tells whether one has come meanwhile.

use super::logging::OrLog;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};

/// One of these blocked signals, if any is waiting. It then waits no longer.
pub fn take_pending(signals: SigSet) -> Option<siginfo> {
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let read = SignalFd::with_flags(&signals, flags).and_then(|file| file.read_signal());
    read.or_log("look for signals").flatten()
}

/// Waits for one of these blocked signals.
pub fn take_next(signals: SigSet) -> nix::Result<Option<siginfo>> {
    SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?.read_signal()
}

/// Ctrl-C and its like, for a command that must say what it has done before it exits.
#[derive(Default)]
pub struct Interrupts {
    has_come: bool,
}

impl Interrupts {
    pub(super) fn signals() -> SigSet {
        Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT
    }

    /// For the rest of this process's life. A closed pipe then shows as a failed write.
    pub fn put_off(&self) {
        let blocked = (Self::signals() | Signal::SIGPIPE).thread_block();
        blocked.or_log("put interrupts off");
    }

    pub fn has_come(&mut self) -> bool {
        self.has_come |= take_pending(Self::signals()).is_some();
        self.has_come
    }
}

/// Ctrl-C and its like take effect only once `work` has returned.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let earlier = Interrupts::signals().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let outcome = work();
    earlier
        .and_then(|mask| mask.thread_set_mask())
        .or_log("let interrupts in again");
    outcome
}
