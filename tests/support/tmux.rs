//! A real terminal, under a tmux server of the test's own.

use super::{Host, Run, TFGPU, command, until};
use std::path::PathBuf;
use std::process::Command;

pub struct Tmux {
    socket: PathBuf,
}

impl Tmux {
    /// A shell of 80 by 24 that has the host's config. `$tfgpu` is the program.
    pub fn open(host: &Host) -> Self {
        let tmux = Self {
            socket: host.path("tmux"),
        };
        let mut server = host.program("tmux", "-u -f /dev/null -S");
        server
            .arg(&tmux.socket)
            .words("new-session -d -x 80 -y 24 sh");
        server
            .env("tfgpu", TFGPU)
            .env("PS1", "$ ")
            .env("LANG", "C.UTF-8")
            .env_remove("NO_COLOR")
            .env_remove("TMUX")
            .ok();
        tmux.ask("set -g status off").ok();
        tmux.resize(80, 24);
        tmux
    }

    fn ask(&self, words: &str) -> Command {
        let mut tmux = command("tmux -u -S");
        tmux.arg(&self.socket).words(words);
        tmux
    }

    pub fn enter(&self, line: &str) {
        self.ask("send-keys").args([line, "Enter"]).ok();
    }

    /// Each word is a key, such as `q` or `Down`.
    pub fn press(&self, keys: &str) {
        self.ask("send-keys").words(keys).ok();
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.ask(&format!("resize-window -x {columns} -y {rows}"))
            .ok();
    }

    pub fn text(&self) -> String {
        self.ask("capture-pane -p").ok()
    }

    pub fn text_with_styles(&self) -> String {
        self.ask("capture-pane -p -e").ok()
    }

    /// One of tmux's variables, such as `alternate_on`.
    pub fn state(&self, name: &str) -> String {
        self.ask("display -p")
            .arg(format!("#{{{name}}}"))
            .ok()
            .trim()
            .into()
    }

    /// Returns the screen once it shows the text, and has been drawn to its end.
    #[track_caller]
    pub fn wait_for(&self, expected: &str) -> String {
        let mut earlier = String::new();
        until(expected, || {
            let shown = self.text();
            let is_steady = shown.contains(expected) && earlier.contains(expected);
            earlier = shown;
            is_steady
        });
        earlier
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.ask("capture-pane -p").run().stdout);
        }
        self.ask("kill-server").run();
    }
}
