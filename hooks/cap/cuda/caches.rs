//! Memory that the driver keeps for reuse, in pools and for graphs. It is charged at the size that the
//! driver reports, because a free does not return it to the GPU.

use crate::driver::{self, beside_any_capture};
use crate::frees;
use crate::meter::{self, Charge};
use crate::types::{Handle, Result, ask};
use alloc::collections::BTreeMap;
use cap::accounts::{Cache, Memory, Name};
use cap::per_process::PerProcess;
use cap::terms::Gpu;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Its mutex is held while the driver is asked. So no thread destroys a pool that another is reading,
/// and an older figure never replaces a newer one.
static CACHES: PerProcess<BTreeMap<Cache, Gauge>> = PerProcess::new();
/// Lets a program that has no pools synchronise at no cost.
static ANY_POOL_HAS_MEMORY: AtomicBool = AtomicBool::new(false);

struct Gauge {
    gpu: Gpu,
    bytes: u64,
    /// How much of it was found to fit. More stays charged until the driver lets go of it, but must not
    /// be used.
    admitted: u64,
}

/// A cache has grown beyond the share.
pub struct Overgrown {
    pub gpu: Gpu,
    pub by: u64,
}

fn reserved_bytes(cache: Cache) -> Result<u64> {
    const POOL_RESERVED_MEM_CURRENT: u32 = 5;
    const GRAPH_RESERVED_MEM_CURRENT: u32 = 2;
    match cache {
        Cache::Pool(pool) => pool_attribute(pool, POOL_RESERVED_MEM_CURRENT),
        Cache::Graphs(device) => beside_any_capture(|| {
            ask(|bytes| {
                driver::cuDeviceGetGraphMemAttribute(device, GRAPH_RESERVED_MEM_CURRENT, bytes)
            })
        }),
    }
}

pub fn pool_attribute(pool: Handle, attribute: u32) -> Result<u64> {
    beside_any_capture(|| ask(|value| driver::cuMemPoolGetAttribute(pool, attribute, value)))
}

fn trim(cache: Cache) -> Result {
    beside_any_capture(|| match cache {
        Cache::Pool(pool) => driver::cuMemPoolTrimTo(pool, 0),
        Cache::Graphs(device) => driver::cuDeviceGraphMemTrim(device),
    })
}

/// Starts to count a cache, unless it is counted already. Returns how much it is charged.
pub fn watch(cache: Cache, gpu: Gpu) -> Result<u64> {
    CACHES.with(|caches| {
        if let Some(gauge) = caches.get(&cache) {
            return Ok(gauge.bytes);
        }
        Charge::regardless(Memory::unowned(gpu, 0))?.keep_as(Name::Cache(cache));
        let gauge = Gauge {
            gpu,
            bytes: 0,
            admitted: 0,
        };
        caches.insert(cache, gauge);
        Ok(0)
    })
}

/// Stops asking about a cache, if `call` succeeds in destroying it.
pub fn destroy(cache: Cache, call: impl FnOnce() -> Result) -> Result {
    CACHES.with(|caches| {
        call()?;
        caches.remove(&cache);
        Ok(())
    })
}

/// Charges a cache at its size now, in place of `reserved`, and says whether it has grown too far.
pub fn admit(cache: Cache, reserved: Charge) -> Result<Option<Overgrown>> {
    CACHES.with(|caches| match caches.get_mut(&cache) {
        Some(gauge) => gauge.admit(cache, reserved),
        None => Ok(None),
    })
}

/// The same, for the graphs of every GPU.
pub fn admit_graphs() -> Result<Option<Overgrown>> {
    CACHES.with(|caches| {
        for (&cache, gauge) in caches {
            if matches!(cache, Cache::Graphs(_))
                && let Some(overgrown) = gauge.admit(cache, Charge::default())?
            {
                return Ok(Some(overgrown));
            }
        }
        Ok(None)
    })
}

/// The driver would give it up too, before it ran out of memory.
pub fn give_up_idle_memory() {
    frees::wait_for_all();
    read_all_after(trim);
}

pub fn read_all() {
    read_all_after(|_| Ok(()));
}

/// Pools give memory back when the program synchronises.
pub fn read_if_pools_may_shrink() {
    if ANY_POOL_HAS_MEMORY.load(Relaxed) {
        read_all();
    }
}

fn read_all_after(prepare: fn(Cache) -> Result) {
    CACHES.with(|caches| {
        ANY_POOL_HAS_MEMORY.store(false, Relaxed);
        for (&cache, gauge) in caches {
            let outcome = prepare(cache).and_then(|()| gauge.read(cache, Charge::default()));
            // A cache that cannot be read stays charged as it is, and is tried again.
            if outcome.is_err() {
                ANY_POOL_HAS_MEMORY.store(true, Relaxed);
            }
        }
    });
}

impl Gauge {
    fn read(&mut self, cache: Cache, reserved: Charge) -> Result {
        self.bytes = reserved_bytes(cache)?;
        self.admitted = self.admitted.min(self.bytes);
        if matches!(cache, Cache::Pool(_)) && self.bytes > 0 {
            ANY_POOL_HAS_MEMORY.store(true, Relaxed);
        }
        meter::with(|meter| {
            reserved.end_in(&mut meter.accounts);
            meter.accounts.resize(Name::Cache(cache), self.bytes);
            meter.publish(self.gpu)
        })
    }

    fn admit(&mut self, cache: Cache, reserved: Charge) -> Result<Option<Overgrown>> {
        self.read(cache, reserved)?;
        let growth = self.bytes - self.admitted;
        if growth > 0 && meter::with(|meter| meter.budget.is_overdrawn(self.gpu))? {
            return Ok(Some(Overgrown {
                gpu: self.gpu,
                by: growth,
            }));
        }
        self.admitted = self.bytes;
        Ok(None)
    }
}
