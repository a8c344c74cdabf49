//! Allocations in stream order, which come from pools.

mod handles;
mod shrinking;

use crate::contexts::Current;
use crate::meter::{self, Charge};
use crate::reserving::{give_back, refuse, reserve};
use crate::types::{Device, Handle, Out, Result, Stream, answer, ask, per_thread};
use crate::{caches, driver, graphs, hidden};
use cap::accounts::{Cache, Memory, Name};
use cap::sizes;
use cap::terms::Gpu;
use handles::Place;

struct Request<'a> {
    address: Out<'a, u64>,
    bytes: u64,
    /// `None` means the current pool of the stream's GPU.
    pool: Option<Handle>,
    stream: Stream,
}

impl Request<'_> {
    fn allocate(&self, call: impl FnOnce() -> Result) -> Result {
        // This charges a context that has not been seen yet.
        Current::find()?;
        // The driver reports a bad stream in its own way.
        let Ok(device_of_stream) = device_of(self.stream) else {
            return call();
        };
        let place = self.pool.and_then(handles::place_of);
        let device = match place {
            Some(Place::Host) => return call(),
            Some(Place::Device(device)) => device,
            Some(Place::Managed) | None => device_of_stream,
        };
        let gpu = meter::gpu_of(device)?;
        if is_capturing(self.stream) {
            graphs::admit_node(device, self.bytes)?;
            return call();
        }
        if place == Some(Place::Managed) {
            return self.allocate_managed(gpu, call);
        }
        let pool = match self.pool {
            Some(pool) => pool,
            None => ask(|pool| driver::cuDeviceGetMemPool(pool, device))?,
        };
        self.allocate_from(pool, gpu, call)
    }

    fn allocate_managed(&self, gpu: Gpu, call: impl FnOnce() -> Result) -> Result {
        let charge = reserve(Memory {
            managed: true,
            ..Memory::unowned(gpu, sizes::plain(self.bytes))
        })?;
        call()?;
        charge.keep_as(Name::Pointer(answer(self.address)));
        Ok(())
    }

    /// How far a pool will grow is known only afterwards, so the least that it must is reserved first.
    fn allocate_from(&self, pool: Handle, gpu: Gpu, call: impl FnOnce() -> Result) -> Result {
        const USED_MEM_CURRENT: u32 = 7;
        let cache = Cache::Pool(pool);
        hidden::measure_if_due(gpu);
        let held = caches::watch(cache, gpu)?;
        let used = caches::pool_attribute(pool, USED_MEM_CURRENT)?;
        let slack = held.saturating_sub(used);
        let reserved =
            match Charge::try_new(Memory::unowned(gpu, self.bytes.saturating_sub(slack)))? {
                Some(reserved) => reserved,
                // This trims the pool, which then has no slack.
                None => reserve(Memory::unowned(gpu, self.bytes))?,
            };
        call()?;

        let address = answer(self.address);
        if caches::admit(cache, reserved)?.is_some() {
            driver::cuMemFreeAsync(address, self.stream)?;
            caches::trim_all();
            return Err(refuse(gpu, self.bytes));
        }
        // A pool that is destroyed keeps its memory until its last pointer is freed.
        Charge::shared_with(Name::Cache(cache)).keep_as(Name::Pointer(address));
        Ok(())
    }
}

fn device_of(stream: Stream) -> Result<Device> {
    let context = ask(|context| driver::cuStreamGetCtx(stream, context))?;
    if ask(driver::cuCtxGetCurrent) == Ok(context) {
        return ask(driver::cuCtxGetDevice);
    }
    driver::cuCtxPushCurrent_v2(context)?;
    let device = ask(driver::cuCtxGetDevice);
    ask(driver::cuCtxPopCurrent_v2)?;
    device
}

/// An allocation on such a stream becomes a node of a graph.
fn is_capturing(stream: Stream) -> bool {
    const NONE: u32 = 0;
    ask(|status| driver::cuStreamIsCapturing(stream, status)).is_ok_and(|status| status != NONE)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, bytes: u64, stream: Stream) -> Result {
    let request = Request {
        address,
        bytes,
        pool: None,
        stream,
    };
    request.allocate(|| driver::cuMemAllocAsync(address, bytes, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync_ptsz(address: Out<u64>, bytes: u64, stream: Stream) -> Result {
    let request = Request {
        address,
        bytes,
        pool: None,
        stream: per_thread(stream),
    };
    request.allocate(|| driver::cuMemAllocAsync_ptsz(address, bytes, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(
    address: Out<u64>,
    bytes: u64,
    pool: Handle,
    stream: Stream,
) -> Result {
    let request = Request {
        address,
        bytes,
        pool: Some(pool),
        stream,
    };
    request.allocate(|| driver::cuMemAllocFromPoolAsync(address, bytes, pool, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync_ptsz(
    address: Out<u64>,
    bytes: u64,
    pool: Handle,
    stream: Stream,
) -> Result {
    let request = Request {
        address,
        bytes,
        pool: Some(pool),
        stream: per_thread(stream),
    };
    request.allocate(|| driver::cuMemAllocFromPoolAsync_ptsz(address, bytes, pool, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Stream) -> Result {
    give_back(&[Name::Pointer(address)], || {
        driver::cuMemFreeAsync(address, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync_ptsz(address: u64, stream: Stream) -> Result {
    give_back(&[Name::Pointer(address)], || {
        driver::cuMemFreeAsync_ptsz(address, stream)
    })
}
