//! The library that a login session finds as `libnvidia-ml.so.1`. It takes no lease, and shows the whole host.
//!
//! PyTorch alone counts GPUs with NVML, so as not to start CUDA, and must be told how many it will get. It
//! is known by its call of `nvmlInit` just before. Every header and binding has long replaced that name.

#![no_std]
#![allow(non_snake_case)]

extern crate alloc;

#[path = "../nvml/indices.rs"]
mod indices;

use cap::loader::{Library, LibraryPath};
use cap::session::{Session, values};
use cap::system;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

include!(env!("PLACEHOLDERS"));

type Status = u32;
type Device = usize;

const SUCCESS: Status = 0;
const NOT_SUPPORTED: Status = 3;
const FUNCTION_NOT_FOUND: Status = 13;

static DRIVER_PATH: LibraryPath = LibraryPath::unknown();
/// The thread that has called `nvmlInit`, until it has counted.
static COUNTER: AtomicUsize = AtomicUsize::new(0);

mod driver {
    use super::{Device, FUNCTION_NOT_FOUND, Status};
    use core::ffi::c_char;

    cap::functions! {
        missing = FUNCTION_NOT_FOUND;

        fn nvmlInit() -> Status;
        fn nvmlDeviceGetCount_v2(count: Option<&mut u32>) -> Status;
        fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: &mut Device) -> Status;
        fn nvmlDeviceGetHandleByIndex(index: u32, device: Option<&mut Device>) -> Status;
        fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: Option<&mut Device>) -> Status;
        fn nvmlDeviceGetIndex(device: Device, index: Option<&mut u32>) -> Status;
    }
}

/// The loader runs this before anything can call a wrapper.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    if let Some(library) = Library::already_loaded(c"libtfgpu-nvml.so") {
        driver::bind(library);
        DRIVER_PATH.find(library.find(c"nvmlDeviceGetCount_v2"));
    }
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit() -> Status {
    COUNTER.store(system::pthread_self(), Relaxed);
    driver::nvmlInit()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(mut count: Option<&mut u32>) -> Status {
    let status = driver::nvmlDeviceGetCount_v2(count.as_deref_mut());
    let is_pytorch = COUNTER
        .compare_exchange(system::pthread_self(), 0, Relaxed, Relaxed)
        .is_ok();
    let (SUCCESS, true, Some(count)) = (status, is_pytorch, count) else {
        return status;
    };
    let answer = Session::beside(&DRIVER_PATH).and_then(|session| session.ask(c"count").ok());
    match values(&answer.unwrap_or_default(), "count")
        .next()
        .map(str::parse::<u32>)
    {
        None => {}
        Some(Ok(most)) => *count = most.min(*count),
        // No count would lead PyTorch to the right answer, and after a failure it asks CUDA instead.
        Some(Err(_)) => return NOT_SUPPORTED,
    }
    SUCCESS
}
