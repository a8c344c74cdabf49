//! Running programs.

use std::io::{Read, Seek, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// From words that are split at spaces.
pub fn command(words: &str) -> Command {
    let mut command = Command::new(words.split(' ').next().unwrap());
    command.words(words.split_once(' ').map_or("", |(_, rest)| rest));
    command
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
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

    /// Returns what it said.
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
    fn words(&mut self, words: &str) -> &mut Self;
    fn start(&mut self, input: &str) -> Background;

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

    /// Files, not pipes: a container that inherits them must not keep us waiting.
    fn start(&mut self, input: &str) -> Background {
        super::signals::reset_for_children();
        let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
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
            output: [stdout, stderr],
        }
    }
}

/// Killed when dropped.
pub struct Background {
    child: Child,
    output: [std::fs::File; 2],
}

impl Background {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.pid().cast_signed()), signal)
            .unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Standard output and error so far.
    pub fn said(&self) -> [String; 2] {
        self.output.each_ref().map(|file| {
            let (mut bytes, path) = (
                Vec::new(),
                format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)),
            );
            std::fs::File::open(path)
                .unwrap()
                .read_to_end(&mut bytes)
                .unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }

    pub fn finish(mut self) -> Outcome {
        let (start, mut pause) = (Instant::now(), Duration::from_micros(200));
        while self.is_running() {
            assert!(
                start.elapsed() < Duration::from_secs(900),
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

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Waits for something that must come.
#[track_caller]
pub fn until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "gave up waiting until {what}"
        );
        std::thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)),
        );
    }
}
