//! What the other tests rely on `tests/support` to do.

use crate::support::*;
use nix::sys::signal::{SigSet, Signal};
use std::os::unix::process::ExitStatusExt;

const STOPPING_SIGNALS: [Signal; 3] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];

#[test]
fn a_child_dies_of_a_signal_that_its_parent_blocks() {
    for signal in STOPPING_SIGNALS {
        SigSet::from(signal).thread_block().unwrap();
        let child = command("sleep 5").start("");
        child.signal(signal);
        assert_eq!(child.finish().status.signal(), Some(signal as i32));
    }
}

#[test]
fn a_child_dies_of_a_signal_that_was_ignored_when_the_tests_started() {
    let said = command("sh -c")
        .arg(r#"trap '' HUP INT TERM; exec "$0" "$@""#)
        .arg(std::env::current_exe().unwrap())
        .words("--exact harness::a_child_dies_of_a_signal_that_its_parent_blocks")
        .ok();
    assert_has(&said, "1 passed");
}
