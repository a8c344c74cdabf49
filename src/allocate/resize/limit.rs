//! What holds a running lease to its size.

use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::ledger::budget::Budget;
use crate::model::gpu::GpuUuid;
use crate::model::lease::{Lease, LimitKind};
use crate::model::request::Request;
use crate::model::share::GpuShare;
use crate::model::state::HostState;
use crate::model::units::Bytes;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::nvidia::hard_limit;
use crate::placement::{ONLY_FIXED, Occupancy};
use crate::state::reader::Reader;
use crate::workload::budget::UNLIMITED;

pub enum Limit<'a> {
    Library(Budget),
    /// The driver, for this cgroup.
    Hard(&'a Config, String),
}

/// Reads the lease's own GPUs, and any others that the queue depends on.
pub fn read_host(reader: &Reader, lease: &Lease) -> Result<HostState> {
    let on_its_gpus = Request::default().pinned(&lease.uuids());
    reader.read(Scope::decision(&on_its_gpus, MayChange::OwnFiles))
}

/// By the driver's word. A GPU that cannot be read is taken to be full.
fn seen_in_use(state: &HostState, lease: &Lease) -> Vec<Bytes> {
    let occupancy = Occupancy::before_queue(state, None);
    let used = |gpu: &GpuShare| occupancy.use_by(&lease.id, &gpu.uuid).unwrap_or(gpu.share);
    lease.gpus.iter().map(used).collect()
}

/// The count is only an estimate for contexts, so it may be somewhat low.
fn is_mostly_uncounted(seen: Bytes, counted: Bytes, state: &HostState) -> bool {
    seen - counted > counted + state.rules.idle_below
}

impl<'a> Limit<'a> {
    /// Fails for a lease that nothing could hold to another size.
    pub fn of(lease: &Lease, reader: &Reader<'a>, state: &HostState) -> Result<Self> {
        if lease.resizable {
            return reader.ledger.budget(&lease.id).map(Self::Library);
        }
        let mut gpus = state.inventory.gpus.iter();
        let is_proved = gpus.all(|gpu| gpu.can_resize || lease.share_of(&gpu.uuid).is_none());
        let why = match (lease.limit, &lease.cgroup) {
            _ if lease.pod.is_some() => "the scheduler has booked a pod's share",
            _ if lease.gpus.is_empty() => "it has no GPU",
            (LimitKind::Hard, Some(cgroup)) if is_proved => {
                return Ok(Self::Hard(reader.config, cgroup.clone()));
            }
            (LimitKind::Advisory, _) => "its limit is advisory, so nothing would make it follow",
            _ if !is_proved => ONLY_FIXED,
            _ => "it started without the library that could hold it to a new size",
        };
        Err(Error::request(why).with_remedy("start it again with the size that it needs"))
    }

    /// For each of the lease's GPUs. The library cannot see all that the driver takes, and the driver lists
    /// no managed memory.
    pub fn in_use(&self, state: &HostState, lease: &Lease) -> Result<Vec<Bytes>> {
        let mut in_use = seen_in_use(state, lease);
        let Self::Library(budget) = self else {
            return Ok(in_use);
        };
        for (gpu, used) in lease.gpus.iter().zip(&mut in_use) {
            let counted = budget.used(&gpu.uuid)?;
            // A program that has whole GPUs may use any libcuda, and is not warned of it.
            if lease.limit == LimitKind::Whole && is_mostly_uncounted(*used, counted, state) {
                return Err(Error::request(
                    "it uses its GPU past the capping library, so nothing would make it follow",
                )
                .with_remedy("start it again with the size that it needs"));
            }
            *used = counted.max(*used);
        }
        Ok(in_use)
    }

    /// Like `in_use`, just after the limit has been lowered. An allocation that began before that counts.
    pub fn in_use_since_lowered(&self, reader: &Reader, lease: &Lease) -> Result<Vec<Bytes>> {
        match self {
            Self::Library(budget) => lease
                .gpus
                .iter()
                .map(|gpu| budget.used(&gpu.uuid))
                .collect(),
            Self::Hard(..) => Ok(seen_in_use(&read_host(reader, lease)?, lease)),
        }
    }

    /// Holds the work to the shares of this record.
    pub fn set(&self, lease: &Lease) -> Result<()> {
        let size_of = |uuid: &GpuUuid| match lease.share_of(uuid) {
            _ if lease.limit == LimitKind::Whole => (UNLIMITED, UNLIMITED),
            Some(gpu) => (gpu.share, gpu.ceiling()),
            None => (Bytes::ZERO, Bytes::ZERO),
        };
        match self {
            Self::Library(budget) => budget.set(size_of),
            Self::Hard(config, cgroup) => {
                hard_limit::set(config, cgroup, &lease.gpus).map_err(|failure| {
                    Error::host(format!("the hard limit cannot be set ({failure})"))
                })
            }
        }
    }
}
