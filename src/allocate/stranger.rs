//! Gives a lease to a process other than this one: a bare program, or a task of Slurm's.

use super::{Allocator, Applicant, Started, keeper, outcome};
use crate::error::{Context, Result};
use crate::host::{job_processes, mark};
use crate::model::lease::{Lease, ProcessId};
use crate::model::state::HostState;
use std::io;

/// Takes a new lease, whose first process this is.
pub fn start(
    allocator: &Allocator,
    state: HostState,
    mut applicant: Applicant,
    process: ProcessId,
) -> Result<Started> {
    applicant.draft.follow(process);
    let started = allocator.start_from(state, applicant)?;
    let lease = &started.reservation.lease;
    keeper::start(&allocator.reader.ledger, &lease.id, process.pid)?;
    give_mark(process, lease.mark)?;
    outcome::log_grant(allocator.config(), &started.reservation);
    Ok(started)
}

/// Returns false if the lease's work has ended meanwhile, because its keeper may then have seen none left.
pub fn join(lease: &Lease, process: ProcessId) -> Result<bool> {
    if has_mark_of(lease, process) {
        return Ok(true);
    }
    give_mark(process, lease.mark)?;
    let has_company = job_processes::all(lease)
        .work
        .iter()
        .any(|other| *other != process);
    if !has_company {
        give_mark(process, lease.mark.and(Some(mark::NO_JOB)))?;
    }
    Ok(has_company)
}

pub fn has_mark_of(lease: &Lease, process: ProcessId) -> bool {
    lease.mark.is_some() && mark::of(process.pid) == lease.mark
}

/// A host that allows no mark gives `None`.
fn give_mark(process: ProcessId, mark: Option<u64>) -> Result<()> {
    let given = mark.map_or(Ok(()), |mark| mark::give(process.pid, mark));
    given.map_err(io::Error::from).context("mark the program")
}
