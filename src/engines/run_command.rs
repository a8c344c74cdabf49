//! Recognises `podman run` and `docker run`, whose container is the one to get the GPU.

use crate::ledger::LeaseId;
use crate::model::request::{PREFIX, Request};
use std::{ffi::OsString, path::Path};

/// Programs that run the rest of their command line.
const PREFIXES: [&str; 8] = [
    "sudo", "doas", "env", "nice", "nohup", "setsid", "time", "timeout",
];

pub struct Engine<'a> {
    command: &'a [OsString],
    is_docker: bool,
    /// Where the arguments of `run` start.
    after_run: usize,
}

impl<'a> Engine<'a> {
    pub fn find(command: &'a [OsString]) -> Option<Self> {
        let is = |word: &OsString, names: &[&str]| {
            names.iter().any(|name| Path::new(word).ends_with(name))
        };
        let (mut engine, mut may_be_value) = (0, false);
        while !is(command.get(engine)?, &["podman", "docker"]) {
            let word = command[engine].to_string_lossy();
            let is_setting =
                word.contains('=') || word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
            if !is(&command[engine], &PREFIXES) && !(engine > 0 && (is_setting || may_be_value)) {
                return None;
            }
            (engine, may_be_value) = (
                engine + 1,
                word.starts_with('-') && !word.contains('=') && word != "--",
            );
        }
        may_be_value = false;
        for (at, word) in command.iter().enumerate().skip(engine + 1) {
            match word.to_string_lossy().as_ref() {
                "run" => {
                    return Some(Self {
                        command,
                        is_docker: is(&command[engine], &["docker"]),
                        after_run: at + 1,
                    });
                }
                "container" => may_be_value = false,
                flag if flag.starts_with('-') => may_be_value = !flag.contains('='),
                _ if may_be_value => may_be_value = false,
                _ => return None,
            }
        }
        None
    }

    /// Whether the engine would outlive the process that its room is held by.
    pub fn is_detached(&self) -> bool {
        self.command[..self.after_run]
            .iter()
            .any(|word| Path::new(word).ends_with("setsid"))
    }

    pub fn annotations(&self) -> Vec<(&'a str, &'a str)> {
        let mut words = self.command[self.after_run..]
            .iter()
            .map(|word| word.to_str().unwrap_or_default());
        let mut found = Vec::new();
        while let Some(word) = words.next() {
            let pair = if word == "--annotation" {
                words.next()
            } else {
                word.strip_prefix("--annotation=")
            };
            found.extend(pair.and_then(|pair| pair.split_once('=')));
        }
        found
    }

    /// The command, asking for `request` in the room of `lease`. The user's own flags come later, and win.
    pub fn handing_over(&self, request: &Request, lease: &LeaseId) -> Vec<OsString> {
        let annotations = request
            .annotations()
            .chain([format!("{PREFIX}lease={lease}")]);
        let runtime = self.is_docker.then(|| "--runtime=tfgpu".to_owned());
        let added = annotations
            .map(|pair| format!("--annotation={pair}"))
            .chain(runtime);
        let mut command = self.command.to_vec();
        command.splice(self.after_run..self.after_run, added.map(OsString::from));
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_engines_run_is_one() {
        for (line, expected) in [
            ("podman run x", Some(2)),
            ("/usr/bin/docker container run x", Some(3)),
            (
                "sudo -E podman --hooks-dir /h --log-level=debug --remote run x",
                Some(8),
            ),
            ("podman exec x run", None),
            ("docker compose run x", None),
            ("python docker run", None),
            ("nice python --backend docker run", None),
            ("sudo -u ann env A=b timeout 2h docker run", Some(9)),
            ("podman", None),
        ] {
            let command: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(
                Engine::find(&command).map(|engine| engine.after_run),
                expected,
                "{line}"
            );
        }
    }
}
