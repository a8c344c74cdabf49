//! The library that a capped workload finds as `libnvidia-ml.so.1`. It reports the share as the GPU's
//! size, and lists a job's own GPUs first. Every other name resolves straight to NVIDIA's library, which
//! it depends on under a private name.

#![no_std]
#![allow(non_snake_case)]

extern crate alloc;

mod indices;

use cap::budget::Budget;
use cap::loader::{Library, LibraryPath};
use cap::per_process::PerProcess;
use cap::system::{self, tell};
use core::ffi::CStr;

include!(env!("PLACEHOLDERS"));

type Status = u32;
type Device = usize;

const SUCCESS: Status = 0;
const FUNCTION_NOT_FOUND: Status = 13;
const UNKNOWN: Status = 999;

/// NVML writes a GPU's UUID into it, as terminated text.
type UuidBuffer = [u8; UUID_BYTES];
const UUID_BYTES: usize = 96;

static DRIVER_PATH: LibraryPath = LibraryPath::unknown();
/// It is `None` until the budget file has been read.
static BUDGET: PerProcess<Option<Budget>> = PerProcess::new();

#[repr(C)]
pub struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
pub struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

mod driver {
    use super::{Device, FUNCTION_NOT_FOUND, Memory, MemoryV2, Status, UuidBuffer};
    use core::ffi::c_char;

    cap::functions! {
        missing = FUNCTION_NOT_FOUND;

        fn nvmlDeviceGetUUID(device: Device, uuid: &mut UuidBuffer, length: u32) -> Status;
        fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: &mut Device) -> Status;
        fn nvmlDeviceGetHandleByIndex(index: u32, device: Option<&mut Device>) -> Status;
        fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: Option<&mut Device>) -> Status;
        fn nvmlDeviceGetIndex(device: Device, index: Option<&mut u32>) -> Status;
        fn nvmlDeviceGetMemoryInfo(device: Device, memory: Option<&mut Memory>) -> Status;
        fn nvmlDeviceGetMemoryInfo_v2(device: Device, memory: Option<&mut MemoryV2>) -> Status;
    }
}

/// The loader runs this before anything can call a wrapper.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    if let Some(library) = Library::already_loaded(c"libtfgpu-nvml.so") {
        driver::bind(library);
        DRIVER_PATH.find(library.find(c"nvmlDeviceGetUUID"));
    }
}

/// The share as a GPU, given how much the real one has free. `None` unless the lease has a share of it.
fn as_share(device: Device, really_free: u64) -> Result<Option<Memory>, Status> {
    let mut uuid = [0; UUID_BYTES];
    let status = driver::nvmlDeviceGetUUID(device, &mut uuid, UUID_BYTES as u32);
    if status != SUCCESS {
        return Err(status);
    }
    let uuid = CStr::from_bytes_until_nul(&uuid).unwrap_or_default();
    let read = BUDGET.with(|budget| read_share(budget, &uuid.to_string_lossy(), really_free));
    read.map_err(|cause| {
        tell(format_args!(
            "the share's budget cannot be used ({cause}): start the container or job again"
        ));
        UNKNOWN
    })
}

fn read_share(
    budget: &mut Option<Budget>,
    uuid: &str,
    really_free: u64,
) -> system::Result<Option<Memory>> {
    let budget = match budget {
        Some(budget) => budget,
        None => budget.insert(Budget::beside(&DRIVER_PATH)?),
    };
    let Some(gpu) = budget.terms.find(uuid) else {
        return Ok(None);
    };
    Ok(budget.view(gpu)?.map(|share| Memory {
        total: share.total,
        free: share.free.min(really_free),
        used: share.used,
    }))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo(device: Device, mut memory: Option<&mut Memory>) -> Status {
    let status = driver::nvmlDeviceGetMemoryInfo(device, memory.as_deref_mut());
    let (SUCCESS, Some(memory)) = (status, memory) else {
        return status;
    };
    match as_share(device, memory.free) {
        Ok(Some(share)) => *memory = share,
        Ok(None) => {}
        Err(status) => return status,
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetMemoryInfo_v2(
    device: Device,
    mut memory: Option<&mut MemoryV2>,
) -> Status {
    let status = driver::nvmlDeviceGetMemoryInfo_v2(device, memory.as_deref_mut());
    let (SUCCESS, Some(memory)) = (status, memory) else {
        return status;
    };
    match as_share(device, memory.free) {
        Ok(Some(Memory { total, free, used })) => {
            *memory = MemoryV2 {
                total,
                reserved: 0,
                free,
                used,
                ..*memory
            };
        }
        Ok(None) => {}
        Err(status) => return status,
    }
    SUCCESS
}
