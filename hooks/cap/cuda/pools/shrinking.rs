//! The calls after which a pool may have given memory back.

use crate::types::{Handle, Result, Stream};
use crate::{caches, driver};

fn then_read_pools(outcome: Result) -> Result {
    caches::read_if_pools_may_shrink();
    outcome
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolTrimTo(pool: Handle, bytes: u64) -> Result {
    then_read_pools(driver::cuMemPoolTrimTo(pool, bytes))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Stream) -> Result {
    then_read_pools(driver::cuStreamSynchronize(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize_ptsz(stream: Stream) -> Result {
    then_read_pools(driver::cuStreamSynchronize_ptsz(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Result {
    then_read_pools(driver::cuEventSynchronize(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Result {
    then_read_pools(driver::cuCtxSynchronize())
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize_v2(context: Handle) -> Result {
    then_read_pools(driver::cuCtxSynchronize_v2(context))
}
