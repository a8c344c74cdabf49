//! Frees that a stream may not have reached. The driver keeps their memory until the host has waited for them.
//!
//! An event marks each stream's last one. Unlike the stream itself, an event can be waited for after the
//! program has destroyed the stream, or has begun to capture it.

use crate::caches;
use crate::driver::{self, beside_any_capture};
use crate::streams::{context_of, is_capturing, within};
use crate::types::{Device, Error, Handle, PER_THREAD_STREAM, Result, Stream, ask};
use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use cap::per_process::PerProcess;
use cap::system;
use core::time::Duration;

/// A stream may itself be waiting for the thread that waits for it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LONGEST_PAUSE_MICROSECONDS: u32 = 500;

/// Its mutex is held during a wait, so that no other thread is refused memory which is about to return.
static EVENTS: PerProcess<BTreeMap<Queue, Event>> = PerProcess::new();

#[derive(Clone, Copy)]
struct Event {
    handle: Handle,
    device: Device,
}

/// The handle of a default stream means another stream in each context or thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Queue {
    stream: Stream,
    context: Handle,
    thread: Option<usize>,
}

impl Queue {
    fn of(stream: Stream) -> Result<Self> {
        Ok(Self {
            stream,
            context: context_of(stream)?,
            thread: (stream == PER_THREAD_STREAM).then(|| system::pthread_self()),
        })
    }
}

/// Call it after putting a free in the stream. If it fails, that memory only stays charged for longer.
pub fn note(stream: Stream) {
    if !is_capturing(stream) {
        beside_any_capture(|| record(Queue::of(stream)?)).unwrap_or_default();
    }
}

fn record(queue: Queue) -> Result {
    const DISABLE_TIMING: u32 = 2;
    let create = || {
        Ok(Event {
            device: ask(driver::cuCtxGetDevice)?,
            handle: ask(|event| driver::cuEventCreate(event, DISABLE_TIMING))?,
        })
    };
    EVENTS.with(|events| {
        let event = match events.entry(queue) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(within(queue.context, create)?),
        };
        driver::cuEventRecord(event.handle, queue.stream)
    })
}

/// Makes a call that may end a device's primary context, and with it the events there. `call` says
/// whether it did. Most such calls only count down, so they must not wait.
pub fn forget_if_ended(device: Device, call: impl FnOnce() -> Result<bool>) -> Result<bool> {
    EVENTS.with(|events| {
        let has_ended = call()?;
        events.retain(|_, event| !has_ended || event.device != device);
        Ok(has_ended)
    })
}

/// It leaves no event behind, so it must also come before a call that ends a context.
pub fn wait_for_all() {
    wait_for_all_but(None);
}

/// A stream can reuse what it has freed itself at once.
pub fn wait_for_other_streams(stream: Stream) {
    wait_for_all_but(Queue::of(stream).ok());
}

fn wait_for_all_but(spared: Option<Queue>) {
    let has_waited = EVENTS.with(|events| {
        let deadline = system::now() + LONGEST_WAIT;
        let count = events.len();
        events.retain(|&queue, &mut event| {
            if Some(queue) != spared {
                beside_any_capture(|| finish(event.handle, deadline)).unwrap_or_default();
            }
            Some(queue) == spared
        });
        events.len() < count
    });
    if has_waited {
        caches::read_all();
    }
}

fn finish(event: Handle, deadline: Duration) -> Result {
    let mut state = driver::cuEventQuery(event);
    while state == Err(Error::NOT_READY) && system::now() < deadline {
        system::pause_up_to(LONGEST_PAUSE_MICROSECONDS);
        state = driver::cuEventQuery(event);
    }
    // It returns at once, but only a synchronisation is promised to release the memory.
    let waited = state.and_then(|()| driver::cuEventSynchronize(event));
    driver::cuEventDestroy_v2(event).and(waited)
}
