//! Running programs.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// How long a program may run before the test gives up. Some tests build the crate, and a stress
/// test of a chosen length takes as long as it needs.
const FINISH_TIMEOUT: Duration = Duration::from_secs(900);
/// How long `until` waits.
const UNTIL_TIMEOUT: Duration = Duration::from_secs(120);

/// A command from a program and its arguments, split at spaces.
pub fn command(words: &str) -> Command {
    let (program, arguments) = words.split_once(' ').unwrap_or((words, ""));
    let mut command = Command::new(program);
    command.words(arguments);
    command
}

/// A process that does nothing, and stands in for a container or another user of a GPU.
pub fn sleeper() -> Background {
    command("sleep 600").start("")
}

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Checks that the program succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.status.success(),
            "{}\n{}\n{}",
            self.status,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// Checks the exit code, and returns the standard error followed by the standard output.
    #[track_caller]
    pub fn exits(self, code: i32) -> String {
        assert_eq!(
            self.status.code(),
            Some(code),
            "{}\n{}",
            self.stdout,
            self.stderr
        );
        self.stderr + &self.stdout
    }

    /// Like `exits`, for any failure.
    #[track_caller]
    pub fn fails(self) -> String {
        assert!(
            !self.status.success(),
            "it succeeded:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self.stderr + &self.stdout
    }
}

pub trait Run {
    /// Adds arguments, split at spaces.
    fn words(&mut self, words: &str) -> &mut Self;

    /// Starts the program with this standard input, and does not wait for it.
    fn start(&mut self, input: &str) -> Background;

    /// Runs the program to its end with this standard input.
    fn feed(&mut self, input: &str) -> Outcome {
        self.start(input).finish()
    }

    fn run(&mut self) -> Outcome {
        self.feed("")
    }

    #[track_caller]
    fn ok(&mut self) -> String {
        self.run().ok()
    }
}

impl Run for Command {
    fn words(&mut self, words: &str) -> &mut Self {
        self.args(words.split_whitespace())
    }

    fn start(&mut self, input: &str) -> Background {
        super::signals::reset_for_children();
        // With pipes, a container that inherited one would keep the test waiting for its end.
        let mut stdin = tempfile::tempfile().unwrap();
        let stdout = tempfile::tempfile().unwrap();
        let stderr = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        self.stdin(stdin)
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        let child = self
            .spawn()
            .unwrap_or_else(|error| panic!("{self:?}: {error}"));
        self.stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Background {
            child,
            stdout,
            stderr,
        }
    }
}

/// A running program. Dropping this kills it.
pub struct Background {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Background {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid().cast_signed()), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// The standard output so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// The standard error so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// The standard output and the standard error so far.
    pub fn said(&self) -> [String; 2] {
        [self.stdout(), self.stderr()]
    }

    /// Waits until the program has printed whole lines, and returns them.
    #[track_caller]
    pub fn wait_for_output(&self) -> String {
        until("it prints a line", || self.stdout().ends_with('\n'));
        self.stdout()
    }

    /// Waits for the program to end.
    pub fn finish(mut self) -> Outcome {
        let start = Instant::now();
        let mut pause = Duration::from_micros(200);
        while self.is_running() {
            assert!(
                start.elapsed() < FINISH_TIMEOUT || std::env::var_os("STRESS_OPERATIONS").is_some(),
                "it hangs: {:?}",
                self.said()
            );
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(10));
        }
        let [stdout, stderr] = self.said();
        Outcome {
            status: self.child.wait().unwrap(),
            stdout,
            stderr,
        }
    }
}

/// Opens the file again to read it, because moving the offset would disturb the child's writes.
fn text_of(file: &File) -> String {
    let bytes = fs::read(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Waits until `done` is true. The test fails if that takes too long.
#[track_caller]
pub fn until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(
            start.elapsed() < UNTIL_TIMEOUT,
            "gave up waiting until {what}"
        );
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)),
        );
    }
}
