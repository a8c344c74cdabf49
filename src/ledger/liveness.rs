//! Whether a lease's work is still going on.

use super::Ledger;
use super::job_lock::{JobLock, Part};
use crate::host::clock;
use crate::host::process::{self, RunState, Sighting};
use crate::host::users::Identity;
use crate::model::lease::{ID_VARIABLE, Lease, State};
use crate::model::snapshot::Liveness;
use log::debug;
use nix::errno::Errno;
use std::thread;
use std::time::{Duration, Instant};

/// How long a keeper may look for a job's remaining work, before the job is taken to be alive.
const KEEPERS_TIME: Duration = Duration::from_millis(500);
const PAUSE_FOR_KEEPER: Duration = Duration::from_micros(500);

impl Ledger {
    pub fn liveness(&self, lease: &Lease) -> Liveness {
        if is_from_earlier_boot(lease, self.me) || has_expired(lease) {
            return Liveness::Dead;
        }
        if lease.locked {
            return self.by_lock(lease);
        }
        match of_process(lease, self.me) {
            Liveness::Dead if has_work_in_its_group(lease) => Liveness::Running,
            liveness => liveness,
        }
    }

    fn by_lock(&self, job: &Lease) -> Liveness {
        let first = of_process(job, self.me);
        let lock = self.inspect_job_lock(&job.id);
        match lock.and_then(|lock| of_job(job, &lock, first)) {
            Ok(liveness) => liveness,
            Err(Errno::ENOENT) => Liveness::Dead,
            Err(errno) => {
                debug!("cannot test the lock of lease {}: {errno}", job.id);
                Liveness::Unseen
            }
        }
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
    match process::sight(followed.pid) {
        Sighting::Hidden => Liveness::Unseen,
        Sighting::Gone => Liveness::Dead,
        // The PID now belongs to another process.
        Sighting::Seen(stat) if !followed.started_at(stat.start_time) => Liveness::Dead,
        Sighting::Seen(stat) => match stat.state {
            RunState::Running => Liveness::Running,
            RunState::Stopped => Liveness::Stopped,
            RunState::Ended => Liveness::Dead,
        },
    }
}

fn of_job(job: &Lease, lock: &JobLock, first: Liveness) -> nix::Result<Liveness> {
    if !has_work(lock, first)? {
        return Ok(Liveness::Dead);
    }
    if job.state == State::Waiting && lock.has_broken_promise() {
        return Ok(Liveness::Stopped);
    }
    Ok(match first {
        Liveness::Dead => Liveness::Running,
        alive => alive,
    })
}

/// Waits for a keeper that is looking, so that `tfgpu run a; tfgpu run b` never finds `a` still there.
fn has_work(lock: &JobLock, first: Liveness) -> nix::Result<bool> {
    // The first process may have closed the descriptor, and someone may have killed the keeper.
    if matches!(first, Liveness::Running | Liveness::Stopped) {
        return Ok(true);
    }
    let start = Instant::now();
    loop {
        if lock.is_held(Part::Inherited)? || lock.is_held(Part::LaterProcess)? {
            return Ok(true);
        }
        if first == Liveness::Unseen && lock.is_held(Part::FirstProcess)? {
            return Ok(true);
        }
        if !lock.is_held(Part::Keeper)? {
            return Ok(false);
        }
        if start.elapsed() >= KEEPERS_TIME {
            return Ok(true);
        }
        thread::sleep(PAUSE_FOR_KEEPER);
    }
}

/// A job that has no lock lasts as long as what it left in its process group.
fn has_work_in_its_group(lease: &Lease) -> bool {
    match lease.pid {
        Some(leader) if lease.holder().is_run() && process::has_ended(leader) => {
            process::group_has_env(leader, ID_VARIABLE, lease.id.as_str())
        }
        _ => false,
    }
}
