//! What `/proc` says about other processes.

use super::logging::OrLog;
use super::users::{self, Identity};
use super::{clock, files};
use crate::model::lease::ProcessId;
use crate::text::excerpt;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::{MountInfo, Process, StatFlags, Status};
use rustix::process::{PidfdFlags, pidfd_open};
use std::fmt;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

const MAX_MOUNT_TABLE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stat {
    pub command: String,
    pub parent: u32,
    pub group: u32,
    /// In clock ticks after boot. Together with the PID, it identifies a process.
    pub start_time: u64,
    pub state: RunState,
    pub has_called_exec: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    Stopped,
    /// The process is a zombie that its parent has not reaped.
    Ended,
}

impl From<procfs::process::Stat> for Stat {
    fn from(stat: procfs::process::Stat) -> Self {
        let state = match stat.state {
            'T' => RunState::Stopped,
            // The main thread can be a zombie while the others still run.
            'Z' | 'X' if stat.num_threads <= 1 => RunState::Ended,
            _ => RunState::Running,
        };
        Self {
            command: stat.comm,
            parent: stat.ppid.try_into().unwrap_or(0),
            group: stat.pgrp.try_into().unwrap_or(0),
            start_time: clock::host_ticks(stat.starttime),
            state,
            has_called_exec: stat.flags & StatFlags::PF_FORKNOEXEC.bits() == 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sighting {
    Seen(Stat),
    /// The process exists, but `hidepid` keeps it from this user.
    Hidden,
    Gone,
}

/// `None` for a number that no process can have. `kill` would take those for groups of processes.
fn checked_pid(pid: u32) -> Option<Pid> {
    match i32::try_from(pid) {
        Ok(pid @ 1..) => Some(Pid::from_raw(pid)),
        _ => None,
    }
}

pub fn open(pid: u32) -> Option<Process> {
    Process::new(checked_pid(pid)?.as_raw()).or_log(format_args!("see process {pid}"))
}

pub fn stat(pid: u32) -> Option<Stat> {
    let stat = procfs::process::Stat::from_file(format!("/proc/{pid}/stat"));
    Some(stat.or_log(format_args!("see process {pid}"))?.into())
}

pub fn sight(pid: u32) -> Sighting {
    if let Some(stat) = stat(pid) {
        return Sighting::Seen(stat);
    }
    match checked_pid(pid) {
        Some(pid) if kill(pid, None) != Err(Errno::ESRCH) => Sighting::Hidden,
        _ => Sighting::Gone,
    }
}

/// Each entry ends with a zero byte. `None` if there is none, or if the env is closed to this user. It reads as
/// empty for a moment during exec, which is waited out.
pub fn env(pid: u32) -> Option<Vec<u8>> {
    const TRIES: usize = 200;
    const MAX_BYTES: usize = 2 << 20;
    let process = open(pid)?;
    let mut env = vec![0; MAX_BYTES];
    for _ in 0..TRIES {
        // An exec between two reads would cut the env short.
        let mut file = process.open_relative("environ").or_log("open an env")?;
        let length = file.read(&mut env).or_log("read an env")?;
        if length > 0 {
            env.truncate(length);
            return Some(env);
        }
        let stat = process.stat().ok()?;
        let flags = StatFlags::from_bits_truncate(stat.flags);
        let has_no_memory = flags.intersects(StatFlags::PF_KTHREAD | StatFlags::PF_EXITING);
        // The kernel sets the start of a new program's code once its env is in place.
        if has_no_memory || (stat.startcode != 0 && stat.env_start == stat.env_end) {
            break;
        }
        thread::sleep(Duration::from_millis(1));
    }
    None
}

/// `None` if the process cannot be seen.
pub fn identify(pid: u32) -> Option<ProcessId> {
    let start_time = stat(pid)?.start_time;
    Some(ProcessId { pid, start_time })
}

/// The answer is right even where `/proc` is another PID namespace's.
pub fn this_process() -> Option<ProcessId> {
    let stat = procfs::process::Stat::from_file("/proc/self/stat").or_log("see this process")?;
    Some(ProcessId {
        pid: std::process::id(),
        start_time: Stat::from(stat).start_time,
    })
}

pub fn has_ended(pid: u32) -> bool {
    stat(pid).is_none_or(|stat| stat.state == RunState::Ended)
}

/// `None` once the process has ended, even if a later one has its PID.
pub fn running(process: ProcessId) -> Option<Stat> {
    stat(process.pid)
        .filter(|stat| process.started_at(stat.start_time) && stat.state != RunState::Ended)
}

pub fn is_running(process: ProcessId) -> bool {
    running(process).is_some()
}

/// A process that has ended is no error.
pub fn signal(process: ProcessId, signal: Signal) -> nix::Result<()> {
    let outcome = match checked_pid(process.pid) {
        Some(pid) if is_running(process) => kill(pid, signal),
        _ => Ok(()),
    };
    match outcome {
        Err(Errno::ESRCH) => Ok(()),
        outcome => outcome,
    }
}

pub struct OpenFile {
    pub descriptor: RawFd,
    pub path: PathBuf,
}

/// The list is empty for a process that this user may not inspect. `pid` may be `self`.
pub fn open_files(pid: impl fmt::Display) -> Vec<OpenFile> {
    let mut found = Vec::new();
    for link in files::list(format!("/proc/{pid}/fd").as_ref()) {
        if let Ok(descriptor) = link.file_name().to_string_lossy().parse()
            && let Ok(path) = link.path().read_link()
        {
            found.push(OpenFile { descriptor, path });
        }
    }
    found
}

/// Blocks until the process has ended, or `limit` has passed. It returns whether it has ended.
pub fn wait_for_end(pid: u32, limit: Duration) -> bool {
    const PAUSE: Duration = Duration::from_millis(100);
    let Some(pidfd) = pidfd(pid) else {
        // It has ended already, or the kernel is older than 5.3.
        if has_ended(pid) {
            return true;
        }
        thread::sleep(PAUSE);
        // `/proc` may be another PID namespace's, where the number means another process.
        return checked_pid(pid).is_none_or(|pid| kill(pid, None) == Err(Errno::ESRCH));
    };
    let mut events = [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)];
    poll(
        &mut events,
        PollTimeout::try_from(limit).unwrap_or(PollTimeout::MAX),
    ) == Ok(1)
}

fn pidfd(pid: u32) -> Option<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(checked_pid(pid)?.as_raw())?;
    pidfd_open(pid, PidfdFlags::empty()).ok()
}

/// Whether the kernel would let this process signal that one. A process that has ended is no obstacle.
pub fn may_signal(pid: u32) -> bool {
    is_proc_own() && checked_pid(pid).is_some_and(|pid| kill(pid, None) != Err(Errno::EPERM))
}

/// Whether the process has a handler for the signal.
pub fn catches(pid: u32, signal: Signal) -> bool {
    let stat = open(pid).and_then(|process| process.stat().or_log("read a process's signals"));
    stat.is_some_and(|stat| stat.sigcatch & (1 << (signal as u32 - 1)) != 0)
}

/// False where `/proc` is another PID namespace's, so that its numbers mean other processes here.
pub fn is_proc_own() -> bool {
    let me = std::fs::read_link("/proc/self");
    me.is_ok_and(|me| me == Path::new(&std::process::id().to_string()))
}

/// Whether `hidepid` keeps other users' processes from this one.
pub fn are_others_hidden() -> bool {
    stat(1).is_none()
}

/// The inode of the pipe that the descriptor is. `None` too if this user may not inspect the process.
pub fn pipe(pid: u32, descriptor: RawFd) -> Option<u64> {
    let target = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    let inode = target.to_str()?.strip_prefix("pipe:[")?.strip_suffix(']')?;
    inode.parse().ok()
}

/// The process's cgroup, in the hierarchy by which systemd tracks its units.
pub fn systemds_cgroup(pid: u32) -> Option<String> {
    cgroup_in(pid, "name=systemd")
}

/// The process's cgroup, in a hierarchy where every runtime gives each container its own.
pub fn cgroup(pid: u32) -> Option<String> {
    cgroup_in(pid, "devices")
}

/// `controller` chooses the hierarchy under cgroup v1.
fn cgroup_in(pid: u32, controller: &str) -> Option<String> {
    let cgroups = open(pid)?.cgroups();
    let cgroups = cgroups.or_log(format_args!("read the cgroups of {pid}"))?.0;
    let separate = cgroups
        .iter()
        .find(|cgroup| cgroup.controllers.iter().any(|name| name == controller));
    let unified = cgroups.iter().find(|cgroup| cgroup.hierarchy == 0);
    let chosen = match separate {
        Some(separate) if !is_on_cgroup_v2() => separate,
        _ => unified?,
    };
    Some(chosen.pathname.clone())
}

fn is_on_cgroup_v2() -> bool {
    statfs("/sys/fs/cgroup").is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// What the process has mounted at `point`, as a path within its file system. Anyone may read this.
pub fn mounted_at(pid: u32, points: &[&str]) -> Option<MountInfo> {
    let path = format!("/proc/{pid}/mountinfo");
    let table = files::read_at_most(path.as_ref(), MAX_MOUNT_TABLE_BYTES);
    let table = table.or_log(format_args!("read {path}"))?;
    // The lines are parsed one by one, so that one odd mount does not hide the others.
    String::from_utf8_lossy(&table)
        .lines()
        .flat_map(MountInfo::from_line)
        .rfind(|mount| {
            points
                .iter()
                .any(|point| mount.mount_point == Path::new(point))
        })
}

/// Those that this user can see.
pub fn all_pids() -> Vec<u32> {
    let entries = files::list(Path::new("/proc"));
    let names = entries.iter().map(std::fs::DirEntry::file_name);
    names
        .filter_map(|name| name.to_str()?.parse().ok())
        .collect()
}

/// False if this user may not inspect both.
pub fn in_other_user_namespaces(first: u32, second: u32) -> bool {
    let namespaces = [first, second].map(|pid| std::fs::read_link(format!("/proc/{pid}/ns/user")));
    matches!(namespaces, [Ok(first), Ok(second)] if first != second)
}

pub fn command(pid: u32) -> Option<String> {
    Some(stat(pid)?.command)
}

pub fn arguments(pid: u32) -> Option<Vec<String>> {
    let arguments = open(pid)?.cmdline();
    arguments.or_log(format_args!("read the arguments of {pid}"))
}

/// The host's ID for the process's real user, who started it even if the program is setuid.
pub fn uid(pid: u32) -> Option<u32> {
    Identity::current().host_uid(status(pid)?.ruid)
}

/// Whether its PID namespace is one below that of `/proc`, as a container's is.
pub fn is_in_inner_pid_namespace(pid: u32) -> bool {
    status(pid)
        .and_then(|status| status.nspid)
        .is_some_and(|pids| pids.len() > 1)
}

fn status(pid: u32) -> Option<Status> {
    let doing = format_args!("read the status of {pid}");
    // The file has the command's name, which need not be UTF-8.
    let bytes = std::fs::read(format!("/proc/{pid}/status")).or_log(doing)?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).or_log(doing)
}

/// A process as messages name it. The fields are anyone's text.
pub struct Description {
    pub pid: u32,
    pub user: String,
    pub command: String,
}

/// Such as `eve (pid 117, python3)`, and safe to print.
impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} (pid {}, {})",
            excerpt(&self.user),
            self.pid,
            excerpt(&self.command)
        )
    }
}

pub fn describe(pid: u32) -> Description {
    Description {
        pid,
        user: uid(pid).map_or_else(|| "another user".into(), users::name),
        command: command(pid).unwrap_or_else(|| "?".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of a line of `/proc/PID/stat`, up to its start time.
    fn parse(start: &str) -> Stat {
        let line = format!("{start}{}", " 0".repeat(30));
        procfs::process::Stat::from_read(line.as_bytes())
            .unwrap()
            .into()
    }

    #[test]
    fn a_command_name_cannot_forge_fields() {
        let expected = Stat {
            command: "x) Z 9 9".into(),
            parent: 3,
            group: 5,
            start_time: 4242,
            state: RunState::Running,
            has_called_exec: true,
        };
        let line = "7 (x) Z 9 9) S 3 5 5 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242";
        assert_eq!(parse(line), expected);
    }

    #[test]
    fn a_zombie_has_ended_only_with_its_last_thread() {
        for (threads, state) in [(1, RunState::Ended), (3, RunState::Running)] {
            let line = format!("7 (x) Z 3 5 5 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 1");
            assert_eq!(parse(&line).state, state);
        }
    }

    #[test]
    fn this_process_is_described_by_its_user() {
        let own_name = users::name(Identity::current().uid());
        assert_eq!(describe(std::process::id()).user, own_name);
    }

    #[test]
    fn impossible_pids_are_gone_rather_than_signalled() {
        assert_eq!(sight(0), Sighting::Gone);
        assert_eq!(sight(u32::MAX), Sighting::Gone);
    }
}
