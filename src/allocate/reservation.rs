//! A lease that this process has just taken.

use super::keeper;
use crate::error::{Context, Result};
use crate::host::logging::OrLog;
use crate::host::mark;
use crate::ledger::job_lock::JobLock;
use crate::ledger::{End, Ledger, Locked};
use crate::model::holder::Holder;
use crate::model::lease::{Lease, State};
use crate::model::request::Request;
use crate::model::state::HostState;
use crate::placement::{self, GrantedGpu, Placement, Standing};
use crate::state::reader::Reader;
use crate::text::join;
use crate::workload::FrameworkLimits;
use std::{fmt, io};

/// Once committed, the lease ends when this is dropped, unless it is kept or this process becomes its workload.
pub struct Reservation {
    pub lease: Lease,
    pub gpus: Vec<GrantedGpu>,
    pub limits: FrameworkLimits,
    pub(super) job_lock: Option<JobLock>,
    pub has_keeper: bool,
    ledger: Ledger,
    ends_on_drop: bool,
}

impl Reservation {
    pub(super) fn new(
        reader: &Reader,
        request: &Request,
        lease: Lease,
        placement: Placement,
    ) -> Self {
        Self {
            lease,
            limits: FrameworkLimits::new(request, &placement, reader.config.context_reserve),
            gpus: placement.gpus,
            job_lock: None,
            ledger: reader.ledger.clone(),
            has_keeper: false,
            ends_on_drop: false,
        }
    }

    /// Writes the lease, and unlocks the ledger. A job that has not queued gets its lock now.
    pub(super) fn commit(
        &mut self,
        mut ledger: Locked,
        standing: &Standing,
        state: &HostState,
    ) -> Result<()> {
        let lease = &self.lease;
        match standing {
            Standing::Queued(_) => {
                ledger.grant_waiter(lease)?;
                // The lease may be gone by the user's next turn, so the time goes into a waiter's record.
                if let Some(next) = placement::successor(state, lease) {
                    ledger
                        .change_waiter(&next.id, |next| next.last_turn = Some(state.now))
                        .or_log("note this user's turn");
                }
            }
            Standing::HandedOver(_) => ledger.take_over(lease)?,
            Standing::Restarting(former) => {
                ledger.add(lease)?;
                ledger.remove_former(former);
            }
            Standing::Last
            | Standing::First
            | Standing::Placed
            | Standing::Direct { .. }
            | Standing::Joining { .. } => {
                self.job_lock = ledger.add(lease)?.job_lock;
            }
        }
        self.ends_on_drop = true;
        Ok(())
    }

    /// Makes a job's lease last through this process's exec, and for as long as the command's work does.
    pub fn leave_to_command(&self) -> Result<()> {
        if !self.has_keeper {
            keeper::start(&self.ledger, &self.lease.id, std::process::id())?;
        }
        // An engine would pass the descriptor and the mark on to services of its own, which never end.
        if self.lease.holder() != Holder::Job {
            return Ok(());
        }
        if let Some(lock) = &self.job_lock {
            lock.pass_on().context("pass the job's lock on")?;
        }
        self.mark_this_process()
    }

    /// Makes what this process starts from now on count as the lease's work.
    pub fn mark_this_process(&self) -> Result<()> {
        let marked = mark::carry(self.lease.mark).map_err(io::Error::from);
        match self.lease.mark {
            Some(_) => marked.context("mark the job's processes"),
            // A host that allowed no mark may refuse this too.
            None => Ok(()),
        }
    }

    /// Leaves the lease in the ledger for its workload.
    pub fn keep(mut self) {
        self.ends_on_drop = false;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.ends_on_drop {
            // Whatever kind of lease it is, its work never began.
            self.lease.state = State::Pending;
            let ended = self.ledger.finish(&self.lease, End::Seen);
            ended.or_log(format_args!("end lease {}", self.lease.id));
        }
    }
}

/// The line for syslog.
impl fmt::Display for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lease { id, uid, name, .. } = &self.lease;
        write!(f, "granted lease {id} to uid {uid} for {name}: ")?;
        if self.gpus.is_empty() {
            return f.write_str("no GPU (fallback=cpu)");
        }
        let shares = self.gpus.iter().map(|GrantedGpu { gpu, share, .. }| {
            format!("{share} of GPU {} ({})", gpu.label(), gpu.uuid)
        });
        f.write_str(&join(shares, ", "))?;
        if self.lease.time_ms.is_some() && !self.lease.can_be_reclaimed() {
            f.write_str(", with no time limit, because systemd would start it again")?;
        }
        Ok(())
    }
}
