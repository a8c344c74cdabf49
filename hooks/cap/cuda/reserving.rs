//! The two halves of every wrapper: reserving before an allocation, and giving back after a free.

use crate::meter::{self, Charge};
use crate::types::{Error, Result};
use crate::{caches, frees, hidden};
use alloc::vec::Vec;
use cap::accounts::{Memory, Name};
use cap::system::tell;
use cap::terms::Gpu;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub fn reserve(memory: Memory) -> Result<Charge> {
    hidden::measure_if_due(memory.gpu);
    if let Some(charge) = Charge::try_new(memory)? {
        return Ok(charge);
    }
    make_room(memory.gpu);
    Charge::try_new(memory)?.ok_or_else(|| refuse(memory.gpu, memory.bytes))
}

/// It comes before every refusal.
pub fn make_room(gpu: Gpu) {
    caches::give_up_idle_memory();
    hidden::measure(gpu);
}

/// Only the first refusal is explained, because frameworks are refused often and then retry.
pub fn refuse(gpu: Gpu, bytes: u64) -> Error {
    const MIB: u64 = 1 << 20;
    static WAS_TOLD: AtomicBool = AtomicBool::new(false);
    meter::if_possible(|meter| {
        let used = meter.budget.used(gpu)?;
        meter.peaks.note_refusal(bytes, used);
        if WAS_TOLD.swap(true, Relaxed) {
            return Ok(());
        }
        let share = &meter.budget.terms.gpus[gpu];
        tell(format_args!(
            "out of GPU memory: {}MiB does not fit beside the {}MiB in use, in a share of {}MiB of {}",
            bytes.div_ceil(MIB),
            used / MIB,
            share.bytes / MIB,
            share.uuid
        ));
        Ok(())
    });
    Error::OUT_OF_MEMORY
}

/// Has the driver free what has these names, and gives its memory back if that succeeds.
pub fn give_back(names: &[Name], free: impl FnOnce() -> Result) -> Result {
    let charges: Vec<Charge> = names.iter().copied().map(Charge::taken_from).collect();
    let outcome = free();
    if outcome.is_err() {
        for (charge, name) in charges.into_iter().zip(names) {
            charge.keep_as(*name);
        }
    }
    outcome
}

/// The same for a pointer. A destroyed pool's memory returns only when all of its frees are complete.
pub fn give_back_pointer(address: u64, free: impl FnOnce() -> Result) -> Result {
    let name = Name::Pointer(address);
    let ends_pool = meter::find(|accounts| Some(accounts.is_last_of_a_pool(name))) == Some(true);
    give_back(&[name], || {
        free()?;
        if ends_pool {
            frees::wait_for_all();
        }
        Ok(())
    })
}
