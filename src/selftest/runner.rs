//! Runs a step's child under a deadline, and reads what it says.

use super::protocol::{ANSWER, COMMAND};
use crate::error::{Context, Error, Result};
use crate::host::logging::OrLog;
use crate::host::programs;
use crate::nvidia::driver::Driver;
use crate::text::clip;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

/// How much of a failed child's output is kept.
const LAST_LINES: usize = 30;
const POLL: Duration = Duration::from_millis(10);

/// This program as a probe, which finds CUDA beside NVML.
pub fn probe_command(driver: &Driver, config_file: Option<&Path>, name: &str) -> Result<Command> {
    let mut command = Command::new(programs::own_path()?);
    if let Some(file) = config_file {
        command.arg("--config").arg(file);
    }
    command
        .args([COMMAND, name])
        .env("LD_LIBRARY_PATH", driver.library_folder());
    Ok(command)
}

/// A child, whose process group is killed if this is dropped while the child runs.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    started: Instant,
    timeout: Duration,
    answers_taken: usize,
}

impl Running {
    pub fn start(command: &mut Command, timeout: Duration) -> Result<Self> {
        let program = command.get_program().to_string_lossy().into_owned();
        let doing = &format!("run {program}");
        let stdout = NamedTempFile::new().context(doing)?;
        let stderr = NamedTempFile::new().context(doing)?;
        command.stdin(Stdio::piped()).process_group(0);
        command
            .stdout(stdout.reopen().context(doing)?)
            .stderr(stderr.reopen().context(doing)?);
        Ok(Self {
            child: command.spawn().context(doing)?,
            stdout,
            stderr,
            started: Instant::now(),
            timeout,
            answers_taken: 0,
        })
    }

    /// Waits for the child's next answer. The child may go on running after that.
    pub fn answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            let ended = self.poll()?;
            let said = text_of(&self.stdout);
            let lines = said.lines().filter_map(|line| line.strip_prefix(ANSWER));
            if let Some(answer) = lines
                .skip(self.answers_taken)
                .find_map(|line| serde_json::from_str::<std::result::Result<T, String>>(line).ok())
            {
                self.answers_taken += 1;
                return answer.map_err(|why| Error::host(why).with_details(self.last_lines()));
            }
            if let Some(status) = ended {
                return Err(self.failure(status));
            }
        }
    }

    pub fn extend_deadline(&mut self, by: Duration) {
        self.timeout += by;
    }

    pub fn has_complained_of(&self, words: &str) -> bool {
        text_of(&self.stderr).contains(words)
    }

    /// Lets a child go on that waits for its standard input to end.
    pub fn resume(&mut self) {
        self.child.stdin = None;
    }

    /// Waits for the child to succeed, and returns all that it printed.
    pub fn output(mut self) -> Result<String> {
        self.resume();
        loop {
            match self.poll()? {
                Some(status) if status.success() => return Ok(text_of(&self.stdout)),
                Some(status) => return Err(self.failure(status)),
                None => {}
            }
        }
    }

    fn poll(&mut self) -> Result<Option<ExitStatus>> {
        std::thread::sleep(POLL);
        let status = self.child.try_wait().context("wait for a child")?;
        if status.is_none() && self.started.elapsed() > self.timeout {
            return Err(Error::host(format!(
                "it did not finish within {}",
                humantime::format_duration(self.timeout)
            ))
            .with_details(self.last_lines()));
        }
        Ok(status)
    }

    fn failure(&self, status: ExitStatus) -> Error {
        let lines = self.last_lines();
        let last = lines.last().map_or("it said nothing", String::as_str);
        Error::host(format!("{last} ({status})")).with_details(lines)
    }

    fn last_lines(&self) -> Vec<String> {
        let said = text_of(&self.stdout) + &text_of(&self.stderr);
        let mut lines: Vec<&str> = said.lines().collect();
        lines.retain(|line| !line.trim().is_empty() && !line.starts_with(ANSWER));
        let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
        last.iter().map(|line| clip(line, 300)).collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Until the child is reaped, its group's ID cannot be another's.
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        killpg(
            Pid::from_raw(self.child.id().cast_signed()),
            Signal::SIGKILL,
        )
        .or_log("kill a step's process");
        // The child's memory must be back before the next step, but a child that is stuck in the driver never ends.
        let killed = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && killed.elapsed() < Duration::from_secs(5)
        {
            std::thread::sleep(POLL);
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    let bytes = std::fs::read(file).or_log("read a step's output");
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}
