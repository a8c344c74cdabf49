//! A job's keeper: a sleeping process that holds the job's lock for work that has closed it.
//!
//! Daemons close the descriptors that they inherit, and so does Python's `subprocess`. Only a search
//! of `/proc` finds such processes, and only their own user can make it. So the keeper searches once,
//! when the last descriptor has gone, and everyone else needs only to test the lock.

use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::{background, job_processes, process};
use crate::ledger::Ledger;
use crate::ledger::job_lock::{JobLock, Part};
use crate::model::lease::Lease;
use std::env;
use std::os::fd::AsFd;

/// This process must be the job's first.
pub fn start(ledger: &Ledger, job: &Lease) -> Result<()> {
    let lock = ledger.keepers_lock(&job.id)?;
    let first = std::process::id();
    background::spawn(&[lock.as_fd()], || {
        env::set_current_dir("/").or_log("leave the job's directory");
        keep(&lock, job, first).or_log("keep a job's lease");
    })
}

fn keep(lock: &JobLock, job: &Lease, first: u32) -> nix::Result<()> {
    process::wait_for_end(first);
    // What an engine's client leaves running is a container, which has taken the lease over.
    if job.awaits_handover() {
        return Ok(());
    }
    lock.release(Part::FirstProcess)?;
    lock.wait_until_free(Part::Work)?;
    while let Some(oldest) = job_processes::with_env(job).first() {
        // If this fails, readers still take the job to be alive, but only after a wait.
        lock.hold(Part::Work).or_log("hold the job's lock");
        process::wait_for_end(oldest.pid);
        lock.release(Part::Work)?;
    }
    Ok(())
}
