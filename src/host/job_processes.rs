//! Finds a job's processes in `/proc`. This is slow, so no allocation does it.

use super::background;
use super::logging::OrLog;
use super::process::{self, RunState, Stat};
use super::users::Identity;
use crate::model::lease::{ID_VARIABLE, Lease, ProcessId};
use procfs::process::{Process, StatFlags};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::thread;
use std::time::Duration;

/// A process can fork and exit during a search, so `/proc` is listed again until nothing is new.
const MOST_LISTINGS: usize = 10;
const MOST_PAUSES_FOR_EXEC: usize = 100;
const PAUSE_FOR_EXEC: Duration = Duration::from_millis(1);

/// Programs that start by themselves in a shell, stay on, and serve more than the job. tmux's server is
/// among them, but the programs in its windows are not.
const HELPERS: &[&str] = &[
    "ssh",
    "ssh-agent",
    "gpg-agent",
    "dbus-daemon",
    "tmux: server",
    // The rest are Podman's. A container that has a GPU has a lease of its own.
    "podman pause",
    "catatonit",
    "conmon",
    "fuse-overlayfs",
    "slirp4netns",
    "pasta",
    "pasta.avx2",
    "rootlessport",
    "aardvark-dns",
];

/// One job, and the marks by which its processes are known.
pub struct Trail<'a> {
    pub job: &'a Lease,
    /// The name of its lock's file.
    pub lock_file: String,
}

impl Trail<'_> {
    /// Oldest first: its first process, those that have its env or its lock's descriptor, and their children.
    pub fn work(&self) -> Vec<ProcessId> {
        let first = self.job.visible_process(Identity::current().pid_namespace);
        let mut members = BTreeSet::new();
        search(self.job, |pid, stat| {
            let is_first =
                first.is_some_and(|first| first.pid == pid && first.started_at(stat.start_time));
            let is_member = is_first || self.is_work(pid, stat, members.contains(&stat.parent));
            if is_member {
                members.insert(pid);
            }
            is_member
        })
    }

    /// Whether the process, taken by itself, is still the job's work. It may have become another job.
    pub fn still_has(&self, process: ProcessId) -> bool {
        process::running(process).is_some_and(|stat| self.is_work(process.pid, &stat, false))
    }

    fn is_work(&self, pid: u32, stat: &Stat, has_parent_in_job: bool) -> bool {
        if HELPERS.contains(&stat.command.as_str()) || is_tfgpu(stat) {
            return false;
        }
        match lease_in_env(pid) {
            Some(id) => id == self.job.id.as_str() || holds_lock(pid, &self.lock_file),
            None => has_parent_in_job || holds_lock(pid, &self.lock_file),
        }
    }

    /// Whether a helper could be what has the lock's descriptor. Some cannot be inspected, even by their user.
    pub fn may_have_left_helper(&self) -> bool {
        let me = Identity::current().uid();
        let helpers = search(self.job, |pid, stat| {
            HELPERS.contains(&stat.command.as_str())
                && process::uid(pid) == Some(me)
                && (holds_lock(pid, &self.lock_file) || process::open_files(pid).is_empty())
        });
        !helpers.is_empty()
    }
}

/// A job that this one has queued has this one's env until it starts, and so does its keeper for good.
fn is_tfgpu(stat: &Stat) -> bool {
    stat.command == "tfgpu" || stat.command.as_bytes() == background::NAME.to_bytes()
}

/// Whoever only tests the lock, as `tfgpu status` does, has the file open for reading.
fn holds_lock(pid: u32, lock_file: &str) -> bool {
    let open_files = process::open_files(pid);
    open_files
        .iter()
        .any(|file| file.is_writable && file.path.ends_with(lock_file))
}

/// Oldest first, the processes that started no earlier than the job and that `belongs` accepts.
fn search(job: &Lease, mut belongs: impl FnMut(u32, &Stat) -> bool) -> Vec<ProcessId> {
    let job_start = job.start_time.unwrap_or(0).saturating_sub(1);
    let mut seen = BTreeSet::from([std::process::id()]);
    let mut found = Vec::new();
    for _ in 0..MOST_LISTINGS {
        let mut new = process::all_pids();
        new.retain(|pid| seen.insert(*pid));
        if new.is_empty() {
            break;
        }
        for pid in new {
            if let Some(stat) = process::stat(pid)
                && stat.start_time >= job_start
                && stat.state != RunState::Ended
                && belongs(pid, &stat)
            {
                let start_time = stat.start_time;
                found.push(ProcessId { pid, start_time });
            }
        }
    }
    found.sort_by_key(|process| process.start_time);
    found
}

/// The ID that the process's env names. `None` too if this user may not read that.
pub fn lease_in_env(pid: u32) -> Option<OsString> {
    let process = process::open(pid)?;
    let mut env = process.environ().ok()?;
    if env.is_empty() {
        wait_for_exec(&process);
        env = process.environ().ok()?;
    }
    env.remove(OsStr::new(ID_VARIABLE))
}

/// A process has no env for a moment during exec. Kernel threads and exiting processes never get one.
fn wait_for_exec(process: &Process) {
    let never = StatFlags::PF_KTHREAD | StatFlags::PF_EXITING;
    for _ in 0..MOST_PAUSES_FOR_EXEC {
        match process.stat().or_log("look at a process that has no env") {
            Some(stat) if stat.env_end == Some(0) && stat.flags & never.bits() == 0 => {
                thread::sleep(PAUSE_FOR_EXEC);
            }
            _ => return,
        }
    }
}
