//! The sizes that a running lease should have next.

mod growth;
pub mod offers;
#[cfg(test)]
mod tests;

pub use growth::{Growth, Shortage};

use crate::model::request::Share;
use crate::model::rules::Rules;
use crate::model::share::{GpuShare, Range};
use crate::model::units::Bytes;

/// Sizes that nobody has typed are multiples of this.
const ROUND_MIB: u64 = 512;

/// Why a share cannot have the size that was asked for. Each has the nearest that it could.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misfit {
    BelowUse(Bytes),
    BelowLeast(Bytes),
    BelowFloor(Bytes),
    AboveGpu(Bytes),
}

fn rounded_up(size: Bytes, mib: u64) -> Bytes {
    let step = Bytes::mib(mib).0;
    Bytes(size.0.div_ceil(step).saturating_mul(step))
}

/// For `tfgpu change`. A share that grows by itself gets a new floor, and keeps what it is using above that.
pub fn by_hand(
    gpu: &GpuShare,
    floor: Option<Share>,
    ceiling: Option<Share>,
    in_use: Bytes,
    rules: &Rules,
) -> Result<GpuShare, Misfit> {
    let floor = floor.map_or(gpu.floor(), |floor| floor.on(gpu.capacity));
    let ceiling = match (ceiling, gpu.range) {
        (Some(ceiling), _) => ceiling.on(gpu.capacity).min(gpu.capacity),
        (None, Some(range)) => range.ceiling.max(floor),
        (None, None) => floor,
    };
    let in_use = rounded_up(in_use, 1);
    if floor > gpu.capacity {
        return Err(Misfit::AboveGpu(gpu.capacity));
    }
    if ceiling < in_use.min(gpu.share) {
        return Err(Misfit::BelowUse(in_use.min(gpu.share)));
    }
    if floor < rules.least_share() {
        return Err(Misfit::BelowLeast(rules.least_share()));
    }
    if ceiling < floor {
        return Err(Misfit::BelowFloor(floor));
    }
    Ok(GpuShare {
        range: Range::new(floor, ceiling),
        ..gpu.with_size(floor.max(in_use.min(gpu.share)))
    })
}

/// For an allocation that needs a share of this size. It gets a quarter more if `most` allows, because each
/// growth reads the driver.
pub fn on_demand(gpu: &GpuShare, needed: Bytes, most: Bytes) -> GpuShare {
    if needed <= gpu.share {
        return gpu.clone();
    }
    let useful = rounded_up(needed + Bytes(needed.0 / 4), ROUND_MIB);
    let size = useful.min(most.floor_mib()).max(rounded_up(needed, 1));
    gpu.with_size(size.min(gpu.ceiling()))
}

/// Without what it has grown by and no longer uses.
pub fn without_spare(gpu: &GpuShare, in_use: Bytes) -> GpuShare {
    gpu.with_size(rounded_up(in_use, 2).max(gpu.floor()).min(gpu.share))
}

/// An idle lease keeps a little beyond what it uses, unless that is over half of its share. With
/// `may_regrow`, its old size becomes its ceiling.
pub fn while_idle(gpu: &GpuShare, in_use: Bytes, may_regrow: bool, rules: &Rules) -> GpuShare {
    let size = rounded_up(in_use + Bytes::mib(ROUND_MIB), ROUND_MIB).max(rules.least_share());
    if size.over(gpu.share) > 0.5 {
        return gpu.clone();
    }
    let ceiling = if may_regrow { gpu.ceiling() } else { size };
    GpuShare {
        range: Range::new(size.min(gpu.floor()), ceiling),
        ..gpu.with_size(size)
    }
}
