//! What `/proc` says about processes, this one included.

use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub parent: u32,
    pub group: u32,
    /// In clock ticks after boot. With the PID it names one process for good.
    pub start_time: u64,
    pub stopped: bool,
    pub ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    Seen(Stat),
    /// It exists, but `hidepid` keeps it from us.
    Hidden,
    Gone,
}

/// The start of a file in `/proc`, in one read.
fn peek(path: &str) -> Option<String> {
    let mut buffer = [0; 4096];
    let length = File::open(path).ok()?.read(&mut buffer).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
}

fn parse_stat(text: &str) -> Option<Stat> {
    // The command's name comes before the last parenthesis and may hold anything.
    let mut fields = [""; 20];
    fields
        .iter_mut()
        .zip(text.get(text.rfind(')')? + 2..)?.split(' '))
        .for_each(|(field, word)| *field = word);
    let state = *fields.first()?;
    Some(Stat {
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().unwrap_or(0),
        start_time: fields.get(19)?.parse().ok()?,
        stopped: state == "T",
        // A main thread can end before the others do.
        ended: matches!(state, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1"),
    })
}

pub fn stat(pid: u32) -> Option<Stat> {
    parse_stat(&peek(&format!("/proc/{pid}/stat"))?)
}

/// Probes with signal 0: a process, or with `sign` -1 a process group.
fn probe(id: u32, sign: i32) -> nix::Result<()> {
    let id = i32::try_from(id)
        .ok()
        .filter(|id| *id > 0)
        .ok_or(Errno::ESRCH)?;
    kill(Pid::from_raw(id * sign), None)
}

pub fn sight(pid: u32) -> Sighting {
    match stat(pid) {
        Some(stat) => Sighting::Seen(stat),
        None if probe(pid, 1) == Err(Errno::ESRCH) => Sighting::Gone,
        None => Sighting::Hidden,
    }
}

/// Whether process group `group` still has a member whose environment holds `entry`, or may.
pub fn group_carries(group: u32, entry: &str) -> bool {
    let answer = probe(group, -1);
    if group == 1 || answer == Err(Errno::ESRCH) {
        return false;
    }
    let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let members: Vec<(u32, Stat)> = pids
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter_map(|pid| Some((pid, stat(pid).filter(|stat| stat.group == group)?)))
        .collect();
    if members.is_empty() {
        return answer == Err(Errno::EPERM);
    }
    members
        .iter()
        .filter(|(_, stat)| !stat.ended)
        .any(|(pid, _)| {
            match fs::read(format!("/proc/{pid}/environ")) {
                // It reads as empty for a moment during exec.
                Ok(environ) => {
                    environ.is_empty()
                        || environ
                            .split(|byte| *byte == 0)
                            .any(|e| e == entry.as_bytes())
                }
                Err(error) => error.kind() == std::io::ErrorKind::PermissionDenied,
            }
        })
}

fn on_cgroup_v2() -> bool {
    use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
    statfs("/sys/fs/cgroup").is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

/// The process's cgroup, in the hierarchy that every runtime gives a container its own place in.
pub fn cgroup(pid: u32) -> Option<String> {
    let text = peek(&format!("/proc/{pid}/cgroup"))?;
    let path_in = |controller: &str| {
        text.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers
                .split(',')
                .any(|name| name == controller)
                .then(|| path.to_owned())
        })
    };
    path_in("devices")
        .filter(|_| !on_cgroup_v2())
        .or_else(|| path_in(""))
}

/// The last part of the source of what the process has mounted at `point`. Anyone may read this.
pub fn mounted_at(pid: u32, point: &str) -> Option<String> {
    let table =
        crate::host::files::read_at_most(format!("/proc/{pid}/mountinfo").as_ref(), 1 << 20)
            .ok()?;
    String::from_utf8_lossy(&table)
        .lines()
        .rev()
        .find_map(|line| {
            let mut fields = line.split(' ').skip(3);
            let source = fields.next()?;
            (fields.next()? == point).then(|| source.rsplit('/').next().map(str::to_owned))?
        })
}

pub fn command(pid: u32) -> Option<String> {
    Some(
        peek(&format!("/proc/{pid}/comm"))?
            .trim_end_matches('\n')
            .to_owned(),
    )
}

pub fn arguments(pid: u32) -> Vec<OsString> {
    peek(&format!("/proc/{pid}/cmdline"))
        .unwrap_or_default()
        .split_terminator('\0')
        .map(Into::into)
        .collect()
}

/// The real user of a process, as this user namespace sees it.
pub fn uid(pid: u32) -> Option<u32> {
    let status = peek(&format!("/proc/{pid}/status"))?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("Uid:"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

pub fn user_name(uid: u32) -> String {
    let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name)
}

/// Microseconds since boot: unlike the wall clock, it never jumps.
pub fn uptime_micros() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    now.tv_sec.unsigned_abs() * 1_000_000 + now.tv_nsec.unsigned_abs() / 1000
}

pub fn unix_seconds() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs())
}

/// Becomes `arguments[0]`, found as a shell would. Unlike `Command::exec`, it leaves signals as they are.
pub fn exec(
    arguments: &[OsString],
    env: Option<&[OsString]>,
) -> nix::Result<std::convert::Infallible> {
    let c_strings = |words: &[OsString]| -> nix::Result<Vec<CString>> {
        words
            .iter()
            .map(|word| CString::new(word.as_encoded_bytes()).or(Err(Errno::EINVAL)))
            .collect()
    };
    let words = c_strings(arguments)?;
    let program = words.first().ok_or(Errno::EINVAL)?;
    match env {
        Some(env) => nix::unistd::execvpe(program, &words, &c_strings(env)?),
        None => nix::unistd::execvp(program, &words),
    }
}

/// Who and where this process is.
#[derive(Clone, Debug)]
pub struct Me {
    /// As this user namespace sees it: 0 under rootless Podman.
    pub euid: u32,
    pub boot_id: String,
    pub pid_namespace: u64,
    /// Inside, outside and length of each range of user IDs.
    uid_map: Vec<[u32; 3]>,
}

impl Me {
    pub fn find() -> Self {
        let map = peek("/proc/self/uid_map").unwrap_or_else(|| format!("0 0 {}", u32::MAX));
        let range = |line: &str| {
            line.split_whitespace()
                .flat_map(str::parse)
                .collect::<Vec<u32>>()
                .try_into()
                .ok()
        };
        Self {
            euid: nix::unistd::geteuid().as_raw(),
            boot_id: peek("/proc/sys/kernel/random/boot_id")
                .unwrap_or_default()
                .trim()
                .to_owned(),
            pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino()),
            uid_map: map.lines().filter_map(range).collect(),
        }
    }

    pub fn in_user_namespace(&self) -> bool {
        self.uid_map != [[0, 0, u32::MAX]]
    }

    pub fn is_root(&self) -> bool {
        self.euid == 0 && !self.in_user_namespace()
    }

    /// The host's number for a user ID seen here. A user namespace shows strangers as `nobody`.
    pub fn host_uid(&self, seen: u32) -> Option<u32> {
        const NOBODY: u32 = 65534;
        if self.in_user_namespace() && seen == NOBODY {
            return None;
        }
        self.uid_map.iter().find_map(|[inside, outside, length]| {
            outside.checked_add(seen.checked_sub(*inside).filter(|offset| offset < length)?)
        })
    }

    pub fn uid(&self) -> u32 {
        self.host_uid(self.euid).unwrap_or(self.euid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_name_cannot_forge_fields() {
        let line = "7 (x) Z 9 9) S 3 5 5 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 4242 0 0";
        let expected = Stat {
            parent: 3,
            group: 5,
            start_time: 4242,
            stopped: false,
            ended: false,
        };
        assert_eq!(parse_stat(line), Some(expected));
    }

    #[test]
    fn a_zombie_has_ended_only_with_its_last_thread() {
        let ended = |threads| {
            parse_stat(&format!(
                "7 (x) Z 3 5 5 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 1 0"
            ))
        };
        assert!(ended(1).unwrap().ended);
        assert!(!ended(3).unwrap().ended);
    }

    #[test]
    fn impossible_pids_are_gone_rather_than_signalled() {
        assert_eq!([sight(0), sight(u32::MAX)], [Sighting::Gone; 2]);
    }

    #[test]
    fn rootless_ids_map_to_the_hosts() {
        let me = Me {
            euid: 0,
            uid_map: vec![[0, 1001, 1], [1, 100_000, 65536]],
            ..Me::find()
        };
        assert_eq!(
            (me.uid(), me.host_uid(2), me.host_uid(65534)),
            (1001, Some(100_001), None)
        );
        assert!(!me.is_root());
    }
}
