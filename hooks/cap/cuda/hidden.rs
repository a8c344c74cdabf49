//! Memory that the driver takes without being asked, as for modules and stacks.
//!
//! It cannot be refused. NVML's figure for this process shows it, so it is charged late, and later
//! requests fail instead. The same figure lowers the estimate for a context.

use crate::{caches, driver, meter};
use alloc::collections::BTreeMap;
use alloc::ffi::CString;
use alloc::{vec, vec::Vec};
use cap::budget::Budget;
use cap::loader::Library;
use cap::per_process::PerProcess;
use cap::system;
use cap::terms::Gpu;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

const INTERVAL: Duration = Duration::from_millis(250);

static NEXT_DUE: PerProcess<BTreeMap<Gpu, Duration>> = PerProcess::new();
static HAS_NVML: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Process {
    pid: u32,
    used: u64,
}

mod nvml {
    use super::Process;
    use core::ffi::c_char;

    pub const SUCCESS: u32 = 0;
    pub const INSUFFICIENT_SIZE: u32 = 7;
    pub const NOT_AVAILABLE: u64 = u64::MAX;
    const FUNCTION_NOT_FOUND: u32 = 13;

    cap::functions! {
        missing = FUNCTION_NOT_FOUND;

        fn nvmlInit_v2() -> u32;
        fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: &mut usize) -> u32;
        // This is the call's first version, whose entries have had the same size in every driver.
        fn nvmlDeviceGetComputeRunningProcesses(device: usize, count: &mut u32, list: *mut Process) -> u32;
    }
}

/// `cuInit` calls it. Loading NVML takes the loader's lock, and later the driver may be holding one of its own.
pub fn start() {
    // A job with whole GPUs has no budget.
    if !Budget::beside(&driver::PATH).is_ok_and(|budget| budget.terms.measurable) {
        return;
    }
    // Opened by its private name, NVIDIA's library would take the public name from ours.
    if let Some(library) = Library::load(c"libnvidia-ml.so.1") {
        nvml::bind(library);
        HAS_NVML.store(nvml::nvmlInit_v2() == nvml::SUCCESS, Ordering::Release);
    }
}

pub fn measure_if_due(gpu: Gpu) {
    let now = system::now();
    if NEXT_DUE.with(|due| due.get(&gpu).is_none_or(|due| now >= *due)) {
        measure(gpu);
    }
}

pub fn measure(gpu: Gpu) {
    if !HAS_NVML.load(Ordering::Acquire) {
        return;
    }
    // What a pool has given back unseen must not be taken off the context's charge.
    caches::read_if_pools_may_shrink();
    let Ok(Some((uuid, lull))) = meter::with(|meter| {
        let terms = &meter.budget.terms;
        let lull = meter.accounts.lull();
        // A process that is charged nothing has no context, and so nothing hidden.
        if meter.accounts.charge(gpu) == 0 {
            return Ok(None);
        }
        Ok(CString::new(&*terms.gpus[gpu].uuid).ok().zip(lull))
    }) else {
        return;
    };
    let figure = own_use(&uuid);
    NEXT_DUE.with(|due| due.insert(gpu, system::now() + INTERVAL));
    if let Some(figure) = figure {
        meter::if_possible(|meter| {
            meter.accounts.reconcile(gpu, figure, lull);
            meter.publish(gpu)
        });
    }
}

/// `None` if NVML does not answer. The count then stands as it is.
fn own_use(uuid: &CString) -> Option<u64> {
    let mut device = 0;
    if nvml::nvmlDeviceGetHandleByUUID(uuid.as_ptr(), &mut device) != nvml::SUCCESS {
        return None;
    }
    let processes = processes_on(device)?;
    match processes
        .iter()
        .find(|entry| system::is_own_thread(entry.pid))
    {
        Some(own) if own.used == nvml::NOT_AVAILABLE => None,
        Some(own) => Some(own.used),
        None => Some(0),
    }
}

/// A short list is nearly always enough, so that is tried first.
fn processes_on(device: usize) -> Option<Vec<Process>> {
    const LIST_LENGTHS: [u16; 2] = [64, 4096];
    for length in LIST_LENGTHS {
        let mut list = vec![Process::default(); length.into()];
        let mut count = length.into();
        match nvml::nvmlDeviceGetComputeRunningProcesses(device, &mut count, list.as_mut_ptr()) {
            nvml::SUCCESS => {
                list.truncate(count.try_into().ok()?);
                return Some(list);
            }
            nvml::INSUFFICIENT_SIZE => {}
            _ => return None,
        }
    }
    None
}
