//! What a command would inherit from the process that submits it, so that another process can pass it on.

use super::logging::OrLog;
use crate::model::word::Word;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Pid;
use rustix::process::{getpriority_process, setpriority_process};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;

const THIS_PROCESS: Pid = Pid::from_raw(0);
const LIMITS: [(&str, Resource); 9] = [
    ("as", Resource::RLIMIT_AS),
    ("core", Resource::RLIMIT_CORE),
    ("cpu", Resource::RLIMIT_CPU),
    ("data", Resource::RLIMIT_DATA),
    ("fsize", Resource::RLIMIT_FSIZE),
    ("memlock", Resource::RLIMIT_MEMLOCK),
    ("nofile", Resource::RLIMIT_NOFILE),
    ("nproc", Resource::RLIMIT_NPROC),
    ("stack", Resource::RLIMIT_STACK),
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Surroundings {
    env: Vec<(Word, Word)>,
    umask: u32,
    nice: i32,
    cpus: Vec<usize>,
    /// The soft and the hard limit.
    limits: BTreeMap<String, (u64, u64)>,
}

impl Surroundings {
    /// This process's, with another environment.
    pub fn with_env(env: BTreeMap<OsString, OsString>) -> Self {
        let mask = umask(Mode::empty());
        umask(mask);
        let affinity = sched_getaffinity(THIS_PROCESS).unwrap_or_default();
        let cpus = (0..CpuSet::count()).filter(|cpu| affinity.is_set(*cpu) == Ok(true));
        let mut limits = BTreeMap::new();
        for (name, resource) in LIMITS {
            limits.extend(getrlimit(resource).map(|limit| (name.to_owned(), limit)));
        }
        Self {
            env: Vec::from_iter(env.into_iter().map(|(key, value)| (Word(key), Word(value)))),
            umask: mask.bits(),
            nice: getpriority_process(None).unwrap_or(0),
            cpus: cpus.collect(),
            limits,
        }
    }

    /// For a forked child, which has only one thread.
    pub fn take_env(&self) {
        // SAFETY: no other thread can be reading the environment.
        unsafe { nix::libc::clearenv() };
        for (key, value) in &self.env {
            if !key.0.is_empty() && !key.0.as_encoded_bytes().contains(&b'=') {
                // SAFETY: as above.
                unsafe { env::set_var(&key.0, &value.0) };
            }
        }
    }

    /// Takes on the rest, as far as this process may. It returns the names of what it could not raise.
    pub fn take_limits(&self) -> Vec<&'static str> {
        let mut lacking = Vec::new();
        umask(Mode::from_bits_truncate(self.umask));
        if setpriority_process(None, self.nice).is_err() {
            lacking.push("priority");
        }
        let mut affinity = CpuSet::new();
        for cpu in &self.cpus {
            affinity.set(*cpu).or_log("name a processor");
        }
        sched_setaffinity(THIS_PROCESS, &affinity).or_log("set the job's processors");
        for (name, resource) in LIMITS {
            let (Some(&(soft, hard)), Ok((_, most))) = (self.limits.get(name), getrlimit(resource))
            else {
                continue;
            };
            setrlimit(resource, most.min(soft), most.min(hard)).or_log("set a limit");
            if most < soft {
                lacking.push(name);
            }
        }
        lacking
    }
}

/// A process's priority and hard limits, above which none of its children can get.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ceiling {
    nice: i32,
    limits: [u64; LIMITS.len()],
}

impl Ceiling {
    pub fn of_this_process() -> Self {
        Self {
            nice: getpriority_process(None).unwrap_or(0),
            limits: LIMITS.map(|(_, resource)| getrlimit(resource).map_or(0, |(_, hard)| hard)),
        }
    }

    /// Whether it is higher in some way, and lower in none.
    pub fn is_above(&self, other: &Self) -> bool {
        let mut limits = self.limits.iter().zip(other.limits);
        self != other && self.nice <= other.nice && limits.all(|(own, others)| *own >= others)
    }
}

/// Lifts the soft limits that this process has inherited, which were meant for one job and not for all.
pub fn lift_limits() {
    for (_, resource) in LIMITS {
        if let Ok((_, hard)) = getrlimit(resource)
            && ![Resource::RLIMIT_STACK, Resource::RLIMIT_CORE].contains(&resource)
        {
            setrlimit(resource, hard, hard).or_log("lift a limit");
        }
    }
}
