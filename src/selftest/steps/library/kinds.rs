//! Each kind of memory fills the share and no more, as the host's own NVML sees it, and its room returns.

use crate::commands::selftest::bench::{Bench, TestLease};
use crate::commands::selftest::cuda::{Allocation, Cuda, Kind};
use crate::commands::selftest::findings::Outcome;
use crate::commands::selftest::memory;
use crate::error::{self, Error};
use crate::model::units::Bytes;
use crate::text::join;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub const PIECE: Bytes = Bytes::mib(64);
/// How far the driver's own rounding and bookkeeping may move a figure.
pub const MARGIN: Bytes = Bytes::mib(128);

#[derive(Serialize, Deserialize)]
pub struct Filled {
    /// What CUDA called free at the start.
    room: Bytes,
    reached: Bytes,
    /// How much plain memory there was once that had been freed.
    returned: Bytes,
}

pub fn check(bench: &Bench) -> error::Result<Outcome> {
    let lease = bench.lease()?;
    let mut held = Vec::new();
    for &kind in Kind::value_variants() {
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
fn check_kind(bench: &Bench, lease: &TestLease, kind: Kind) -> error::Result<bool> {
    let mut probe = bench.start(lease, "fill", &[kind.to_string().as_ref()])?;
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
pub fn check_reach(reached: Bytes, room: Bytes) -> error::Result<()> {
    if reached == Bytes::ZERO || reached < room - MARGIN || reached > room {
        return Err(Error::host(format!(
            "{room} was free, but {reached} could be allocated"
        )));
    }
    Ok(())
}

/// `allocated` is what the lease's processes hold now.
pub fn check_real_use(bench: &Bench, lease: &TestLease, allocated: Bytes) -> error::Result<()> {
    let used = memory::use_of(bench, lease)?;
    if used.bytes > lease.share() + MARGIN || used.bytes < allocated {
        return Err(used.mismatch(format!(
            "with {allocated} allocated in a share of {}, the GPU shows {} in use",
            lease.share(),
            used.bytes
        )));
    }
    Ok(())
}

/// `None` if the GPU lacks this kind.
pub fn probe(kind: Kind) -> Result<Option<Filled>, String> {
    let cuda = Cuda::on_first_gpu()?;
    if !cuda.supports(kind)? {
        return Ok(None);
    }
    if kind == Kind::Graph {
        // With memory in a pool, the library has calls of its own to make during each capture.
        cuda.try_allocate_as(Kind::Pool, Bytes::mib(2))?;
    }
    let room = cuda.memory()?.free;
    fill_and_free(&cuda, kind)?;
    let returned = fill_and_free(&cuda, Kind::Plain)?;
    let reached = total_of(&fill(&cuda, kind)?);
    Ok(Some(Filled {
        room,
        reached,
        returned,
    }))
}

fn fill_and_free(cuda: &Cuda, kind: Kind) -> Result<Bytes, String> {
    let pieces = fill(cuda, kind)?;
    for piece in &pieces {
        cuda.free(kind, *piece)?;
    }
    Ok(total_of(&pieces))
}

/// It stops just beyond the share even if it is never refused, since the GPU may have other users.
pub fn fill(cuda: &Cuda, kind: Kind) -> Result<Vec<Allocation>, String> {
    let share = own_share()?;
    let mut pieces = Vec::new();
    while let Some(piece) = cuda.try_allocate_as(kind, PIECE)? {
        pieces.push(piece);
        if total_of(&pieces) > share {
            return Err(format!("more than the share of {share} could be allocated"));
        }
    }
    Ok(pieces)
}

pub fn total_of(pieces: &[Allocation]) -> Bytes {
    Bytes(PIECE.0 * pieces.len() as u64)
}

/// It comes from the env, because what CUDA reports is under test.
pub fn own_share() -> Result<Bytes, String> {
    let mib = std::env::var("TFGPU_MEMORY_MIB").unwrap_or_default();
    Bytes::parse(&format!("{mib}MiB")).map_err(|_| "this probe has no lease".into())
}
