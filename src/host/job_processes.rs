//! Finds a job's processes in `/proc`. This is slow, so no allocation does it.

use super::logging::OrLog;
use super::process::{self, RunState, Stat};
use super::users::Identity;
use super::{background, files};
use crate::model::lease::{ID_VARIABLE, Lease, ProcessId};
use procfs::process::{Process, StatFlags};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::thread;
use std::time::Duration;

/// A process can fork and exit during a search, so `/proc` is listed again until nothing is new.
const MOST_LISTINGS: usize = 10;
const MOST_PAUSES_FOR_EXEC: usize = 100;
const PAUSE_FOR_EXEC: Duration = Duration::from_millis(1);

/// The processes that have the job's ID in their env, oldest first.
pub fn with_env(job: &Lease) -> Vec<ProcessId> {
    search(job, |pid, _| has_env(pid, job))
}

/// All that can be traced to the job: its first process, those that have its env or the descriptor of
/// its lock, and their children. `lock_file` is the name of the lock's file.
pub fn all(job: &Lease, lock_file: &str) -> Vec<ProcessId> {
    let first = job.visible_process(Identity::current().pid_namespace);
    let mut members = BTreeSet::new();
    search(job, |pid, stat| {
        let is_member = first
            .is_some_and(|first| first.pid == pid && first.started_at(stat.start_time))
            || members.contains(&stat.parent)
            || has_env(pid, job)
            || holds_lock(pid, lock_file);
        if is_member {
            members.insert(pid);
        }
        is_member
    })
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
        let mut new = all_pids();
        new.retain(|pid| seen.insert(*pid));
        if new.is_empty() {
            break;
        }
        for pid in new {
            if let Some(stat) = process::stat(pid)
                && stat.start_time >= job_start
                && is_work(&stat)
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

fn all_pids() -> Vec<u32> {
    let entries = files::list(Path::new("/proc"));
    entries
        .iter()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// The keeper of a job that was started inside this one has this one's env, but is not its work.
fn is_work(stat: &Stat) -> bool {
    stat.state != RunState::Ended && stat.command.as_bytes() != background::NAME.to_bytes()
}

/// It is false for a process whose env this user may not read.
pub fn has_env(pid: u32, job: &Lease) -> bool {
    let Some(process) = process::open(pid) else {
        return false;
    };
    let mut env = process.environ();
    if env.as_ref().is_ok_and(|env| env.is_empty()) {
        wait_for_exec(&process);
        env = process.environ();
    }
    env.is_ok_and(|env| {
        env.get(OsStr::new(ID_VARIABLE))
            .is_some_and(|id| id == job.id.as_str())
    })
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
