//! Where each pool keeps its memory. A pool cannot be asked, so that is noted as its handle is given out.

use crate::reserving::give_back;
use crate::types::{Device, Handle, Location, Out, Properties, Result, answer};
use crate::{caches, driver, frees};
use alloc::collections::BTreeMap;
use cap::accounts::{Cache, Name};
use cap::per_process::PerProcess;

static PLACES: PerProcess<BTreeMap<Handle, Place>> = PerProcess::new();

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Device(Device),
    /// Its memory can move to any GPU.
    Managed,
    Host,
}

impl Place {
    fn of(location: Option<&Location>, allocation_type: u32) -> Self {
        const MANAGED: u32 = 2;
        if allocation_type == MANAGED {
            return Self::Managed;
        }
        location
            .and_then(Location::device)
            .map_or(Self::Host, Self::Device)
    }
}

pub fn place_of(pool: Handle) -> Option<Place> {
    PLACES.with(|places| places.get(&pool).copied())
}

fn note(pool: Out<Handle>, place: Place) -> Result {
    PLACES.with(|places| places.insert(answer(pool), place));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(pool: Out<Handle>, properties: Option<&Properties>) -> Result {
    driver::cuMemPoolCreate(pool, properties)?;
    let Some(properties) = properties else {
        return Ok(());
    };
    note(
        pool,
        Place::of(Some(&properties.location), properties.allocation_type),
    )
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetMemPool(pool: Out<Handle>, device: Device) -> Result {
    driver::cuDeviceGetMemPool(pool, device)?;
    note(pool, Place::Device(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: Device) -> Result {
    driver::cuDeviceGetDefaultMemPool(pool, device)?;
    note(pool, Place::Device(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetMemPool(
    pool: Out<Handle>,
    location: Option<&Location>,
    allocation_type: u32,
) -> Result {
    driver::cuMemGetMemPool(pool, location, allocation_type)?;
    note(pool, Place::of(location, allocation_type))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetDefaultMemPool(
    pool: Out<Handle>,
    location: Option<&Location>,
    allocation_type: u32,
) -> Result {
    driver::cuMemGetDefaultMemPool(pool, location, allocation_type)?;
    note(pool, Place::of(location, allocation_type))
}

/// If the driver refuses, as for a default pool, the pool stays counted.
#[unsafe(no_mangle)]
extern "C" fn cuMemPoolDestroy(pool: Handle) -> Result {
    let cache = Cache::Pool(pool);
    // The pool would outlive its charge until its frees were complete.
    frees::wait_for_all();
    caches::destroy(cache, || {
        give_back(&[Name::Cache(cache)], || driver::cuMemPoolDestroy(pool))
    })
}
