//! The signals that the tests' children start with.
//!
//! A child inherits the signals that its parent ignores or blocks. A shell ignores SIGINT and
//! SIGQUIT for a command in the background, and `nohup` ignores SIGHUP. A test that sends one of
//! those must work however the tests were started.

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use std::sync::Once;

/// Makes the children that this thread starts begin with no signal ignored or blocked.
pub fn reset_for_children() {
    static ONCE: Once = Once::new();
    ONCE.call_once(catch_ignored_signals);
    SigSet::empty().thread_set_mask().unwrap();
}

/// Catches each ignored signal with a handler that does nothing. The tests still survive the
/// signal, but `exec` gives a caught signal its default action back.
#[allow(unsafe_code)]
fn catch_ignored_signals() {
    extern "C" fn do_nothing(_: std::ffi::c_int) {}

    let handler = SigHandler::Handler(do_nothing);
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    for signal in ignored_signals() {
        // SAFETY: the handler does nothing, so it may run at any point.
        unsafe { sigaction(signal, &action) }.unwrap();
    }
}

fn ignored_signals() -> Vec<Signal> {
    let status = super::read("/proc/self/status");
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = u64::from_str_radix(mask.unwrap().trim(), 16).unwrap();
    // Rust ignores SIGPIPE itself, and restores it for children.
    Signal::iterator()
        .filter(|signal| *signal != Signal::SIGPIPE)
        .filter(|signal| mask & (1 << (*signal as i32 - 1)) != 0)
        .collect()
}
