//! Every call into NVML. They run only in a child process: see `survey`.

use super::{Fault, Gpu, GpuProcess, GpuUuid, Link, health};
use crate::units::Bytes;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};
use std::ffi::{CStr, c_char, c_void};
use std::{mem::ManuallyDrop, path::Path};

/// Serves both directions: setting ignores `used`.
#[repr(C)]
struct MemoryLimits {
    cgroup: *const c_char,
    soft: u64,
    hard: u64,
    used: u64,
}

type LimitsCall = unsafe extern "C" fn(*mut c_void, *mut MemoryLimits) -> u32;

const SET_LIMITS: &[u8] = b"nvmlDeviceSetMemoryLimits_v1\0";
const GET_LIMITS: &[u8] = b"nvmlDeviceGetMemoryLimits_v1\0";

/// Never shut down: the process ends instead, and `Nvml`'s `Drop` panics without `nvmlShutdown`.
pub struct Session {
    nvml: ManuallyDrop<Nvml>,
    /// The same library again, for the calls that `nvml-wrapper` lacks.
    raw: ManuallyDrop<Option<libloading::Library>>,
    pub driver_version: String,
    pub count: u32,
}

impl Session {
    pub fn open(library: &Path) -> Result<Self, Fault> {
        let fault = |error| Fault::of_driver(&error);
        let nvml = ManuallyDrop::new(Nvml::builder().lib_path(library.as_os_str()).init().map_err(fault)?);
        Ok(Self {
            driver_version: nvml.sys_driver_version().map_err(fault)?,
            count: nvml.device_count().map_err(fault)?,
            // SAFETY: the library is loaded already, so no initialiser runs.
            raw: ManuallyDrop::new(unsafe { libloading::Library::new(library) }.ok()),
            nvml,
        })
    }

    /// Attaches one card, which can take seconds or hang.
    pub fn gpu(&self, index: u32, ask_cappable: bool) -> Gpu {
        let mut gpu = Gpu { index, ..Gpu::default() };
        gpu.fault = self.fill(&mut gpu, ask_cappable).err();
        gpu
    }

    fn fill(&self, gpu: &mut Gpu, ask_cappable: bool) -> Result<(), Fault> {
        let device = needed("handle", self.nvml.device_by_index(gpu.index))?;
        gpu.uuid = GpuUuid(needed("UUID", device.uuid())?);
        gpu.name = needed("name", device.name())?;
        if optional(device.mig_mode())?.is_some_and(|mode| mode.current != 0) {
            return Err(Fault::new("is in MIG mode", "to share it by memory, run nvidia-smi -mig 0 on it"));
        }
        gpu.minor = needed("device node", device.minor_number())?;
        let memory = needed("memory", device.memory_info())?;
        gpu.capacity = Bytes(memory.total) - Bytes(memory.reserved);
        gpu.used = gpu.capacity - Bytes(memory.free);
        if gpu.capacity == Bytes::ZERO {
            return Err(Fault::of_card("memory", &NvmlError::NotSupported));
        }
        let address = optional(device.pci_info())?;
        gpu.pci = address.map(|at| format!("{:04x}:{:02x}:{:02x}.0", at.domain, at.bus, at.device));
        gpu.utilization = optional(device.utilization_rates())?.map(|rates| rates.gpu);
        gpu.persistent = optional(device.is_in_persistent_mode())?;
        gpu.processes = self.processes(&device)?;
        gpu.cappable = ask_cappable && self.cappable(&device);
        match optional(device.compute_mode())? {
            Some(ComputeMode::Prohibited) => {
                return Err(Fault::new("is in prohibited mode", "run nvidia-smi -c DEFAULT on it"));
            }
            mode => gpu.exclusive = mode.is_some_and(|mode| mode != ComputeMode::Default),
        }
        health::check(&device)
    }

    fn processes(&self, device: &Device) -> Result<Option<Vec<GpuProcess>>, Fault> {
        if has_oversized_process_records(&self.driver_version) {
            return Ok(None);
        }
        let Some(computing) = optional(device.running_compute_processes())? else { return Ok(None) };
        let drawing = optional(device.running_graphics_processes())?.unwrap_or_default();
        let mut listed: Vec<GpuProcess> = computing.iter().map(|info| process(info, true)).collect();
        listed.extend(drawing.iter().map(|info| process(info, false)));
        // A process that computes and draws is in both lists, with the same memory. The first is kept.
        listed.sort_by_key(|process| process.pid);
        listed.dedup_by_key(|process| process.pid);
        Ok(Some(listed))
    }

    /// The distance from the card at `index` to each of `others`, where the driver knows it.
    pub fn links(&self, index: u32, others: &[u32]) -> Vec<Link> {
        let distance = |a, b| {
            let (a, b) = (self.nvml.device_by_index(a).ok()?, self.nvml.device_by_index(b).ok()?);
            if matches!(a.p2p_status(&b, P2pCapabilitiesIndex::NvLink), Ok(P2pStatus::Ok)) {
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
            .filter_map(|other| Some(Link { indices: [index, *other], distance: distance(index, *other)? }))
            .collect()
    }

    fn cappable(&self, device: &Device) -> bool {
        // The root cgroup may have no limits to read, so only a plain "no" counts as one.
        self.symbol(SET_LIMITS).is_ok()
            && !matches!(
                self.limits(GET_LIMITS, device, c"/sys/fs/cgroup", Bytes::ZERO),
                Err(NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FunctionNotFound)
            )
    }

    /// Caps the memory that `cgroup` may use on a card, and reads the cap back.
    pub fn cap(&self, uuid: &GpuUuid, cgroup: &CStr, bytes: Bytes) -> Result<(), String> {
        let read_back = self.nvml.device_by_uuid(uuid.0.as_str()).and_then(|device| {
            self.limits(SET_LIMITS, &device, cgroup, bytes)?;
            self.limits(GET_LIMITS, &device, cgroup, Bytes::ZERO)
        });
        // The driver may round to its 2 MiB pages.
        match read_back.map_err(|error| error.to_string())? {
            found if found.0.abs_diff(bytes.0) < Bytes::mib(2).0 => Ok(()),
            found => Err(format!("{} bytes were set, and {} were read back", bytes.0, found.0)),
        }
    }

    fn symbol(&self, name: &[u8]) -> Result<LimitsCall, NvmlError> {
        // SAFETY: both names that are passed have this type in nvml.h.
        let symbol = self.raw.as_ref().and_then(|library| unsafe { library.get::<LimitsCall>(name) }.ok());
        symbol.map(|symbol| *symbol).ok_or(NvmlError::FunctionNotFound)
    }

    /// Returns the hard limit as the call left it.
    fn limits(&self, name: &[u8], device: &Device, cgroup: &CStr, hard: Bytes) -> Result<Bytes, NvmlError> {
        // A soft limit would stay on the parent cgroups after the container ends.
        let mut limits = MemoryLimits { cgroup: cgroup.as_ptr(), soft: 0, hard: hard.0, used: 0 };
        let call = self.symbol(name)?;
        // SAFETY: the handle is NVML's own, and `limits` and its string outlive the call.
        nvml_try(unsafe { call(device.handle().cast(), &raw mut limits) })?;
        Ok(Bytes(limits.hard))
    }
}

fn process(info: &ProcessInfo, computes: bool) -> GpuProcess {
    let used = match info.used_gpu_memory {
        UsedGpuMemory::Used(bytes) => Some(Bytes(bytes)),
        UsedGpuMemory::Unavailable => None,
    };
    GpuProcess { pid: info.pid, used, computes }
}

fn needed<T>(wanted: &str, answer: Result<T, NvmlError>) -> Result<T, Fault> {
    answer.map_err(|error| Fault::of_card(wanted, &error))
}

/// For calls that a healthy card need not support.
pub(super) fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, Fault> {
    match answer {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => Err(Fault::of_card("state", &error)),
        other => Ok(other.ok()),
    }
}

/// Drivers 535.43 to 535.86 fill the process list with larger records than its type says.
fn has_oversized_process_records(version: &str) -> bool {
    let minor = version.strip_prefix("535.").and_then(|rest| rest.split('.').next()?.parse().ok());
    minor.is_some_and(|minor: u32| (43..=86).contains(&minor))
}
