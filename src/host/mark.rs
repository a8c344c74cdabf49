//! The number by which a job's processes are known.
//!
//! Linux ignores the limit on file locks, but hands it down through `fork` and `exec`, and lets any user
//! read it. So its soft value outlasts `setsid`, a new title, a cleared env and closed descriptors.
//!
//! A mark is odd and below the hard limit, which tells it from the limits that people set.

use super::logging::OrLog;
use procfs::FromRead;
use procfs::process::{LimitValue, Limits};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use std::fmt::Display;

/// The mark of a process that has left the job which started it, and has no job of its own.
pub const NO_JOB: u64 = 1;
/// Every reader of JSON keeps a smaller number exact.
const CEILING: u64 = 1 << 53;
const MOST_TRIES: usize = 100;

/// A mark that this process can carry, and that is not `taken`. `None` if the host leaves it none.
pub fn choose(taken: &[u64]) -> Option<u64> {
    // A sandbox may neither show the limit nor let it be set.
    let (_, hard) = soft_and_hard("self")?;
    setrlimit(Resource::Locks, getrlimit(Resource::Locks)).or_log("set the limit on locks")?;
    for _ in 0..MOST_TRIES {
        let random = getrandom::u64().or_log("get random bytes")?;
        let mark = random.checked_rem(hard.min(CEILING))? | 1;
        if mark != NO_JOB && mark < hard && !taken.contains(&mark) {
            return Some(mark);
        }
    }
    None
}

/// Marks this process, and all that it starts from now on. `None` removes any mark.
pub fn carry(mark: Option<u64>) -> rustix::io::Result<()> {
    let maximum = getrlimit(Resource::Locks).maximum;
    let current = mark.or(maximum);
    setrlimit(Resource::Locks, Rlimit { current, maximum })
}

/// Marks another process of this user's, which has this one's hard limit.
pub fn give(pid: u32, mark: u64) -> rustix::io::Result<()> {
    let maximum = getrlimit(Resource::Locks).maximum;
    let limit = Rlimit {
        current: Some(mark),
        maximum,
    };
    prlimit(Pid::from_raw(pid.cast_signed()), Resource::Locks, limit).map(drop)
}

pub fn of(pid: u32) -> Option<u64> {
    let (soft, hard) = soft_and_hard(pid)?;
    (soft < hard && soft % 2 == 1).then_some(soft)
}

fn soft_and_hard(pid: impl Display) -> Option<(u64, u64)> {
    let limits = Limits::from_file(format!("/proc/{pid}/limits"));
    let limits = limits.or_log(format_args!("read the limits of {pid}"))?;
    let number = |value| match value {
        LimitValue::Value(number) => number,
        LimitValue::Unlimited => u64::MAX,
    };
    let locks = limits.max_file_locks;
    Some((number(locks.soft_limit), number(locks.hard_limit)))
}
