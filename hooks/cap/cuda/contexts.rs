//! Contexts. Each takes memory itself, and frees what was allocated in it when it ends.

use crate::meter::{self, Charge};
use crate::reserving::{give_back, reserve};
use crate::types::{Device, Handle, Out, Result, answer, ask};
use crate::{caches, driver, frees, hidden};
use alloc::vec::Vec;
use cap::accounts::{Context, Memory, Name};
use cap::terms::Gpu;
use core::cell::Cell;

/// The calling thread's context.
#[derive(Clone, Copy)]
pub struct Current {
    pub context: Context,
    pub device: Device,
    pub gpu: Gpu,
}

impl Current {
    /// `None` if there is no context, which the driver then reports in its own way.
    pub fn find() -> Result<Option<Self>> {
        let Ok(device) = ask(driver::cuCtxGetDevice) else {
            return Ok(None);
        };
        let gpu = meter::gpu_of(device)?;
        let mut context = Context::Created(ask(driver::cuCtxGetCurrent)?);
        if !is_charged(context) {
            context = Context::Primary(device);
        }
        // The CUDA runtime can start the primary context by a private call, which no wrapper sees.
        if !is_charged(context) {
            let memory = Memory::unowned(gpu, context_bytes(gpu)?);
            Charge::regardless(memory)?.keep_as(Name::Context(context));
        }
        Ok(Some(Self {
            context,
            device,
            gpu,
        }))
    }

    /// Memory that ends with this context.
    pub fn memory(self, bytes: u64) -> Memory {
        Memory {
            owner: Some(self.context),
            ..Memory::unowned(self.gpu, bytes)
        }
    }
}

/// Reserves memory in the calling thread's context.
pub fn reserve_here(bytes: u64) -> Result<Charge> {
    match Current::find()? {
        Some(current) => reserve(current.memory(bytes)),
        None => Ok(Charge::default()),
    }
}

fn is_charged(context: Context) -> bool {
    meter::find(|accounts| accounts.find(Name::Context(context))).is_some()
}

fn context_bytes(gpu: Gpu) -> Result<u64> {
    meter::with(|meter| Ok(meter.budget.terms.gpus[gpu].context_bytes))
}

fn create(device: Device, call: impl FnOnce() -> Result<Context>) -> Result {
    let gpu = meter::gpu_of(device)?;
    let charge = reserve(Memory::unowned(gpu, context_bytes(gpu)?))?;
    charge.keep_as(Name::Context(call()?));
    hidden::measure(gpu);
    Ok(())
}

fn create_own(context: Out<Handle>, device: Device, call: impl FnOnce() -> Result) -> Result {
    create(device, || {
        call().map(|()| Context::Created(answer(context)))
    })
}

/// Virtual memory and pools belong to no context, and stay charged.
fn destroy(context: Context, call: impl FnOnce() -> Result) -> Result {
    frees::wait_for_all();
    let own = Name::Context(context);
    let Some(Memory { gpu, .. }) = meter::find(|accounts| accounts.find(own)) else {
        return call();
    };
    let mut names: Vec<Name> = meter::with(|meter| Ok(meter.accounts.owned_by(context)))?;
    names.push(own);
    give_back(&names, call)?;
    caches::read_all();
    hidden::measure(gpu);
    Ok(())
}

/// The driver counts who has retained the primary context, so it is asked whether the context is gone.
fn release_primary(device: Device, call: impl FnOnce() -> Result) -> Result {
    let has_ended = frees::forget_if_ended(device, || {
        call()?;
        let flags = Cell::default();
        Ok(ask(|active| driver::cuDevicePrimaryCtxGetState(device, Some(&flags), active)) == Ok(0))
    })?;
    if !has_ended {
        return Ok(());
    }
    destroy(Context::Primary(device), || Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: Device) -> Result {
    let primary = Context::Primary(device);
    if is_charged(primary) {
        return driver::cuDevicePrimaryCtxRetain(context, device);
    }
    create(device, || {
        driver::cuDevicePrimaryCtxRetain(context, device).map(|()| primary)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease(device: Device) -> Result {
    release_primary(device, || driver::cuDevicePrimaryCtxRelease(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: Device) -> Result {
    release_primary(device, || driver::cuDevicePrimaryCtxRelease_v2(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset(device: Device) -> Result {
    destroy(Context::Primary(device), || {
        driver::cuDevicePrimaryCtxReset(device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxReset_v2(device: Device) -> Result {
    destroy(Context::Primary(device), || {
        driver::cuDevicePrimaryCtxReset_v2(device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate(context: Out<Handle>, flags: u32, device: Device) -> Result {
    create_own(context, device, || {
        driver::cuCtxCreate(context, flags, device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v2(context: Out<Handle>, flags: u32, device: Device) -> Result {
    create_own(context, device, || {
        driver::cuCtxCreate_v2(context, flags, device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v3(
    context: Out<Handle>,
    affinities: Handle,
    count: i32,
    flags: u32,
    device: Device,
) -> Result {
    create_own(context, device, || {
        driver::cuCtxCreate_v3(context, affinities, count, flags, device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxCreate_v4(
    context: Out<Handle>,
    parameters: Handle,
    flags: u32,
    device: Device,
) -> Result {
    create_own(context, device, || {
        driver::cuCtxCreate_v4(context, parameters, flags, device)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy(context: Handle) -> Result {
    destroy(Context::Created(context), || driver::cuCtxDestroy(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxDestroy_v2(context: Handle) -> Result {
    destroy(Context::Created(context), || {
        driver::cuCtxDestroy_v2(context)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGreenCtxDestroy(green: Handle) -> Result {
    frees::wait_for_all();
    driver::cuGreenCtxDestroy(green)
}
