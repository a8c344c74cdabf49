//! The two halves of every wrapper: reserving before an allocation, and giving back after a free.

use crate::meter::{self, Charge};
use crate::types::{Error, Result};
use crate::{caches, frees, hidden};
use alloc::{format, string::String, vec::Vec};
use cap::accounts::{Memory, Name};
use cap::budget::STEP;
use cap::system::{self, tell};
use cap::terms::Gpu;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The lease's other processes may take what the share has grown by, before this one does.
const MOST_GROWTHS: usize = 16;

pub fn reserve(memory: Memory) -> Result<Charge> {
    hidden::measure_if_due(memory.gpu);
    fit(memory.gpu, || {
        Ok(match Charge::try_new(memory)? {
            Some(charge) => Try::Fitted(charge),
            None => Try::Lacked(memory.bytes),
        })
    })
}

pub enum Try<T> {
    Fitted(T),
    /// There was no room for this many bytes more.
    Lacked(u64),
}

/// Tries an allocation until it fits: as things are, with idle memory given up, and then in a larger share.
pub fn fit<T>(gpu: Gpu, mut attempt: impl FnMut() -> Result<Try<T>>) -> Result<T> {
    if let Try::Fitted(outcome) = attempt()? {
        return Ok(outcome);
    }
    make_room(gpu);
    let mut growths = 0;
    loop {
        match attempt()? {
            Try::Fitted(outcome) => return Ok(outcome),
            Try::Lacked(bytes) if growths == MOST_GROWTHS => return Err(refuse(gpu, bytes, None)),
            Try::Lacked(bytes) => grow(gpu, bytes)?,
        }
        growths += 1;
    }
}

/// The sizer is asked with no mutex held, so that other threads can go on allocating and freeing.
fn grow(gpu: Gpu, bytes: u64) -> Result {
    let (size, used, sizer) = meter::with(|meter| {
        let budget = &mut meter.budget;
        Ok((budget.size(gpu)?, budget.used(gpu)?, budget.sizer(gpu)))
    })?;
    let needed = used
        .saturating_add(bytes)
        .div_ceil(STEP)
        .saturating_mul(STEP);
    if needed > size.ceiling || size.is_whole() {
        return Err(refuse(gpu, bytes, None));
    }
    // Another process has just freed memory, or has had the share grown.
    if needed <= size.present {
        return Ok(());
    }
    sizer
        .grow(needed)
        .map_err(|why| refuse(gpu, bytes, Some(&why)))
}

/// It comes before every refusal.
pub fn make_room(gpu: Gpu) {
    caches::give_up_idle_memory();
    hidden::measure(gpu);
}

/// Frameworks are refused often and then retry, so only the first refusal is explained. What keeps a share
/// from growing can change, so that is told again after a while.
fn should_tell(is_about_growth: bool) -> bool {
    const QUIET_SECONDS: u64 = 60;
    static LAST_TOLD: AtomicU64 = AtomicU64::new(0);
    let last_told = LAST_TOLD.load(Relaxed);
    let now = system::now().as_secs();
    let is_due = last_told == 0 || (is_about_growth && now > last_told + QUIET_SECONDS);
    if is_due {
        LAST_TOLD.store(now, Relaxed);
    }
    is_due
}

pub fn refuse(gpu: Gpu, bytes: u64, why_not_grown: Option<&str>) -> Error {
    const MIB: u64 = 1 << 20;
    meter::if_possible(|meter| {
        let used = meter.budget.used(gpu)?;
        meter.peaks.note_refusal(bytes, used);
        let size = meter.budget.size(gpu)?;
        if size.is_whole() || !should_tell(why_not_grown.is_some()) {
            return Ok(());
        }
        let (share, ending) = match why_not_grown {
            Some(why) => (size.present, format!(", which cannot grow because {why}")),
            None => (size.ceiling, String::new()),
        };
        tell(format_args!(
            "out of GPU memory: {}MiB does not fit beside the {}MiB in use, in a share of {}MiB of {}{ending}",
            bytes.div_ceil(MIB),
            used / MIB,
            share / MIB,
            meter.budget.terms.gpus[gpu].uuid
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
