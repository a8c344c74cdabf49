//! Allocations in stream order, which come from pools.

mod handles;
mod shrinking;

use crate::contexts::Current;
use crate::meter::{self, Charge};
use crate::reserving::{Try, fit, give_back_pointer, reserve};
use crate::streams::{context_of, is_capturing, within};
use crate::types::{Error, Handle, Out, Result, Stream, answer, ask, per_thread};
use crate::{caches, driver, frees, hidden};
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
    fn allocate(&self, call: impl Fn() -> Result) -> Result {
        // It becomes a node of a graph, which is charged when it is uploaded.
        if is_capturing(self.stream) {
            return call();
        }
        // A stream whose GPU is unknown gets nothing, because its memory could not be charged.
        let of_stream = within(context_of(self.stream)?, Current::find)?;
        let device_of_stream = of_stream.ok_or(Error::INVALID_CONTEXT)?.device;
        let device = match self.pool.and_then(handles::place_of) {
            Some(Place::Host) => return call(),
            Some(Place::Managed) => {
                return self.allocate_managed(meter::gpu_of(device_of_stream)?, call);
            }
            Some(Place::Device(device)) => device,
            None => device_of_stream,
        };
        let pool = match self.pool {
            Some(pool) => pool,
            None => ask(|pool| driver::cuDeviceGetMemPool(pool, device))?,
        };
        let gpu = meter::gpu_of(device)?;
        hidden::measure_if_due(gpu);
        fit(gpu, || self.try_from(pool, gpu, &call))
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
    fn try_from(&self, pool: Handle, gpu: Gpu, call: impl FnOnce() -> Result) -> Result<Try<()>> {
        const USED_MEM_CURRENT: u32 = 7;
        let cache = Cache::Pool(pool);
        // The pool would rather grow than use what another stream is still freeing. A pool often fills
        // its share, so only a request that could overdraw that by much pays for a wait.
        let tolerated = meter::size_of_share(gpu)?.present / 8;
        if self.bytes > tolerated && self.bytes - tolerated > meter::room_on(gpu)? {
            frees::wait_for_other_streams(self.stream);
        }
        let held = caches::watch(cache, gpu)?;
        let slack = held.saturating_sub(caches::pool_attribute(pool, USED_MEM_CURRENT)?);
        let growth = Memory::unowned(gpu, self.bytes.saturating_sub(slack));
        let Some(reserved) = Charge::try_new(growth)? else {
            return Ok(Try::Lacked(self.bytes));
        };
        call()?;

        let address = answer(self.address);
        if let Some(overgrown) = caches::admit(cache, reserved)? {
            driver::cuMemFreeAsync(address, self.stream)?;
            frees::note(self.stream);
            caches::give_up_idle_memory();
            return Ok(Try::Lacked(self.bytes.max(overgrown.by)));
        }
        // A pool that is destroyed keeps its memory until its last pointer is freed.
        Charge::shared_with(Name::Cache(cache)).keep_as(Name::Pointer(address));
        Ok(Try::Fitted(()))
    }
}

fn free(address: u64, stream: Stream, call: impl FnOnce() -> Result) -> Result {
    give_back_pointer(address, || call().map(|()| frees::note(stream)))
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
    free(address, stream, || driver::cuMemFreeAsync(address, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync_ptsz(address: u64, stream: Stream) -> Result {
    free(address, per_thread(stream), || {
        driver::cuMemFreeAsync_ptsz(address, stream)
    })
}
