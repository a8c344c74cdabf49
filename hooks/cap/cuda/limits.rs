//! `cuCtxSetLimit`, by which a program enlarges its kernels' stacks and heaps.

use crate::contexts::Current;
use crate::driver;
use crate::meter::{self, Charge};
use crate::reserving::reserve;
use crate::types::{Device, Result, ask};
use cap::accounts::Name;

const STACK_SIZE: u32 = 0;
const PRINTF_FIFO_SIZE: u32 = 1;
const MALLOC_HEAP_SIZE: u32 = 2;

/// How much of the GPU's memory each byte of a limit takes.
fn copies(limit: u32, device: Device) -> Result<u64> {
    const MULTIPROCESSOR_COUNT: u32 = 16;
    const MAX_THREADS_PER_MULTIPROCESSOR: u32 = 39;
    let attribute = |which| ask(|value| driver::cuDeviceGetAttribute(value, which, device));
    match limit {
        // Every thread that the GPU can run at once has a stack.
        STACK_SIZE => Ok(u64::from(attribute(MULTIPROCESSOR_COUNT)?)
            * u64::from(attribute(MAX_THREADS_PER_MULTIPROCESSOR)?)),
        PRINTF_FIFO_SIZE | MALLOC_HEAP_SIZE => Ok(1),
        _ => Ok(0),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetLimit(limit: u32, value: u64) -> Result {
    let Some(current) = Current::find()? else {
        return driver::cuCtxSetLimit(limit, value);
    };
    let copies = copies(limit, current.device)?;
    if copies == 0 {
        return driver::cuCtxSetLimit(limit, value);
    }
    let name = Name::Limit(current.context, limit);
    let charged = meter::find(|accounts| accounts.find(name)).map_or(0, |memory| memory.bytes);
    let before = ask(|before| driver::cuCtxGetLimit(before, limit))?;
    let growth = value.saturating_sub(before).saturating_mul(copies);
    let shrinkage = before.saturating_sub(value).saturating_mul(copies);

    let _reserved = reserve(current.memory(growth))?;
    driver::cuCtxSetLimit(limit, value)?;
    let bytes = charged.saturating_add(growth).saturating_sub(shrinkage);
    Charge::regardless(current.memory(bytes))?.keep_as(name);
    Ok(())
}
