//! What `tfgpu run` tells the person who started it, if standard error is a terminal.

use crate::host::logging::{self, OrLog};
use crate::jobs::command::Grant;
use std::io::{self, IsTerminal, Write};

const ERASE_LINE: &str = "\r\x1b[K";

/// One line shows the position in the queue, until the wait ends.
#[derive(Default)]
pub struct Progress {
    shows_position: bool,
}

impl Progress {
    pub fn queued(&mut self, position: usize) {
        if io::stderr().is_terminal() {
            self.shows_position = true;
            replace_line(&format!(
                "tfgpu: number {position} in the queue (Ctrl-C leaves it) "
            ));
        }
    }

    pub fn wait_is_over(&self) {
        if self.shows_position {
            replace_line("");
        }
    }
}

pub fn tell_of(grant: &Grant) {
    if grant.is_warning || io::stderr().is_terminal() {
        logging::notice(&grant.text);
    }
}

fn replace_line(text: &str) {
    io::stderr()
        .write_all(format!("{ERASE_LINE}{text}").as_bytes())
        .or_log("write to the terminal");
}
