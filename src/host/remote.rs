//! Runs tfgpu on this host or, through the user's own ssh, on another.
//!
//! What comes back is untrusted. It is limited in size and in time, and its text is made safe as it is read.

use super::logging::OrLog;
use super::{programs, users};
use crate::model::units::{Invalid, Parsed};
use crate::text::{clip, excerpt, plain};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// How long a host has to answer a question.
pub const PATIENCE: Duration = Duration::from_secs(15);
/// The list of a user's 20,000 jobs is a fifth of this.
const MOST_BYTES: u64 = 64 << 20;
/// For what a login prints before tfgpu runs, and for standard error.
const MOST_CHATTER_BYTES: u64 = 64 << 10;
const MOST_REMARK_CHARS: usize = 300;
/// Nothing may ask for a password, since all hosts are asked at once. A host that has gone must end the call.
const SSH_OPTIONS: [&str; 7] = [
    "-T",
    "-o",
    "BatchMode=yes",
    "-o",
    "ConnectTimeout=10",
    "-o",
    "ServerAliveInterval=10",
];

/// Reads a list such as `gpu1,ann@gpu2`. Each host is listed once.
pub fn parse_hosts(text: &str) -> Parsed<Vec<String>> {
    let mut hosts: Vec<String> = Vec::new();
    for name in text.split(|c: char| c == ',' || c.is_whitespace()) {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-@:".contains(c);
        if name.starts_with('-') || !name.chars().all(is_allowed) {
            return Err(Invalid::new(
                format!("has {}, which is not a host's name", excerpt(name)),
                "write it like gpu1,gpu2, and put any ssh options in ~/.ssh/config",
            ));
        }
        if !name.is_empty() && !hosts.iter().any(|known| known == name) {
            hosts.push(name.to_owned());
        }
    }
    Ok(hosts)
}

#[derive(Clone)]
pub struct Host {
    pub name: String,
    route: Route,
}

#[derive(Clone)]
enum Route {
    /// With the config file that was named, if one was.
    Here(Option<PathBuf>),
    Ssh,
}

/// Why a host's answer cannot be used, as a phrase that is safe to print.
pub type Trouble = String;

pub struct Answer<T> {
    pub host: String,
    pub outcome: Result<T, Trouble>,
    /// The lines of its standard error.
    pub remarks: Vec<String>,
}

/// A command that is running. Dropping this kills it.
pub struct Call {
    child: Child,
    remarks: Receiver<String>,
}

/// A command's standard output.
pub struct Output {
    pipe: BufReader<ChildStdout>,
    awaits_release: bool,
}

impl Host {
    pub fn here(config: Option<PathBuf>) -> Self {
        let name = excerpt(&users::host_name());
        Self {
            name,
            route: Route::Here(config),
        }
    }

    /// A list that all of a lab's servers share names this one too, and people seldom have a key for that.
    pub fn named(name: &str, config: Option<PathBuf>) -> Self {
        let own = users::host_name();
        let is_here = name == own || own.split('.').next() == Some(name);
        let route = if is_here {
            Route::Here(config)
        } else {
            Route::Ssh
        };
        Self {
            name: name.to_owned(),
            route,
        }
    }

    /// The `words` reach the user's shell there, so they must need no quoting.
    pub fn call(&self, words: &[String]) -> Result<(Call, Output), Trouble> {
        let mut command = self.command(words)?;
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .map_err(|error| format!("cannot run {} ({error})", command.get_program().display()))?;
        let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
            return Err("cannot read its output".into());
        };
        let output = Output {
            pipe: BufReader::new(stdout),
            awaits_release: matches!(self.route, Route::Ssh),
        };
        Ok((
            Call {
                child,
                remarks: collect_remarks(stderr),
            },
            output,
        ))
    }

    fn command(&self, words: &[String]) -> Result<Command, Trouble> {
        let Route::Here(config) = &self.route else {
            let mut ssh = Command::new("ssh");
            ssh.args(SSH_OPTIONS)
                .args(["--", &self.name, "tfgpu --version && tfgpu"])
                .args(words);
            // ssh does not pass its options on to a jump host's ssh, which would prompt on the terminal.
            ssh.envs([("SSH_ASKPASS_REQUIRE", "force"), ("SSH_ASKPASS", "false")]);
            return Ok(ssh);
        };
        let mut own = Command::new(programs::own_path().map_err(|error| error.first_line())?);
        if let Some(file) = config {
            own.arg("--config").arg(file);
        }
        own.args(words);
        Ok(own)
    }

    /// Returns all that the command prints.
    pub fn ask(&self, words: &[String], patience: Duration) -> Answer<Vec<u8>> {
        let host = self.name.clone();
        let (call, output) = match self.call(words) {
            Ok(started) => started,
            Err(trouble) => {
                return Answer {
                    host,
                    outcome: Err(trouble),
                    remarks: Vec::new(),
                };
            }
        };
        // The thread is not waited for, because a helper of ssh's may keep the pipe open.
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(output.whole()));
        let late = || Err(format!("it did not answer within {}s", patience.as_secs()));
        let outcome = receiver.recv_timeout(patience).unwrap_or_else(|_| late());
        Answer {
            host,
            outcome,
            remarks: call.finish(),
        }
    }
}

/// Asks all the hosts at once, for JSON.
pub fn ask_all<T: DeserializeOwned>(hosts: &[Host], words: &[String]) -> Vec<Answer<T>> {
    let answers: Vec<Answer<Vec<u8>>> = thread::scope(|threads| {
        // All are asked before the first is waited for.
        let asking = Vec::from_iter(
            hosts
                .iter()
                .map(|host| threads.spawn(|| host.ask(words, PATIENCE))),
        );
        asking
            .into_iter()
            .flat_map(|thread| thread.join())
            .collect()
    });
    answers.into_iter().map(parse_answer).collect()
}

fn parse_answer<T: DeserializeOwned>(answer: Answer<Vec<u8>>) -> Answer<T> {
    let outcome = match answer.outcome {
        Ok(bytes) if bytes.is_empty() => Err(why_silent(&answer.remarks)),
        outcome => outcome.and_then(|bytes| parse(&bytes)),
    };
    Answer {
        host: answer.host,
        outcome,
        remarks: answer.remarks,
    }
}

/// For a command that has ended with no answer.
pub fn why_silent(remarks: &[String]) -> Trouble {
    let own = remarks
        .iter()
        .rfind(|line| line.starts_with("tfgpu: ") || line.starts_with("error: "));
    match own.or(remarks.last()) {
        Some(line) => line.trim_start_matches("tfgpu: ").to_owned(),
        None => "it gave no answer".into(),
    }
}

impl Call {
    /// Ends the command, and returns the lines of its standard error.
    pub fn finish(self) -> Vec<String> {
        const LAST_WORDS: Duration = Duration::from_millis(300);
        let deadline = Instant::now() + LAST_WORDS;
        let next = || {
            self.remarks
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .ok()
        };
        std::iter::from_fn(next).collect()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.child
            .kill()
            .and_then(|()| self.child.wait())
            .or_log("end a call");
    }
}

fn collect_remarks(mut stderr: ChildStderr) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let lines = BufReader::new(stderr.by_ref().take(MOST_CHATTER_BYTES)).split(b'\n');
        for line in lines.map_while(Result::ok) {
            let line = plain(&clip(
                String::from_utf8_lossy(&line).trim(),
                MOST_REMARK_CHARS,
            ));
            if !line.is_empty() {
                sender.send(line).or_log("pass a remark on");
            }
        }
        io::copy(&mut stderr, &mut io::sink()).or_log("skip further remarks");
    });
    receiver
}

impl Output {
    fn whole(mut self) -> Result<Vec<u8>, Trouble> {
        self.check_release()?;
        let mut bytes = Vec::new();
        let read = self.pipe.take(MOST_BYTES).read_to_end(&mut bytes);
        within_limit(read, bytes)
    }

    /// For a command that prints a line of JSON at intervals. `None` once it has ended.
    pub fn next_line<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Trouble> {
        self.check_release()?;
        let mut line = Vec::new();
        let read = self
            .pipe
            .by_ref()
            .take(MOST_BYTES)
            .read_until(b'\n', &mut line);
        let line = within_limit(read, line)?;
        if !line.ends_with(b"\n") {
            return Ok(None);
        }
        parse(&line).map(Some)
    }

    /// Passes over whatever the user's shell prints as it starts.
    fn check_release(&mut self) -> Result<(), Trouble> {
        if !std::mem::take(&mut self.awaits_release) {
            return Ok(());
        }
        let lines = self.pipe.by_ref().take(MOST_CHATTER_BYTES).split(b'\n');
        let release = lines
            .map_while(Result::ok)
            .find_map(|line| release_in(&String::from_utf8_lossy(&line)));
        match release {
            Some(other) if other != RELEASE => Err(format!(
                "it has tfgpu {}, and this host has {RELEASE}",
                excerpt(&other)
            )),
            _ => Ok(()),
        }
    }
}

/// A line of `tfgpu --version` is like `tfgpu 0.2.0 (1a2b3c4)`.
fn release_in(line: &str) -> Option<String> {
    let (_, version) = line.rsplit_once("tfgpu ")?;
    let (release, commit) = version.split_once(' ').unwrap_or((version, "("));
    let is_version = release.starts_with(|c: char| c.is_ascii_digit()) && commit.starts_with('(');
    is_version.then(|| release.to_owned())
}

fn within_limit(read: io::Result<usize>, bytes: Vec<u8>) -> Result<Vec<u8>, Trouble> {
    match read {
        Ok(length) if length as u64 >= MOST_BYTES => Err("its answer is too long".into()),
        Ok(_) => Ok(bytes),
        Err(error) => Err(format!("cannot read its answer ({error})")),
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Trouble> {
    let parsed =
        serde_json::from_slice(json).and_then(|value| serde_json::from_value(made_safe(value)));
    parsed.map_err(|error| {
        format!(
            "its answer cannot be read ({})",
            excerpt(&error.to_string())
        )
    })
}

/// Even an ID or a state may be anything, so every string is treated alike.
fn made_safe(value: Value) -> Value {
    match value {
        Value::String(text) => plain(&text).into(),
        Value::Array(items) => items.into_iter().map(made_safe).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, field)| (plain(&name), made_safe(field)))
            .collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_names_each_host_once_and_no_option_or_command() {
        assert_eq!(
            parse_hosts(" a, ann@b.lab,,a\n::1").unwrap(),
            ["a", "ann@b.lab", "::1"]
        );
        for text in ["-oProxyCommand", "a,-V", "a;b", "$(x)", "a\u{1b}"] {
            assert!(parse_hosts(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_line_of_the_version_gives_the_release() {
        for (line, expected) in [
            ("tfgpu 0.1.0", Some("0.1.0")),
            ("Welcome! tfgpu 0.2.0 (1a2b3c4)", Some("0.2.0")),
            ("This server runs tfgpu 0.2.0 since May", None),
            ("Use tfgpu run", None),
        ] {
            assert_eq!(release_in(line).as_deref(), expected, "{line}");
        }
    }
}
