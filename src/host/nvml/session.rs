//! Calls into NVML. They run only in a child process: see `child`.

use super::health;
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, GpuProcess, GpuUuid, Link};
use crate::model::units::Bytes;
use nvml_wrapper::enum_wrappers::device::{
    ComputeMode, P2pCapabilitiesIndex, P2pStatus, TopologyLevel,
};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};
use std::{mem::ManuallyDrop, path::Path};

/// Never shut down: the process ends instead, and `Nvml`'s `Drop` panics without `nvmlShutdown`.
pub struct Session {
    pub(super) nvml: ManuallyDrop<Nvml>,
    /// The same library again, for the calls that `nvml-wrapper` lacks.
    pub(super) raw: ManuallyDrop<Option<libloading::Library>>,
    pub driver_version: String,
    pub count: u32,
}

impl Session {
    pub fn open(library: &Path) -> Result<Self, Fault> {
        let fault = |error| Fault::of_driver(&error);
        let nvml = ManuallyDrop::new(
            Nvml::builder()
                .lib_path(library.as_os_str())
                .init()
                .map_err(fault)?,
        );
        Ok(Self {
            driver_version: nvml.sys_driver_version().map_err(fault)?,
            count: nvml.device_count().map_err(fault)?,
            // SAFETY: the library is loaded already, so no initialiser runs.
            raw: ManuallyDrop::new(unsafe { libloading::Library::new(library) }.ok()),
            nvml,
        })
    }

    /// A GPU that has a fault comes back with what could be read before it.
    pub fn gpu(&self, index: u32) -> Gpu {
        let mut gpu = Gpu {
            index,
            ..Gpu::default()
        };
        gpu.fault = self.fill(&mut gpu).err();
        gpu
    }

    fn fill(&self, gpu: &mut Gpu) -> Result<(), Fault> {
        let device = needed("handle", self.nvml.device_by_index(gpu.index))?;
        gpu.uuid = GpuUuid(needed("UUID", device.uuid())?);
        gpu.name = needed("name", device.name())?;
        let address = optional(device.pci_info())?;
        gpu.pci = address.map(|at| format!("{:04x}:{:02x}:{:02x}.0", at.domain, at.bus, at.device));
        if optional(device.mig_mode())?.is_some_and(|mode| mode.current != 0) {
            return Err(Fault::new(
                "is in MIG mode",
                "to share it by memory, run nvidia-smi -mig 0 on it",
            ));
        }
        gpu.minor = needed("device node", device.minor_number())?;
        let memory = needed("memory", device.memory_info())?;
        gpu.capacity = Bytes(memory.total) - Bytes(memory.reserved);
        gpu.used = gpu.capacity - Bytes(memory.free);
        if gpu.capacity == Bytes::ZERO {
            return Err(Fault::of_card("memory", &NvmlError::NotSupported));
        }
        gpu.utilization = optional(device.utilization_rates())?.map(|rates| rates.gpu);
        gpu.persistent = optional(device.is_in_persistent_mode())?;
        gpu.processes = self.processes(&device)?;
        match optional(device.compute_mode())? {
            Some(ComputeMode::Prohibited) => {
                return Err(Fault::new(
                    "is in prohibited mode",
                    "run nvidia-smi -c DEFAULT on it",
                ));
            }
            mode => gpu.exclusive = mode.is_some_and(|mode| mode != ComputeMode::Default),
        }
        health::check(&device)
    }

    fn processes(&self, device: &Device) -> Result<Option<Vec<GpuProcess>>, Fault> {
        if has_oversized_process_records(&self.driver_version) {
            return Ok(None);
        }
        let Some(computing) = optional(device.running_compute_processes())? else {
            return Ok(None);
        };
        let drawing = optional(device.running_graphics_processes())?.unwrap_or_default();
        let mut listed: Vec<GpuProcess> =
            computing.iter().map(|info| process(info, true)).collect();
        listed.extend(drawing.iter().map(|info| process(info, false)));
        // A process that computes and draws is in both lists, with the same memory. The first is kept.
        listed.sort_by_key(|process| process.pid);
        listed.dedup_by_key(|process| process.pid);
        Ok(Some(listed))
    }

    /// The distance from the card at `index` to each of `others`, where the driver knows it.
    pub fn links(&self, index: u32, others: &[u32]) -> Vec<Link> {
        let distance = |a, b| {
            let (a, b) = (
                self.nvml.device_by_index(a).ok()?,
                self.nvml.device_by_index(b).ok()?,
            );
            if matches!(
                a.p2p_status(&b, P2pCapabilitiesIndex::NvLink),
                Ok(P2pStatus::Ok)
            ) {
                return Some(0);
            }
            Some(match self.nvml.topology_common_ancestor(&a, &b).ok()? {
                TopologyLevel::Internal => 1,
                TopologyLevel::Single => 2,
                TopologyLevel::Multiple => 3,
                TopologyLevel::HostBridge => 4,
                TopologyLevel::Node => 5,
                TopologyLevel::System => 6,
            })
        };
        others
            .iter()
            .filter_map(|other| {
                Some(Link {
                    indices: [index, *other],
                    distance: distance(index, *other)?,
                })
            })
            .collect()
    }
}

fn process(info: &ProcessInfo, computes: bool) -> GpuProcess {
    let used = match info.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => Some(Bytes(bytes)),
        UsedGpuMemory::Unavailable => None,
    };
    GpuProcess {
        pid: info.pid,
        used,
        computes,
    }
}

fn needed<T>(wanted: &str, answer: Result<T, NvmlError>) -> Result<T, Fault> {
    answer.map_err(|error| Fault::of_card(wanted, &error))
}

/// For calls that a healthy card need not support.
pub(super) fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, Fault> {
    match answer {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => {
            Err(Fault::of_card("state", &error))
        }
        other => Ok(other.ok()),
    }
}

/// Drivers 535.43 to 535.86 fill the process list with larger records than its type says.
fn has_oversized_process_records(version: &str) -> bool {
    let minor = version
        .strip_prefix("535.")
        .and_then(|rest| rest.split('.').next()?.parse().ok());
    minor.is_some_and(|minor: u32| (43..=86).contains(&minor))
}
