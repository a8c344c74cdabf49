//! The virtual memory calls. Their memory lives until its last handle and its last mapping are gone.

use crate::driver;
use crate::meter::{self, Charge};
use crate::reserving::{give_back, reserve};
use crate::types::{Handle, Out, Properties, Result, answer};
use cap::accounts::{Memory, Name};

/// The GPU is in the properties, because this call needs no context.
fn reserve_at(properties: Option<&Properties>, bytes: u64) -> Result<Charge> {
    match properties.and_then(|properties| properties.location.device()) {
        Some(device) => reserve(Memory::unowned(meter::gpu_of(device)?, bytes)),
        None => Ok(Charge::default()),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemCreate(
    handle: Out<Handle>,
    bytes: u64,
    properties: Option<&Properties>,
    flags: u64,
) -> Result {
    let charge = reserve_at(properties, bytes)?;
    driver::cuMemCreate(handle, bytes, properties, flags)?;
    charge.keep_as(Name::Handle(answer(handle)));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: u64) -> Result {
    let mapping = meter::find(|accounts| accounts.mapping_at(address));
    let charge = mapping.map(Charge::shared_with).unwrap_or_default();
    driver::cuMemRetainAllocationHandle(handle, address)?;
    charge.keep_as(Name::Handle(answer(handle)));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemRelease(handle: Handle) -> Result {
    give_back(&[Name::Handle(handle)], || driver::cuMemRelease(handle))
}

/// A handle that was imported is unknown here. Whoever exported it pays.
#[unsafe(no_mangle)]
extern "C" fn cuMemMap(
    address: u64,
    bytes: u64,
    offset: u64,
    handle: Handle,
    flags: u64,
) -> Result {
    let charge = Charge::shared_with(Name::Handle(handle));
    driver::cuMemMap(address, bytes, offset, handle, flags)?;
    charge.keep_as(Name::Mapping(address));
    Ok(())
}

/// One call can undo several mappings.
#[unsafe(no_mangle)]
extern "C" fn cuMemUnmap(address: u64, bytes: u64) -> Result {
    let addresses = address..address.saturating_add(bytes);
    let mappings = meter::find(|accounts| Some(accounts.mappings_in(addresses)));
    give_back(&mappings.unwrap_or_default(), || {
        driver::cuMemUnmap(address, bytes)
    })
}
