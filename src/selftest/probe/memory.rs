//! The probes that allocate through CUDA's driver API.

use super::Parent;
use super::cuda::{Allocation, Cuda};
use crate::error;
use crate::host::config::Config;
use crate::model::units::Bytes;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::selftest::protocol::{BLOCK, Filled, Kind, UnderHardLimit};
use crate::state::reader::Reader;
use std::path::Path;

/// A share is filled in pieces of this size.
pub(super) const PIECE: Bytes = Bytes::mib(64);

pub fn hold_block(parent: &Parent) -> error::Result<()> {
    parent.answer_and_wait(allocate_block().map(drop))
}

fn allocate_block() -> Result<Cuda, String> {
    let cuda = Cuda::on_first_gpu()?;
    cuda.allocate(BLOCK)?;
    Ok(cuda)
}

pub fn under_hard_limit(
    config: &Config,
    cgroup: &Path,
    limit: Bytes,
) -> Result<UnderHardLimit, String> {
    let joined = std::fs::write(cgroup.join("cgroup.procs"), std::process::id().to_string());
    joined.map_err(|error| format!("cannot join {}: {error}", cgroup.display()))?;
    // Reading NVML forks, so it comes before CUDA starts its threads.
    let scope = Scope {
        ..Scope::queue(MayChange::OwnFiles)
    };
    let inventory = Reader::new(config).and_then(|reader| reader.inventory(scope));
    let gpus = inventory.map_err(|error| error.to_string())?.gpus;

    let cuda = allocate_block()?;
    Ok(UnderHardLimit {
        cuda_total: cuda.memory()?.total,
        nvml_capacities: gpus
            .into_iter()
            .map(|gpu| (gpu.uuid, gpu.capacity))
            .collect(),
        exceeded: cuda.try_allocate(limit - BLOCK + Bytes::mib(2))?.is_some(),
    })
}

/// `None` if the GPU lacks this kind.
pub fn fill_with(kind: Kind) -> Result<Option<Filled>, String> {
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

pub fn fill_twice(parent: &Parent) -> error::Result<()> {
    let cuda = match Cuda::on_first_gpu() {
        Ok(cuda) => cuda,
        Err(why) => return parent.answer::<Bytes>(Err(why)),
    };
    parent.answer_and_wait(take_the_rest(&cuda))?;
    parent.answer(take_the_rest(&cuda))
}

pub(super) fn take_the_rest(cuda: &Cuda) -> Result<Bytes, String> {
    Ok(total_of(&fill(cuda, Kind::Plain)?))
}

/// Filling stops just beyond the share even if it is never refused, since the GPU may have other users.
fn fill(cuda: &Cuda, kind: Kind) -> Result<Vec<Allocation>, String> {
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

fn total_of(pieces: &[Allocation]) -> Bytes {
    Bytes(PIECE.0 * pieces.len() as u64)
}

/// The share comes from the env, because what CUDA reports is under test.
pub(super) fn own_share() -> Result<Bytes, String> {
    let mib = std::env::var("TFGPU_MEMORY_MIB").unwrap_or_default();
    Bytes::parse(&format!("{mib}MiB")).map_err(|_| "this probe has no lease".into())
}
