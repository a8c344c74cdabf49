//! An open NVML, and what it says about each GPU.

use super::faults::{self, needed, optional};
use super::health;
use crate::host::logging::OrLog;
use crate::model::driver::CudaVersion;
use crate::model::fault::Fault;
use crate::model::gpu::{Gpu, GpuProcess, GpuUuid, Link, WorkSample};
use crate::model::units::Bytes;
use nvml_wrapper::enum_wrappers::device::{
    ComputeMode, P2pCapabilitiesIndex, P2pStatus, TemperatureSensor, TopologyLevel,
};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};
use std::mem::ManuallyDrop;
use std::path::Path;

const NVLINK_DISTANCE: u8 = 0;

/// A session is never shut down, because `Nvml`'s `Drop` can panic. Its process ends instead.
pub struct Session {
    pub nvml: ManuallyDrop<Nvml>,
    /// The same library again, for the calls that `nvml-wrapper` lacks.
    pub raw: ManuallyDrop<Option<libloading::Library>>,
    pub driver_version: String,
    pub count: u32,
}

impl Session {
    pub fn open(library: &Path) -> Result<Self, Fault> {
        let nvml = Nvml::builder().lib_path(library.as_os_str()).init();
        let nvml = ManuallyDrop::new(nvml.map_err(faults::of_driver)?);
        // SAFETY: the library is loaded already, so no initialiser runs.
        let raw = unsafe { libloading::Library::new(library) }.or_log("open NVML a second time");
        Ok(Self {
            driver_version: nvml.sys_driver_version().map_err(faults::of_driver)?,
            count: nvml.device_count().map_err(faults::of_driver)?,
            raw: ManuallyDrop::new(raw),
            nvml,
        })
    }

    /// `nvml-wrapper` has only the second form of the call, which fails if the loader cannot find libcuda.
    pub fn cuda_version(&self) -> Result<CudaVersion, NvmlError> {
        type Call = unsafe extern "C" fn(*mut u32) -> u32;
        let library = self.raw.as_ref().ok_or(NvmlError::FunctionNotFound)?;
        // SAFETY: the call has this signature in nvml.h.
        let call = unsafe { library.get::<Call>(b"nvmlSystemGetCudaDriverVersion\0") }?;
        let mut number = 0;
        // SAFETY: `number` outlives the call.
        nvml_try(unsafe { call(&raw mut number) })?;
        Ok(CudaVersion::from_nvml(number))
    }

    /// A GPU that has a fault comes back with what was read before the fault.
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
        read_identity(&device, gpu)?;
        gpu.persistent = optional(device.is_in_persistent_mode())?;
        if optional(device.mig_mode())?.is_some_and(|mode| mode.current != 0) {
            // MIG mode suspends the fabric's probe, so that never ends.
            health::check(&device, gpu)?;
            gpu.mig_devices = self.mig_devices(&device, gpu)?;
            return Ok(());
        }
        read_memory(&device, gpu)?;
        gpu.utilization = optional(device.utilization_rates())?.map(|rates| rates.gpu);
        gpu.processes = self.processes(&device)?;
        gpu.exclusive = is_exclusive(&device)?;
        health::check(&device, gpu)?;
        health::check_fabric(&device, gpu)
    }

    /// A GPU that cannot tell is in service all the same.
    pub fn read_vitals(&self, gpu: &mut Gpu) {
        let doing = "read a GPU's temperature and power";
        if let Some(device) = self.nvml.device_by_index(gpu.index).or_log(doing) {
            gpu.celsius = device.temperature(TemperatureSensor::Gpu).or_log(doing);
            gpu.watts = device
                .power_usage()
                .or_log(doing)
                .map(|milliwatts| milliwatts / 1000);
        }
    }

    pub(super) fn processes(&self, device: &Device) -> Result<Option<Vec<GpuProcess>>, Fault> {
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

    /// The processes that have worked on the GPU since the sample at `cursor`. With no cursor, the
    /// driver looks as far back as it can.
    pub fn work(&self, index: u32, cursor: Option<u64>) -> Option<Vec<WorkSample>> {
        let doing = "read each process's utilisation";
        let device = self.nvml.device_by_index(index).or_log(doing)?;
        let samples = match device.process_utilization_stats(cursor) {
            // That is the driver's answer when no process has worked.
            Err(NvmlError::NotFound) => Vec::new(),
            answer => answer.or_log(doing)?,
        };
        let mut work = Vec::new();
        // Some drivers leave the end of the list as it was given to them.
        for sample in samples.iter().filter(|sample| sample.timestamp != 0) {
            let percent = sample.sm_util.max(sample.enc_util).max(sample.dec_util);
            // Others fill it with rubbish, and then none of it can be believed.
            if percent > 100 {
                return None;
            }
            work.push(WorkSample {
                pid: sample.pid,
                percent,
                time: sample.timestamp,
            });
        }
        Some(work)
    }

    /// The links from the GPU at `index` to each of `others`, where the driver knows them.
    pub fn links(&self, index: u32, others: &[u32]) -> Vec<Link> {
        let mut links = Vec::new();
        for other in others {
            let indices = [index, *other];
            let distance = self.distance(index, *other);
            if let Some(distance) = distance.or_log(format_args!("read the link {indices:?}")) {
                links.push(Link { indices, distance });
            }
        }
        links
    }

    fn distance(&self, first: u32, second: u32) -> Result<u8, NvmlError> {
        let first = self.nvml.device_by_index(first)?;
        let second = self.nvml.device_by_index(second)?;
        if let Ok(P2pStatus::Ok) = first.p2p_status(&second, P2pCapabilitiesIndex::NvLink) {
            return Ok(NVLINK_DISTANCE);
        }
        Ok(match self.nvml.topology_common_ancestor(&first, &second)? {
            TopologyLevel::Internal => 1,
            TopologyLevel::Single => 2,
            TopologyLevel::Multiple => 3,
            TopologyLevel::HostBridge => 4,
            TopologyLevel::Node => 5,
            TopologyLevel::System => 6,
        })
    }
}

fn read_identity(device: &Device, gpu: &mut Gpu) -> Result<(), Fault> {
    gpu.uuid = GpuUuid(needed("UUID", device.uuid())?);
    gpu.name = needed("name", device.name())?;
    let address = optional(device.pci_info())?;
    gpu.pci = address.map(|at| format!("{:04x}:{:02x}:{:02x}.0", at.domain, at.bus, at.device));
    gpu.minor = match device.minor_number() {
        Err(NvmlError::NotSupported) => return Err(faults::no_device_node()),
        answer => needed("device node", answer)?,
    };
    Ok(())
}

pub(super) fn read_memory(device: &Device, gpu: &mut Gpu) -> Result<(), Fault> {
    let memory = match device.memory_info() {
        Err(NvmlError::NotSupported) => return Err(faults::no_memory_figure()),
        answer => needed("memory", answer)?,
    };
    gpu.capacity = Bytes(memory.total) - Bytes(memory.reserved);
    gpu.used = gpu.capacity - Bytes(memory.free);
    if gpu.capacity == Bytes::ZERO {
        return Err(faults::no_memory_figure());
    }
    Ok(())
}

fn is_exclusive(device: &Device) -> Result<bool, Fault> {
    match optional(device.compute_mode())? {
        None | Some(ComputeMode::Default) => Ok(false),
        Some(ComputeMode::Prohibited) => Err(Fault::new(
            "is in prohibited mode",
            "run nvidia-smi -c DEFAULT on it",
        )),
        Some(_) => Ok(true),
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

/// Drivers 535.43 to 535.86 fill the process list with larger records than its type says.
fn has_oversized_process_records(version: &str) -> bool {
    let mut numbers = version.split('.').map(str::parse::<u32>);
    matches!(
        (numbers.next(), numbers.next()),
        (Some(Ok(535)), Some(Ok(43..=86)))
    )
}
