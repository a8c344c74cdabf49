//! Recognises `podman run` and `docker run`, whose container is the one to get the GPU.

use super::{Engine, RUNTIME_NAME};
use crate::model::lease::LeaseId;
use crate::model::request::{Key, Request};
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Programs that run the rest of their command line.
const LAUNCHERS: [&str; 8] = [
    "sudo", "doas", "env", "nice", "nohup", "setsid", "time", "timeout",
];

pub struct RunCommand<'a> {
    words: &'a [OsString],
    engine: Engine,
    /// Where the arguments of `run` start.
    after_run: usize,
}

impl<'a> RunCommand<'a> {
    /// `None` for any other command.
    pub fn find(words: &'a [OsString]) -> Option<Self> {
        let (position, engine) = find_engine(words)?;
        let after_engine = position + 1;
        let after_run = after_engine + find_run(&words[after_engine..])? + 1;
        Some(Self {
            words,
            engine,
            after_run,
        })
    }

    /// Whether the engine would outlive this process, which holds its room.
    pub fn is_detached(&self) -> bool {
        self.words[..self.after_run]
            .iter()
            .any(|word| is_program(word, "setsid"))
    }

    /// The name and value of each `--annotation` that is already there.
    pub fn annotations(&self) -> Vec<(&'a str, &'a str)> {
        let mut words = self.words[self.after_run..]
            .iter()
            .map(|word| word.to_str().unwrap_or_default());
        let mut found = Vec::new();
        while let Some(word) = words.next() {
            let annotation = match word {
                "--annotation" => words.next(),
                _ => word.strip_prefix("--annotation="),
            };
            found.extend(annotation.and_then(|text| text.split_once('=')));
        }
        found
    }

    /// The command, changed to ask for `request` in the room of `lease`, which is `owner`'s. The user's
    /// own flags come later, and so they win.
    pub fn handing_over(&self, request: &Request, lease: &LeaseId, owner: &str) -> Vec<OsString> {
        let mut added: Vec<String> = request
            .typed
            .iter()
            .map(|(key, value)| annotation(key, value))
            .collect();
        added.sort();
        if request.user.is_none() {
            added.push(annotation(Key::User, owner));
        }
        added.push(annotation(Key::Lease, lease.as_str()));
        if self.engine == Engine::Docker {
            added.push(format!("--runtime={RUNTIME_NAME}"));
        }
        let mut words = self.words.to_vec();
        words.splice(
            self.after_run..self.after_run,
            added.into_iter().map(OsString::from),
        );
        words
    }
}

fn annotation(key: Key, value: &str) -> String {
    format!("--annotation={key}={value}")
}

fn is_program(word: &OsStr, name: &str) -> bool {
    Path::new(word).ends_with(name)
}

/// Whether the next word could be this flag's value. tfgpu does not know each program's flags.
fn may_take_value(word: &str) -> bool {
    word.starts_with('-') && !word.contains('=')
}

/// Whether the command runs `program`, itself or behind launchers.
pub fn runs(words: &[OsString], program: &str) -> bool {
    up_to_program(words)
        .iter()
        .any(|word| is_program(word, program))
}

fn find_engine(words: &[OsString]) -> Option<(usize, Engine)> {
    for (position, word) in up_to_program(words).iter().enumerate() {
        if is_program(word, "podman") {
            return Some((position, Engine::Podman));
        }
        if is_program(word, "docker") {
            return Some((position, Engine::Docker));
        }
    }
    None
}

/// The launchers with their flags and settings, and then the program, as in
/// `sudo -u ann env A=b timeout 2h docker`.
fn up_to_program(words: &[OsString]) -> &[OsString] {
    let mut may_be_value = false;
    for (position, word) in words.iter().enumerate() {
        let text = word.to_string_lossy();
        let is_setting =
            text.contains('=') || text.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        let is_launchers_argument = position > 0 && (is_setting || may_be_value);
        if !is_launchers_argument && !LAUNCHERS.iter().any(|name| is_program(word, name)) {
            return &words[..=position];
        }
        may_be_value = may_take_value(&text) && text != "--";
    }
    words
}

/// The position of `run` among the engine's arguments, if that is its command.
fn find_run(arguments: &[OsString]) -> Option<usize> {
    let mut may_be_value = false;
    for (position, word) in arguments.iter().enumerate() {
        let word = word.to_string_lossy();
        if word == "run" {
            return Some(position);
        }
        if word != "container" && !word.starts_with('-') && !may_be_value {
            return None;
        }
        may_be_value = may_take_value(&word);
    }
    None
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
                RunCommand::find(&command).map(|engine| engine.after_run),
                expected,
                "{line}"
            );
        }
    }
}
