//! What a program is told about a GPU's size: the share's ceiling, and how much more it could have now.

use crate::contexts::Current;
use crate::meter::{self, size_of_share};
use crate::types::{Device, Out, Result, answer};
use crate::{caches, driver, hidden};

/// The old calls' answers have 32 bits.
trait Size: Copy + Default + Into<u64> + TryFrom<u64> {}
impl Size for u32 {}
impl Size for u64 {}

/// Lowers one of the driver's answers.
fn lower(out: Out<impl Size>, most: u64) {
    if most < answer(out).into()
        && let Some(out) = out
        && let Ok(most) = most.try_into()
    {
        out.set(most);
    }
}

fn total(total: Out<impl Size>, device: Device) -> Result {
    lower(total, size_of_share(meter::gpu_of(device)?)?.ceiling);
    Ok(())
}

fn free_and_total(free: Out<impl Size>, total: Out<impl Size>) -> Result {
    let Some(Current { gpu, .. }) = Current::find()? else {
        return Ok(());
    };
    caches::read_if_pools_may_shrink();
    hidden::measure_if_due(gpu);
    if let Some(share) = meter::with(|meter| meter.budget.view(gpu))? {
        lower(free, share.free);
        lower(total, share.total);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem(bytes: Out<u32>, device: Device) -> Result {
    driver::cuDeviceTotalMem(bytes, device)?;
    total(bytes, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: Device) -> Result {
    driver::cuDeviceTotalMem_v2(bytes, device)?;
    total(bytes, device)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo(free: Out<u32>, total: Out<u32>) -> Result {
    driver::cuMemGetInfo(free, total)?;
    free_and_total(free, total)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Result {
    driver::cuMemGetInfo_v2(free, total)?;
    free_and_total(free, total)
}
