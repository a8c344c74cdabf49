//! Users' names, and who this process is.

use super::logging::OrLog;
use super::programs::SYSTEM_PATH;
use crate::model::who::Who;
use nix::unistd::{Group, User, geteuid, getgrouplist, gethostname, initgroups};
use nix::unistd::{setgid, setgroups, setsid, setuid};
use std::ffi::{CString, OsString};
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};
use std::{fs, io};

/// How a user namespace shows a user that it has no number for.
const NOBODY: u32 = 65534;

/// The user's name, or else the number as text.
pub fn name(uid: u32) -> String {
    let user = User::from_uid(uid.into()).or_log(format_args!("look up user {uid}"));
    user.flatten()
        .map_or_else(|| uid.to_string(), |user| user.name)
}

/// Homes are often shared between hosts, so a job's record names its own.
pub fn host_name() -> String {
    let name = gethostname().or_log("read the host's name");
    name.unwrap_or_default().to_string_lossy().into_owned()
}

/// The group's name, or else the number as text.
pub fn group_name(gid: u32) -> String {
    let group = Group::from_gid(gid.into()).or_log(format_args!("look up group {gid}"));
    group
        .flatten()
        .map_or_else(|| gid.to_string(), |group| group.name)
}

pub fn has_name(uid: u32) -> bool {
    matches!(User::from_uid(uid.into()), Ok(Some(_)))
}

/// The ID of the user with this name. A number stands for itself, whether or not it has a name.
pub fn find(name: &str) -> Option<u32> {
    let user = User::from_name(name).or_log("look a user up").flatten();
    user.map(|user| user.uid.as_raw()).or(name.parse().ok())
}

fn find_group(name: &str) -> Option<u32> {
    let group = Group::from_name(name).or_log("look a group up").flatten();
    group.map(|group| group.gid.as_raw()).or(name.parse().ok())
}

pub fn exists(who: &Who) -> bool {
    match who {
        Who::User(name) => find(name).is_some(),
        Who::Group(name) => find_group(name).is_some(),
    }
}

/// Whether `who` is the user, or one of their groups.
pub fn includes(who: &Who, uid: u32) -> bool {
    match who {
        Who::User(name) => find(name) == Some(uid),
        Who::Group(name) => find_group(name).is_some_and(|gid| groups_of(uid).contains(&gid)),
    }
}

/// The ID and the name of each of the user's groups, the primary one first.
pub fn named_groups_of(user: &str) -> Vec<(u32, String)> {
    let groups = find(user).map(groups_of).unwrap_or_default();
    groups
        .into_iter()
        .map(|gid| (gid, group_name(gid)))
        .collect()
}

/// The groups come from the user database and not from a process, so that every reader finds the same ones.
fn groups_of(uid: u32) -> Vec<u32> {
    let doing = format_args!("look up the groups of user {uid}");
    let Some(user) = User::from_uid(uid.into()).or_log(doing).flatten() else {
        return Vec::new();
    };
    let name = CString::new(user.name).unwrap_or_default();
    let groups = getgrouplist(&name, user.gid).or_log(doing);
    groups.into_iter().flatten().map(u32::from).collect()
}

/// Makes a child of root's act as another user, with no way back, and no terminal of root's. It returns
/// the env that the user's login would have.
pub fn become_user(uid: u32) -> io::Result<Vec<(&'static str, OsString)>> {
    const NO_GROUP: u32 = 65534;
    let user = User::from_uid(uid.into())?;
    let mut env = vec![
        ("PATH", SYSTEM_PATH.into()),
        ("XDG_RUNTIME_DIR", format!("/run/user/{uid}").into()),
    ];
    setsid()?;
    std::env::set_current_dir("/")?;
    match user {
        Some(user) => {
            initgroups(&CString::new(user.name.as_str())?, user.gid)?;
            setgid(user.gid)?;
            env.extend([("USER", user.name.into()), ("HOME", user.dir.into())]);
        }
        None => {
            setgroups(&[])?;
            setgid(NO_GROUP.into())?;
        }
    }
    let identity = Identity {
        euid: uid,
        ..Identity::current().clone()
    };
    setuid(uid.into())?;
    *CURRENT.lock().unwrap_or_else(PoisonError::into_inner) = Some(Box::leak(Box::new(identity)));
    Ok(env)
}

/// One line of `/proc/self/uid_map`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct IdRange {
    inside: u32,
    outside: u32,
    length: u32,
}

impl IdRange {
    /// The only range of a process that is in no user namespace.
    const ALL: Self = Self {
        inside: 0,
        outside: 0,
        length: u32::MAX,
    };

    fn parse(line: &str) -> Option<Self> {
        let mut numbers = line.split_whitespace().flat_map(str::parse);
        Some(Self {
            inside: numbers.next()?,
            outside: numbers.next()?,
            length: numbers.next()?,
        })
    }

    fn to_outside(self, uid: u32) -> Option<u32> {
        let offset = uid.checked_sub(self.inside)?;
        if offset >= self.length {
            return None;
        }
        self.outside.checked_add(offset)
    }
}

/// Who and where this process is.
#[derive(Clone, Debug)]
pub struct Identity {
    /// As this user namespace sees it, so 0 under rootless Podman.
    pub euid: u32,
    /// Empty if it cannot be read.
    pub boot_id: String,
    pub pid_namespace: u64,
    uid_map: Vec<IdRange>,
}

/// It is read once, and changes only with `become_user`.
static CURRENT: Mutex<Option<&Identity>> = Mutex::new(None);

impl Identity {
    pub fn current() -> &'static Self {
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        current.get_or_insert_with(|| Box::leak(Box::new(Self::read())))
    }

    fn read() -> Self {
        let uid_map = match fs::read_to_string("/proc/self/uid_map").or_log("read the uid_map") {
            Some(map) => map.lines().filter_map(IdRange::parse).collect(),
            None => vec![IdRange::ALL],
        };
        let boot_id = procfs::sys::kernel::random::boot_id().or_log("read the boot ID");
        let pid_namespace = fs::metadata("/proc/self/ns/pid").or_log("find the PID namespace");
        Self {
            euid: geteuid().as_raw(),
            boot_id: boot_id.unwrap_or_default(),
            pid_namespace: pid_namespace.map_or(0, |link| link.ino()),
            uid_map,
        }
    }

    pub fn in_user_namespace(&self) -> bool {
        self.uid_map != [IdRange::ALL]
    }

    pub fn is_root(&self) -> bool {
        self.euid == 0 && !self.in_user_namespace()
    }

    /// The host's number for a user ID that is seen here. `None` if this namespace has none.
    pub fn host_uid(&self, seen: u32) -> Option<u32> {
        if self.in_user_namespace() && seen == NOBODY {
            return None;
        }
        self.uid_map.iter().find_map(|range| range.to_outside(seen))
    }

    /// This user's ID on the host.
    pub fn uid(&self) -> u32 {
        self.host_uid(self.euid).unwrap_or(self.euid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rootless_ids_map_to_the_hosts() {
        let uid_map = ["0 1001 1", "1 100000 65536"].map(|line| IdRange::parse(line).unwrap());
        let me = Identity {
            euid: 0,
            uid_map: uid_map.into(),
            ..Identity::current().clone()
        };
        assert_eq!(me.uid(), 1001);
        assert_eq!(me.host_uid(2), Some(100_001));
        assert_eq!(me.host_uid(NOBODY), None);
        assert!(!me.is_root());
    }
}
