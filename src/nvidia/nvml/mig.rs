//! The MIG devices of a GPU that is in MIG mode. tfgpu lists them, and never creates or destroys one.

use super::faults::needed;
use super::session::{Session, read_memory};
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, GpuUuid, Mig};
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use std::ffi::c_void;

/// `nvml-wrapper` lacks these two calls.
const GPU_INSTANCE_ID: &[u8] = b"nvmlDeviceGetGpuInstanceId\0";
const COMPUTE_INSTANCE_ID: &[u8] = b"nvmlDeviceGetComputeInstanceId\0";

type IdCall = unsafe extern "C" fn(*mut c_void, *mut u32) -> u32;

impl Session {
    /// Only root may read the memory and processes of `parent` itself, so nothing here does.
    pub(super) fn mig_devices(&self, handle: &Device, parent: &Gpu) -> Result<Vec<Gpu>, Fault> {
        let mut devices = Vec::new();
        for index in 0..needed("MIG devices", handle.mig_device_count())? {
            match handle.mig_device_by_index(index) {
                // A destroyed device leaves a gap.
                Err(NvmlError::NotFound) => {}
                found => {
                    devices.push(self.mig_device(&needed("MIG device", found)?, index, parent)?)
                }
            }
        }
        if devices.is_empty() {
            return Err(Fault::new(
                "is in MIG mode, and has no MIG device",
                "create some with nvidia-smi mig, or run nvidia-smi -mig 0 on it",
            ));
        }
        note_siblings(&mut devices);
        Ok(devices)
    }

    fn mig_device(&self, handle: &Device, index: u32, parent: &Gpu) -> Result<Gpu, Fault> {
        let mut gpu = Gpu {
            uuid: GpuUuid(needed("MIG device's UUID", handle.uuid())?),
            name: needed("MIG device's name", handle.name())?,
            processes: self.processes(handle)?,
            mig: Some(Mig {
                parent: parent.uuid.clone(),
                index,
                gpu_instance: needed("GPU instance", self.id(handle, GPU_INSTANCE_ID))?,
                compute_instance: needed("compute instance", self.id(handle, COMPUTE_INSTANCE_ID))?,
                siblings: Vec::new(),
            }),
            ..parent.clone()
        };
        gpu.fault = read_memory(handle, &mut gpu).err();
        Ok(gpu)
    }

    fn id(&self, device: &Device, call: &[u8]) -> Result<u32, NvmlError> {
        let library = self.raw.as_ref().ok_or(NvmlError::FunctionNotFound)?;
        // SAFETY: both calls have this signature in nvml.h.
        let call = unsafe { library.get::<IdCall>(call) }?;
        let mut id = 0;
        // SAFETY: the handle is NVML's own, and `id` outlives the call.
        nvml_try(unsafe { call(device.handle().cast(), &raw mut id) })?;
        Ok(id)
    }
}

fn note_siblings(devices: &mut [Gpu]) {
    let instances: Vec<(u32, GpuUuid)> = devices
        .iter()
        .filter_map(|gpu| Some((gpu.mig.as_ref()?.gpu_instance, gpu.uuid.clone())))
        .collect();
    for gpu in devices {
        let Some(mig) = &mut gpu.mig else {
            continue;
        };
        for (instance, uuid) in &instances {
            if *instance == mig.gpu_instance && *uuid != gpu.uuid {
                mig.siblings.push(uuid.clone());
            }
        }
    }
}
