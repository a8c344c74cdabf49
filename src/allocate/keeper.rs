//! A job's keeper: a sleeping process that holds the job's lock for work that has closed it.
//!
//! Daemons close the descriptors that they inherit, and so does Python's `subprocess`. Only a search
//! of `/proc` finds such processes, and only their own user can make it. So the keeper searches, once
//! the job's first process has ended, and everyone else needs only to test the lock.

use crate::error::Result;
use crate::host::job_processes::Trail;
use crate::host::logging::OrLog;
use crate::host::{background, process};
use crate::ledger::job_lock::{self, JobLock, Part};
use crate::ledger::{End, Ledger};
use crate::model::holder::Holder;
use crate::model::lease::{Lease, ProcessId};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{env, thread};

/// How often the keeper checks that the process which it follows has not become another job.
const RECHECK: Duration = Duration::from_secs(2);
/// The search is repeated this often while the lock is held by a process that cannot be found.
const SEARCH_AGAIN: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// This process must be the job's first.
pub fn start(ledger: &Ledger, job: &Lease) -> Result<()> {
    let lock = ledger.keepers_lock(&job.id)?;
    let first = std::process::id();
    background::spawn(&[lock.as_fd()], || {
        env::set_current_dir("/").or_log("leave the job's directory");
        while !process::wait_for_end(first, Duration::MAX) {}
        // What an engine's client leaves running is a container, which has taken the lease over.
        if job.holder() == Holder::EngineClient {
            return;
        }
        let kept = keep_for_later_work(&lock, &job_lock::trail(job));
        if kept.or_log("keep a job's lease").is_some() {
            ledger.finish(job, End::Seen).or_log("end a job's lease");
        }
    })
}

/// Returns once the job has no work left. A helper may still have the descriptor.
fn keep_for_later_work(lock: &JobLock, trail: &Trail) -> nix::Result<()> {
    lock.release(Part::FirstProcess)?;
    loop {
        // Asked before the search, so that work which closes the descriptor meanwhile is still found.
        let was_inherited = lock.is_held(Part::Inherited)?;
        if let Some(oldest) = trail.work().first() {
            follow(*oldest, lock, trail)?;
        } else if !was_inherited || trail.may_have_left_helper() {
            return Ok(());
        } else {
            wait_for_hidden_work(lock)?;
        }
    }
}

fn follow(process: ProcessId, lock: &JobLock, trail: &Trail) -> nix::Result<()> {
    // If this fails, readers still take the job to be alive, but only after a wait.
    lock.hold(Part::LaterProcess).or_log("hold the job's lock");
    while !process::wait_for_end(process.pid, RECHECK) && trail.still_has(process) {}
    lock.release(Part::LaterProcess)
}

/// A process that has changed its group, for one, has the descriptor but cannot be inspected.
fn wait_for_hidden_work(lock: &JobLock) -> nix::Result<()> {
    let start = Instant::now();
    while lock.is_held(Part::Inherited)? && start.elapsed() < SEARCH_AGAIN {
        thread::sleep(PAUSE);
    }
    Ok(())
}
