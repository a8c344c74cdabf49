//! Adds each lease's command line to the status.

use super::Status;
use crate::host::child::Child;
use crate::host::logging::OrLog;
use crate::host::process;
use crate::text::{clip, join, shell_word};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(1);
const MOST_CHARS: usize = 1000;

impl Status {
    /// A child reads them, because that blocks for as long as a process is stuck in the driver.
    pub fn add_commands(&mut self) {
        if self.leases.is_empty() {
            return;
        }
        let child = Child::spawn(|send| {
            for lease in &self.leases {
                send(&lease.pid.and_then(command_of));
            }
        });
        let Some(mut child) = child.or_log("read the leases' commands") else {
            return;
        };
        let deadline = Instant::now() + PATIENCE;
        for lease in &mut self.leases {
            lease.command = child.receive(deadline).unwrap_or_default();
        }
    }
}

fn command_of(pid: u32) -> Option<String> {
    let words = process::arguments(pid).filter(|words| !words.is_empty())?;
    Some(clip(
        &join(words.iter().map(|word| shell_word(word)), " "),
        MOST_CHARS,
    ))
}
