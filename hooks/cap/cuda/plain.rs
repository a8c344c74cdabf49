//! Plain, pitched and managed memory. The calls without `_v2` have sizes and addresses of 32 bits.

use crate::contexts::{Current, reserve_here};
use crate::meter::{self, Charge};
use crate::reserving::{give_back, give_back_pointer, reserve};
use crate::types::{Out, Result, answer};
use crate::{caches, driver};
use cap::accounts::{Memory, Name};
use cap::sizes;

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc(address: Out<u32>, bytes: u32) -> Result {
    let charge = reserve_here(sizes::plain(bytes.into()))?;
    driver::cuMemAlloc(address, bytes)?;
    charge.keep_as(Name::Pointer(answer(address).into()));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) -> Result {
    let charge = reserve_here(sizes::plain(bytes))?;
    driver::cuMemAlloc_v2(address, bytes)?;
    charge.keep_as(Name::Pointer(answer(address)));
    Ok(())
}

/// The driver chooses the pitch, so the charge is corrected to it.
fn keep_pitched(charge: Charge, address: u64, pitch: u64, rows: u64) {
    let name = Name::Pointer(address);
    charge.keep_as(name);
    meter::if_possible(|meter| {
        let Some(Memory { gpu, .. }) = meter.accounts.find(name) else {
            return Ok(());
        };
        let bytes = sizes::plain(pitch.saturating_mul(rows));
        meter.accounts.resize(name, bytes);
        meter.publish(gpu)
    });
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocPitch(
    address: Out<u32>,
    pitch: Out<u32>,
    row_bytes: u32,
    rows: u32,
    element_bytes: u32,
) -> Result {
    let charge = reserve_here(sizes::pitched(row_bytes.into(), rows.into()))?;
    driver::cuMemAllocPitch(address, pitch, row_bytes, rows, element_bytes)?;
    keep_pitched(
        charge,
        answer(address).into(),
        answer(pitch).into(),
        rows.into(),
    );
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocPitch_v2(
    address: Out<u64>,
    pitch: Out<u64>,
    row_bytes: u64,
    rows: u64,
    element_bytes: u32,
) -> Result {
    let charge = reserve_here(sizes::pitched(row_bytes, rows))?;
    driver::cuMemAllocPitch_v2(address, pitch, row_bytes, rows, element_bytes)?;
    keep_pitched(charge, answer(address), answer(pitch), rows);
    Ok(())
}

/// It is charged in full, because any of it can move to the GPU at any time.
#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(address: Out<u64>, bytes: u64, flags: u32) -> Result {
    let Some(current) = Current::find()? else {
        return driver::cuMemAllocManaged(address, bytes, flags);
    };
    let charge = reserve(Memory {
        managed: true,
        ..current.memory(sizes::plain(bytes))
    })?;
    driver::cuMemAllocManaged(address, bytes, flags)?;
    charge.keep_as(Name::Pointer(answer(address)));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree(address: u32) -> Result {
    give_back(&[Name::Pointer(address.into())], || {
        driver::cuMemFree(address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Result {
    give_back_pointer(address, || driver::cuMemFree_v2(address))?;
    // It takes a pool's pointers too.
    caches::read_if_pools_may_shrink();
    Ok(())
}
