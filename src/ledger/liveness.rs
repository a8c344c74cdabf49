//! Whether a lease's work is still going on.

use super::Ledger;
use super::job_lock::Part;
use crate::host::process::{self, RunState, Sighting};
use crate::host::users::Identity;
use crate::host::{clock, job_processes};
use crate::model::holder::Holder;
use crate::model::lease::{Lease, ProcessId, State};
use crate::model::snapshot::Liveness;
use log::debug;
use nix::errno::Errno;

/// The kernel gives the host's own PID namespace this number.
const HOSTS_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// What a job has left running, once its first process has ended.
#[derive(PartialEq)]
pub enum Left {
    /// This is one of its processes.
    Work(ProcessId),
    /// No process was found, but there may be one.
    Unknown,
    Nothing,
}

impl Ledger {
    pub fn liveness(&self, lease: &Lease) -> Liveness {
        if is_from_earlier_boot(lease, self.me) || has_expired(lease) {
            return Liveness::Dead;
        }
        let first = of_process(lease, self.me);
        let has_run_command = lease.holder() == Holder::Job && lease.state == State::Bound;
        match first {
            Liveness::Dead | Liveness::Unseen if has_run_command => self.of_job(lease, first),
            Liveness::Unseen if lease.locked && !self.is_locked(lease) => Liveness::Dead,
            Liveness::Running | Liveness::Unseen if self.is_frozen_waiter(lease) => {
                Liveness::Stopped
            }
            first => first,
        }
    }

    /// For a job whose first process has ended, or cannot be seen.
    fn of_job(&self, job: &Lease, first: Liveness) -> Liveness {
        // Any namespace but the host's may have ended, and taken the keeper along. Nobody would then end
        // the lease, so the lock must decide.
        let is_in_view = job.pid_namespace == self.me.pid_namespace && process::is_proc_own();
        if job.locked && !is_in_view && job.pid_namespace != HOSTS_PID_NAMESPACE {
            if self.is_locked(job) || self.left_of(job) != Left::Nothing {
                return Liveness::Unseen;
            }
            return Liveness::Dead;
        }
        let may_inspect =
            self.me.is_root() || (self.me.uid() == job.uid && !self.me.in_user_namespace());
        // The keeper, the owner or root will remove the record.
        if first == Liveness::Unseen || (!may_inspect && process::are_others_hidden()) {
            return Liveness::Unseen;
        }
        // Without a mark, only those who may read a process's env can find it.
        let is_kept = job.mark.is_none() && !may_inspect && self.is_locked(job);
        if is_kept || self.left_of(job) != Left::Nothing {
            return Liveness::Running;
        }
        Liveness::Dead
    }

    pub fn left_of(&self, job: &Lease) -> Left {
        if let Some(followed) = self.followed_by_keeper(job) {
            return Left::Work(followed);
        }
        let found = job_processes::any(job);
        if let Some(work) = found.work.first() {
            return Left::Work(*work);
        }
        // A process that has changed its user, or that `hidepid` hides, may still have the descriptor. So
        // may a helper, which must not keep the lease.
        if !found.is_complete || (!found.has_helper && self.holds(job, Part::Inherited)) {
            return Left::Unknown;
        }
        Left::Nothing
    }

    fn followed_by_keeper(&self, job: &Lease) -> Option<ProcessId> {
        let pid = self.inspect_job_lock(&job.id).ok()?.pointed_to()?;
        process::identify(pid).filter(|process| job_processes::is_work(job, *process))
    }

    fn is_locked(&self, job: &Lease) -> bool {
        self.holds(job, Part::Inherited) || self.holds(job, Part::Keeper)
    }

    /// A lock that cannot be tested counts as held.
    fn holds(&self, job: &Lease, part: Part) -> bool {
        let lock = self.inspect_job_lock(&job.id);
        match lock.and_then(|lock| lock.is_held(part)) {
            Ok(is_held) => is_held,
            Err(Errno::ENOENT) => false,
            Err(errno) => {
                debug!("cannot test the lock of lease {}: {errno}", job.id);
                true
            }
        }
    }

    fn is_frozen_waiter(&self, lease: &Lease) -> bool {
        if lease.state != State::Waiting {
            return false;
        }
        let lock = self.inspect_job_lock(&lease.id);
        lock.is_ok_and(|lock| lock.has_broken_promise())
    }
}

pub(super) fn is_from_earlier_boot(lease: &Lease, me: &Identity) -> bool {
    let both_known = !lease.boot_id.is_empty() && !me.boot_id.is_empty();
    both_known && lease.boot_id != me.boot_id
}

fn has_expired(lease: &Lease) -> bool {
    lease
        .expires
        .is_some_and(|end| clock::uptime_micros() >= end)
}

/// What `me` can see of the process that the lease names.
pub fn of_process(lease: &Lease, me: &Identity) -> Liveness {
    let Some(followed) = lease.visible_process(me.pid_namespace) else {
        return Liveness::Unseen;
    };
    let seen = match process::sight(followed.pid) {
        Sighting::Hidden => Liveness::Unseen,
        Sighting::Gone => Liveness::Dead,
        // The PID now belongs to another process.
        Sighting::Seen(stat) if !followed.started_at(stat.start_time) => Liveness::Dead,
        Sighting::Seen(stat) => match stat.state {
            RunState::Running => Liveness::Running,
            RunState::Stopped => Liveness::Stopped,
            RunState::Ended => Liveness::Dead,
        },
    };
    if seen == Liveness::Dead && !process::is_proc_own() {
        return Liveness::Unseen;
    }
    seen
}
