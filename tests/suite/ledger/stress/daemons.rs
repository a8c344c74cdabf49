//! Jobs whose command exits, and leaves its work running in one way or another.

use super::people::{Person, SECOND_GROUP};
use crate::support::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::process::FDTarget;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// Each is a script for bash, which has the work's command line in `$WORK`.
const SHAPES: [&str; 5] = [
    r#"set -m; nohup sh -c "$WORK" &"#,
    r#"exec setsid --fork sh -c "$WORK""#,
    r#"exec 500>&-; (env -i setsid --fork sh -c "$WORK" &)"#,
    r#"(exec -c -a VLLM::Worker sh -c "$WORK") &"#,
    r#"exec 500>&-; setsid --fork sh -c 'setsid --fork sh -c "$WORK"'"#,
];
const IN_SECOND_GROUP: &str = r#"exec 500>&-; sg "$GROUP" -c 'setsid --fork sh -c "$WORK"'"#;

pub fn shapes(person: &Person) -> Vec<&'static str> {
    let mut shapes = SHAPES.to_vec();
    if matches!(person, Person::Other(_)) {
        shapes.push(IN_SECOND_GROUP);
    }
    shapes
}

/// A command line that does nothing, and ends with the tests even if they fail.
pub fn stay() -> String {
    format!("exec tail -f /dev/null --pid={}", std::process::id())
}

pub struct Daemon {
    pub id: String,
    /// Its GPUs and its share, as `UUIDS MIB`.
    pub told: String,
    pub pid: u32,
    lock: PathBuf,
}

impl Daemon {
    /// `run` is `tfgpu run` with its request. The error is how that ended, if it started nothing.
    pub fn start(host: &Host, mut run: Command, shape: &str) -> Result<Self, Outcome> {
        let script = format!("echo $TFGPU_LEASE $TFGPU_GPUS $TFGPU_MEMORY_MIB; {shape}");
        run.env("WORK", format!("echo $$; {}", stay()))
            .env("GROUP", SECOND_GROUP);
        let mut first = run.args(["bash", "-c", &script]).start("");
        until("the command has ended", || !first.is_running());
        if first.stdout().is_empty() {
            return Err(first.finish());
        }
        until("the work runs", || {
            first.stdout().matches('\n').count() == 2
        });
        let said = first.stdout();
        let (lease, pid) = said.trim().split_once('\n').unwrap();
        let (id, told) = lease.split_once(' ').unwrap();
        Ok(Self {
            id: id.into(),
            told: told.into(),
            pid: pid.parse().unwrap(),
            lock: host.path(&format!("state/{id}.lock")),
        })
    }

    pub fn is_running(&self) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid));
        stat.is_ok_and(|stat| !stat.contains(") Z "))
    }

    #[track_caller]
    pub fn assert_has_lease(&self, host: &Host) {
        assert!(self.is_running(), "{} was stopped", self.id);
        let record = host.path(&format!("state/{}.lease", self.id));
        assert!(record.exists(), "{} has lost its lease", self.id);
    }

    pub fn kill(&self) {
        kill(Pid::from_raw(self.pid.cast_signed()), Signal::SIGKILL).unwrap();
    }

    /// The keeper is the one process of its name that has this job's lock open.
    pub fn kill_keeper(&self) {
        for process in procfs::process::all_processes().unwrap().flatten() {
            if !process.stat().is_ok_and(|stat| stat.comm == "tfgpu-keeper") {
                continue;
            }
            let mut open = process.fd().into_iter().flatten().flatten();
            if open.any(|file| matches!(file.target, FDTarget::Path(path) if path == self.lock)) {
                kill(Pid::from_raw(process.pid), Signal::SIGKILL).unwrap();
            }
        }
    }
}
