//! Each kind of memory fills the share and no more, as the host's own NVML sees it, and its room returns.

use crate::error::{Error, Result};
use crate::model::units::Bytes;
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::findings::Outcome;
use crate::selftest::protocol::{Filled, Kind};
use crate::selftest::steps::memory;
use crate::text::join;
use strum::VariantArray;

/// How far the driver's own rounding and bookkeeping may move a figure.
const MARGIN: Bytes = Bytes::mib(128);

pub fn check(bench: &Bench) -> Result<Outcome> {
    let lease = bench.lease()?;
    let mut held = Vec::new();
    for &kind in Kind::VARIANTS {
        let is_supported = check_kind(bench, &lease, kind)
            .map_err(|error| error.about(format_args!("{kind} memory")))?;
        if is_supported {
            held.push(kind);
        }
    }
    Ok(Outcome::Passed(format!(
        "the share of {} holds each kind of memory that this GPU has: {}",
        lease.share(),
        join(held, ", ")
    )))
}

/// Returns whether the GPU has this kind.
fn check_kind(bench: &Bench, lease: &TestLease, kind: Kind) -> Result<bool> {
    let mut probe = bench.start(lease, "fill", &[kind.name().as_ref()])?;
    let Some(Filled {
        room,
        reached,
        returned,
    }) = probe.answer()?
    else {
        return Ok(false);
    };
    check_reach(reached, room)?;
    if returned < room - MARGIN {
        return Err(Error::host(format!(
            "only {returned} of {room} returned when it was freed"
        )));
    }
    // Managed memory is not on the GPU until it is used, and NVML counts it against no process.
    if kind != Kind::Managed {
        check_real_use(bench, lease, reached)?;
    }
    Ok(true)
}

/// A program must get about as much as it is told is free.
pub fn check_reach(reached: Bytes, room: Bytes) -> Result<()> {
    if reached == Bytes::ZERO || reached < room - MARGIN || reached > room {
        return Err(Error::host(format!(
            "{room} was free, but {reached} could be allocated"
        )));
    }
    Ok(())
}

/// `allocated` is what the lease's processes hold now.
pub fn check_real_use(bench: &Bench, lease: &TestLease, allocated: Bytes) -> Result<()> {
    check_real_use_within(lease.share(), bench, lease, allocated)
}

pub fn check_real_use_within(
    share: Bytes,
    bench: &Bench,
    lease: &TestLease,
    allocated: Bytes,
) -> Result<()> {
    let used = memory::use_of(bench, lease)?;
    if used.bytes > share + MARGIN || used.bytes < allocated {
        return Err(used.mismatch(format!(
            "with {allocated} allocated in a share of {share}, the GPU shows {} in use",
            used.bytes
        )));
    }
    Ok(())
}
