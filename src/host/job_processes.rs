//! Which processes are a job's. Liveness, `stop` and usage all ask `Lineage::role`.

use super::mark;
use super::process::{self, RunState, Sighting, Stat};
use super::users::Identity;
use crate::model::holder::Holder;
use crate::model::lease::{ID_VARIABLE, Lease, ProcessId};
use std::collections::BTreeSet;

const MOST_ANCESTORS: usize = 64;
const MOST_LISTINGS: usize = 20;

/// Programs that start by themselves in a shell, stay on, and serve more than the job. What they start is
/// not the job's work either.
const HELPERS: &[&str] = &[
    "ssh",
    "ssh-agent",
    "gpg-agent",
    "dbus-daemon",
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
/// This server is a helper too, but the programs in its windows are work.
const TMUX: &str = "tmux: server";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The process is the lease's work, as its ancestor this many generations up shows. Zero is itself.
    Work {
        generations: usize,
    },
    Helper,
    Outside,
}

/// What one process says of itself.
enum Sign {
    ThisLease,
    AnotherJob,
    Nothing,
}

struct Link {
    pid: u32,
    stat: Stat,
    mark: Option<u64>,
}

/// A process, followed by its ancestors.
pub struct Lineage(Vec<Link>);

impl Lineage {
    /// Leaves out the processes that are older than `start_time`, which no later lease can have.
    pub fn read(pid: u32, stat: Stat, start_time: u64) -> Self {
        let mut links = Vec::new();
        let mut next = Some((pid, stat));
        while let Some((pid, stat)) = next
            && stat.start_time >= start_time.saturating_sub(1)
            && links.len() < MOST_ANCESTORS
        {
            next = match stat.parent {
                0 => None,
                parent => process::stat(parent).map(|stat| (parent, stat)),
            };
            let mark = mark::of(pid);
            links.push(Link { pid, stat, mark });
        }
        Self(links)
    }

    /// A process is a job's if it has the job's mark, or descends from one that has, as under `sudo`.
    /// A lease that no job holds has its first process, and what descends from that.
    pub fn role(&self, lease: &Lease) -> Role {
        let mut role = Role::Outside;
        let mut is_below_helper = false;
        for (generations, link) in self.0.iter().enumerate() {
            let is_first = is_first(lease, link.pid, &link.stat);
            if lease.holder() == Holder::Job && !is_first {
                let command = link.stat.command.as_str();
                is_below_helper |=
                    HELPERS.contains(&command) || (command == TMUX && generations == 0);
            }
            match link.sign(lease, is_first) {
                Sign::ThisLease if is_below_helper => return Role::Helper,
                Sign::ThisLease if role == Role::Outside => role = Role::Work { generations },
                Sign::AnotherJob => break,
                Sign::ThisLease | Sign::Nothing => {}
            }
            if is_first {
                break;
            }
        }
        role
    }
}

impl Link {
    fn sign(&self, lease: &Lease, is_first: bool) -> Sign {
        let is_job = lease.holder() == Holder::Job;
        if is_job && self.mark.is_some() && self.mark != lease.mark {
            return Sign::AnotherJob;
        }
        if is_first {
            return Sign::ThisLease;
        }
        if !is_job || self.stat.start_time < start_of(lease).saturating_sub(1) {
            return Sign::Nothing;
        }
        let claim = match lease.mark {
            Some(_) if self.mark.is_some() => Sign::ThisLease,
            Some(_) => Sign::Nothing,
            None => self.sign_without_mark(lease),
        };
        match claim {
            // Anyone can set any mark, so another user's process counts only by its descent.
            Sign::ThisLease if self.is_strangers(lease) => Sign::Nothing,
            claim => claim,
        }
    }

    fn is_strangers(&self, job: &Lease) -> bool {
        process::uid(self.pid).is_some_and(|uid| uid != job.uid && uid != 0)
    }

    /// A job that has no mark is known by its env, or by its process group where that is closed.
    fn sign_without_mark(&self, job: &Lease) -> Sign {
        // A job that this one has queued has this one's env, and so has its keeper.
        if self.stat.command.starts_with("tfgpu") {
            return Sign::AnotherJob;
        }
        let Some(env) = process::env(self.pid) else {
            if job.pid == Some(self.stat.group) {
                return Sign::ThisLease;
            }
            return Sign::Nothing;
        };
        let start = format!("{ID_VARIABLE}=");
        let mut entries = env.split(|byte| *byte == 0);
        match entries.find_map(|entry| entry.strip_prefix(start.as_bytes())) {
            Some(id) if id == job.id.as_str().as_bytes() => Sign::ThisLease,
            Some(_) => Sign::AnotherJob,
            None => Sign::Nothing,
        }
    }
}

/// None of the lease's processes is older. A rank that joins one can be older than its first.
pub fn start_of(lease: &Lease) -> u64 {
    // Any of a Slurm job's tasks may have been the quickest to ask.
    if lease.slurm_job.is_some() {
        return 0;
    }
    let first = lease.start_time.unwrap_or(0);
    lease
        .bare
        .as_ref()
        .map_or(first, |bare| bare.command.start_time.min(first))
}

fn is_first(lease: &Lease, pid: u32, stat: &Stat) -> bool {
    let first = lease.visible_process(Identity::current().pid_namespace);
    first.is_some_and(|first| first.pid == pid && first.started_at(stat.start_time))
}

/// Whether the process is running, and is the job's work.
pub fn is_work(job: &Lease, process: ProcessId) -> bool {
    let Some(stat) = process::running(process) else {
        return false;
    };
    let role = Lineage::read(process.pid, stat, start_of(job)).role(job);
    matches!(role, Role::Work { .. })
}

#[derive(Default)]
pub struct Found {
    pub work: Vec<ProcessId>,
    pub has_helper: bool,
    /// False if the search may have missed a process.
    pub is_complete: bool,
}

/// Finds all of the job's processes that this user can see.
pub fn all(job: &Lease) -> Found {
    search(job, Wanted::All)
}

/// Like `all`, but stops at the first process that is work.
pub fn any(job: &Lease) -> Found {
    search(job, Wanted::Any)
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    All,
    Any,
}

/// A process can fork and exit during a search. So `/proc` is listed again, until every process that is
/// new in a listing has stayed to be judged.
fn search(job: &Lease, wanted: Wanted) -> Found {
    let mut found = Found::default();
    let mut seen = BTreeSet::new();
    for listing in 0..MOST_LISTINGS {
        let mut pids = process::all_pids();
        if pids.is_empty() {
            break;
        }
        pids.retain(|pid| seen.insert(*pid));
        // A job's processes mostly come just after its first.
        pids.sort_by_key(|pid| pid.wrapping_sub(job.pid.unwrap_or(0)));
        let mut all_stayed = true;
        for pid in pids {
            all_stayed &= found.add(job, pid, wanted);
            if wanted == Wanted::Any && !found.work.is_empty() {
                return found;
            }
        }
        // When PIDs wrap round, a child can appear in the part that the first listing has passed.
        if all_stayed && listing > 0 {
            found.is_complete = true;
            break;
        }
    }
    found
}

impl Found {
    /// Returns false if the process has ended before it could be judged.
    fn add(&mut self, job: &Lease, pid: u32, wanted: Wanted) -> bool {
        let stat = match process::sight(pid) {
            Sighting::Seen(stat) if stat.state != RunState::Ended => stat,
            Sighting::Seen(_) | Sighting::Gone => return false,
            Sighting::Hidden => return true,
        };
        let start_time = stat.start_time;
        let process = ProcessId { pid, start_time };
        if start_time < start_of(job).saturating_sub(1) {
            return true;
        }
        // The first process holds the lease, even before it has the mark or once it has become another job.
        if is_first(job, pid, &stat) {
            self.work.push(process);
            return true;
        }
        // A process without the mark is work only below one that has it, and that one will do.
        if wanted == Wanted::Any && job.mark.is_some() && mark::of(pid) != job.mark {
            return process::is_running(process);
        }
        match Lineage::read(pid, stat, start_of(job)).role(job) {
            Role::Work { .. } => self.work.push(process),
            Role::Helper => self.has_helper = true,
            Role::Outside => {}
        }
        process::is_running(process)
    }
}
