//! NVML ignores `CUDA_VISIBLE_DEVICES`, so a job that asked about GPU 0 would learn about someone else's.
//!
//! The other GPUs stay listed. PyTorch and DeepSpeed check the host's numbers against NVML's count.

use crate::{Device, SUCCESS, Status, driver};
use alloc::ffi::CString;
use cap::numbering::{self, CHOICE, Numbering, OwnFirst};
use cap::system;

/// `None` where NVML's own order stands.
fn order() -> Option<OwnFirst> {
    // It also finds GPUs through private tables, so half of what it shows would have the other order.
    if system::program_name() == c"nvidia-smi" {
        return None;
    }
    let uuids = Numbering::of_this_process()?.uuids;
    let own = uuids.iter().map(|uuid| real_index_of(uuid));
    Some(OwnFirst {
        own: own.collect::<Option<_>>()?,
    })
}

fn real_index_of(uuid: &str) -> Option<u32> {
    let uuid = CString::new(uuid).ok()?;
    let mut device = 0;
    if driver::nvmlDeviceGetHandleByUUID(uuid.as_ptr(), &mut device) != SUCCESS {
        return None;
    }
    let mut index = 0;
    if driver::nvmlDeviceGetIndex(device, Some(&mut index)) != SUCCESS {
        return None;
    }
    Some(index)
}

fn real_index(asked: u32) -> u32 {
    let Some(order) = order() else {
        return asked;
    };
    // PyTorch and vLLM ask about the numbers in the variable, which may be the host's.
    let choice = system::variable(CHOICE).unwrap_or_default();
    let is_chosen = numbering::entries(&choice).any(|entry| entry.parse() == Ok(asked));
    if is_chosen && order.own.contains(&asked) && asked as usize >= order.own.len() {
        return asked;
    }
    order.real_index(asked)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex(index: u32, device: Option<&mut Device>) -> Status {
    driver::nvmlDeviceGetHandleByIndex(real_index(index), device)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: Option<&mut Device>) -> Status {
    driver::nvmlDeviceGetHandleByIndex_v2(real_index(index), device)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetIndex(device: Device, mut index: Option<&mut u32>) -> Status {
    let status = driver::nvmlDeviceGetIndex(device, index.as_deref_mut());
    if let (SUCCESS, Some(index), Some(order)) = (status, index, order()) {
        *index = order.shown_index(*index);
    }
    status
}
