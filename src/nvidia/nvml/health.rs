//! Whether a GPU that answers is fit for new work.
//!
//! The driver's recovery action is recent, and shows neither memory faults nor the fabric's state.

use super::faults::{self, RESET, optional};
use crate::model::fault::Fault;
use crate::model::gpu::Gpu;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings as sys;
use std::thread;
use std::time::{Duration, Instant};

/// How long a GPU that has just been started may take to join its fabric.
const FABRIC_PATIENCE: Duration = Duration::from_secs(2);
const FABRIC_POLL: Duration = Duration::from_millis(50);

/// Whether the driver has said that the GPU can go on as it is.
#[derive(PartialEq)]
enum Recovery {
    NotNeeded,
    /// Older drivers do not say.
    Unknown,
}

/// A fault that leaves the GPU usable becomes its warning.
pub fn check(device: &Device, gpu: &mut Gpu) -> Result<(), Fault> {
    let recovery = check_recovery_action(device)?;
    gpu.warning = check_memory(device)?;
    if recovery == Recovery::Unknown
        && let Some(fault) = gpu.warning.take()
    {
        return Err(fault);
    }
    Ok(())
}

fn check_recovery_action(device: &Device) -> Result<Recovery, Fault> {
    const NONE: u64 = 0;
    const NODE_REBOOT: u64 = 2;
    // These two concern the GPU's peers, and leave the GPU itself usable.
    const DRAIN_P2P: u64 = 3;
    const RECOVER_IMEX_DOMAIN: u64 = 5;
    const BUS_RESET: u64 = 6;
    const SYSTEM_REBOOT: u64 = 7;

    let field = FieldId(sys::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION);
    let samples = optional(device.field_values_for(&[field]))?.unwrap_or_default();
    let action = match samples
        .into_iter()
        .flatten()
        .find_map(|sample| sample.value.ok())
    {
        Some(SampleValue::U32(action)) => action.into(),
        Some(SampleValue::U64(action)) => action,
        _ => return Ok(Recovery::Unknown),
    };
    match action {
        NONE | DRAIN_P2P | RECOVER_IMEX_DOMAIN => Ok(Recovery::NotNeeded),
        NODE_REBOOT | SYSTEM_REBOOT => Err(Fault::new(
            "needs a reboot",
            "end its jobs and reboot the host",
        )),
        BUS_RESET => Err(Fault::new("needs a reset of its PCIe bus", RESET)),
        _ => Err(faults::needs_reset()),
    }
}

/// Returns an error that the GPU may have contained, so that it harmed only the work that met it.
fn check_memory(device: &Device) -> Result<Option<Fault>, Fault> {
    let rows = optional(remapped_rows(device))?.unwrap_or_default();
    if rows.failed {
        return Err(Fault::new(
            "has failed to remap a faulty memory row",
            "have the GPU replaced",
        ));
    }
    // GPUs before Ampere retire pages instead.
    if optional(device.are_pages_pending_retired())? == Some(true) {
        return Err(Fault::new(
            "needs a reset to retire a faulty memory page",
            RESET,
        ));
    }
    if rows.pending {
        return Ok(Some(Fault::new(
            "needs a reset to remap a faulty memory row",
            RESET,
        )));
    }
    match optional(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile))? {
        None | Some(0) => Ok(None),
        Some(count) => Ok(Some(Fault::new(
            format!("has had uncorrectable ECC errors ({count})"),
            RESET,
        ))),
    }
}

#[derive(Default)]
struct RemappedRows {
    pending: bool,
    failed: bool,
}

fn remapped_rows(device: &Device) -> Result<RemappedRows, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let [mut corrected, mut uncorrected, mut pending, mut failed] = [0; 4];
    // SAFETY: the handle is NVML's own, and the four numbers outlive the call.
    nvml_try(unsafe {
        call(
            device.handle(),
            &raw mut corrected,
            &raw mut uncorrected,
            &raw mut pending,
            &raw mut failed,
        )
    })?;
    Ok(RemappedRows {
        pending: pending != 0,
        failed: failed != 0,
    })
}

/// On a board with NVSwitches, CUDA fails with error 802 until the fabric manager has registered the GPU.
pub fn check_fabric(device: &Device, gpu: &Gpu) -> Result<(), Fault> {
    const REMEDY: &str = "check systemctl status nvidia-fabricmanager";
    let start = Instant::now();
    loop {
        let Some(fabric) = optional(fabric(device).or_else(|_| fabric_of_older_driver(device)))?
        else {
            return Ok(());
        };
        match (fabric.state, fabric.outcome) {
            (
                sys::NVML_GPU_FABRIC_STATE_NOT_STARTED | sys::NVML_GPU_FABRIC_STATE_IN_PROGRESS,
                _,
            ) => {}
            (_, Ok(()) | Err(NvmlError::NotSupported)) => return Ok(()),
            (sys::NVML_GPU_FABRIC_STATE_COMPLETED, Err(_)) => {
                return Err(Fault::new("failed to join the NVLink fabric", REMEDY));
            }
            _ => return Ok(()),
        }
        // Without persistence mode, this very reading has started the GPU, and it joins afresh.
        if gpu.persistent == Some(true) || start.elapsed() > FABRIC_PATIENCE {
            return Err(Fault::new("is waiting for the NVLink fabric", REMEDY));
        }
        thread::sleep(FABRIC_POLL);
    }
}

struct Fabric {
    state: u32,
    /// The outcome has a meaning only once the state is "completed".
    outcome: Result<(), NvmlError>,
}

fn fabric(device: &Device) -> Result<Fabric, NvmlError> {
    // NVML's way to version a structure is its size, with the number in the top byte.
    const VERSION_2: u32 = 36 | (2 << 24);
    const _: () = assert!(size_of::<sys::nvmlGpuFabricInfo_v2_t>() == 36);

    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfoV.as_ref())?;
    let mut info = sys::nvmlGpuFabricInfo_v2_t {
        version: VERSION_2,
        clusterUuid: [0; 16],
        status: 0,
        cliqueId: 0,
        state: 0,
        healthMask: 0,
    };
    // SAFETY: the handle is NVML's own, and `version` tells it which structure it is given.
    nvml_try(unsafe { call(device.handle(), (&raw mut info).cast()) })?;
    Ok(Fabric {
        state: info.state.into(),
        outcome: nvml_try(info.status),
    })
}

fn fabric_of_older_driver(device: &Device) -> Result<Fabric, NvmlError> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetGpuFabricInfo.as_ref())?;
    let mut info = sys::nvmlGpuFabricInfo_t {
        clusterUuid: [0; 16],
        status: 0,
        cliqueId: 0,
        state: 0,
    };
    // SAFETY: the handle is NVML's own, and `info` outlives the call.
    nvml_try(unsafe { call(device.handle(), &raw mut info) })?;
    Ok(Fabric {
        state: info.state.into(),
        outcome: nvml_try(info.status),
    })
}
