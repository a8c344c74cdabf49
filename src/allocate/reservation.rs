//! A lease that this process has just taken.

use crate::host::logging::OrLog;
use crate::ledger::Ledger;
use crate::ledger::reader::Reader;
use crate::model::lease::Lease;
use crate::model::request::Request;
use crate::placement::{GrantedGpu, Placement};
use crate::text::join;
use crate::workload::FrameworkLimits;
use std::fmt;

/// The lease ends when this is dropped, unless it is kept or this process becomes its workload.
pub struct Reservation<'a> {
    pub lease: Lease,
    pub gpus: Vec<GrantedGpu>,
    pub limits: FrameworkLimits,
    ledger: &'a Ledger,
    is_kept: bool,
}

impl<'a> Reservation<'a> {
    pub(super) fn new(
        reader: &'a Reader,
        request: &Request,
        lease: Lease,
        placement: Placement,
    ) -> Self {
        Self {
            lease,
            limits: FrameworkLimits::new(request, &placement, reader.config.context_reserve),
            gpus: placement.gpus,
            ledger: &reader.ledger,
            is_kept: false,
        }
    }

    /// Leaves the lease in the ledger for its workload.
    pub fn keep(mut self) {
        self.is_kept = true;
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if !self.is_kept {
            let id = &self.lease.id;
            self.ledger.end(id).or_log(format_args!("end lease {id}"));
        }
    }
}

/// The line for syslog.
impl fmt::Display for Reservation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lease { id, uid, name, .. } = &self.lease;
        write!(f, "granted lease {id} to uid {uid} for {name}: ")?;
        if self.gpus.is_empty() {
            return f.write_str("no GPU (fallback=cpu)");
        }
        let shares = self.gpus.iter().map(|GrantedGpu { gpu, share, .. }| {
            format!("{share} of GPU {} ({})", gpu.index, gpu.uuid)
        });
        f.write_str(&join(shares, ", "))
    }
}
