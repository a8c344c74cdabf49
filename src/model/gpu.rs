//! The host's GPUs, as the driver reports them.

use super::driver::CudaVersion;
use super::fault::Fault;
use super::units::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

/// The most GPUs that a host, a request or a lease can have.
pub const MAX_GPUS: usize = 256;

/// A GPU's only lasting name. Its NVML index, device minor and CUDA ordinal can all differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuUuid(pub String);

impl GpuUuid {
    /// The UUID is empty for a GPU that failed before it reported its UUID.
    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn is_of_mig_device(&self) -> bool {
        self.0.starts_with("MIG-")
    }
}

impl fmt::Display for GpuUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What people call a GPU: `2`, or `2:1` for a MIG device of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GpuLabel {
    pub index: u32,
    pub mig_index: Option<u32>,
}

impl GpuLabel {
    /// Whether it is the next GPU after `earlier`, and neither is a MIG device.
    pub fn follows(self, earlier: Self) -> bool {
        self.mig_index.is_none() && earlier.mig_index.is_none() && self.index == earlier.index + 1
    }
}

impl fmt::Display for GpuLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mig_index {
            Some(mig_index) => f.pad(&format!("{}:{mig_index}", self.index)),
            None => self.index.fmt(f),
        }
    }
}

/// Where a MIG device is. Its `Gpu` has the index, minor and PCI address of the GPU that it is part of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mig {
    pub parent: GpuUuid,
    /// As `nvidia-smi -L` numbers it.
    pub index: u32,
    pub gpu_instance: u32,
    pub compute_instance: u32,
    /// The other devices of its GPU instance, which have the very same memory.
    pub siblings: Vec<GpuUuid>,
}

/// How far back the driver's samples of who computes go.
pub const DRIVER_MEMORY: Duration = Duration::from_secs(10);

/// For each GPU, the time up to which its `WorkSample`s have been read.
pub type Cursors = BTreeMap<GpuUuid, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: u32,
    /// `None` where the driver does not say.
    pub used: Option<Bytes>,
    /// Whether it has a CUDA context. An X server only draws.
    pub computes: bool,
}

/// The driver's word that a process has used a GPU's engines since it was last asked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkSample {
    pub pid: u32,
    pub percent: u32,
    /// In Unix microseconds, if the driver is right.
    pub time: u64,
}

/// A GPU with a `fault` has only the fields that were read before the fault.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub index: u32,
    pub uuid: GpuUuid,
    pub name: String,
    pub minor: u32,
    /// Such as `0000:3b:00.0`, so that text order is PCI order.
    pub pci: Option<String>,
    /// The total, less what the driver reserves.
    pub capacity: Bytes,
    pub used: Bytes,
    pub utilization: Option<u32>,
    /// These two are read only to be shown.
    pub celsius: Option<u32>,
    pub watts: Option<u32>,
    /// Whether its compute mode allows only one process at a time.
    pub exclusive: bool,
    pub persistent: Option<bool>,
    /// Whether a container that root starts would get a hard limit on it.
    pub hard_limit_ready: bool,
    /// Why the driver cannot limit memory on it, whatever `enforce` says.
    pub hard_limit_obstacle: Option<Fault>,
    /// Whether a share of it can be held by the capping library.
    pub library_ready: bool,
    /// Whether a share of it can change size. No pod's does, so a node's report leaves this out.
    #[serde(skip)]
    pub can_resize: bool,
    /// Whether a bare program in a login session can be given a share of it.
    #[serde(skip)]
    pub serves_sessions: bool,
    /// `None` where the driver does not list them.
    pub processes: Option<Vec<GpuProcess>>,
    /// `None` where the driver cannot say, or was not asked.
    pub work: Option<Vec<WorkSample>>,
    /// When the driver was asked for `work`, in microseconds after boot.
    pub work_asked: Option<u64>,
    pub fault: Option<Fault>,
    /// A fault that the driver has contained, and that leaves it in service.
    pub warning: Option<Fault>,
    /// The GPU was not opened, because it is cordoned. Its capacity is then that of another GPU of the
    /// same model, or zero.
    pub unopened: bool,
    pub mig: Option<Mig>,
    /// Those of a GPU in MIG mode, as NVML reads it. An inventory lists them in that GPU's place.
    pub mig_devices: Vec<Gpu>,
}

impl Gpu {
    pub fn label(&self) -> GpuLabel {
        GpuLabel {
            index: self.index,
            mig_index: self.mig.as_ref().map(|mig| mig.index),
        }
    }

    /// This GPU's UUID and, for a MIG device, its parent's.
    pub fn own_and_parents_uuid(&self) -> impl Iterator<Item = &GpuUuid> {
        [&self.uuid]
            .into_iter()
            .chain(self.mig.as_ref().map(|mig| &mig.parent))
    }

    /// The UUIDs under which a lease can hold its memory.
    pub fn uuids_of_its_memory(&self) -> impl Iterator<Item = &GpuUuid> {
        [&self.uuid]
            .into_iter()
            .chain(self.mig.iter().flat_map(|mig| &mig.siblings))
    }

    pub fn free(&self) -> Bytes {
        self.capacity - self.used
    }

    pub fn is_healthy(&self) -> bool {
        self.fault.is_none()
    }

    /// Of MIG devices, only those of a `+gfx` profile can.
    pub fn can_draw(&self) -> bool {
        self.mig.is_none() || self.name.contains("+gfx")
    }

    pub fn was_read(&self) -> bool {
        self.is_healthy() && !self.unopened
    }

    /// A GPU has none if it failed early, or if it was not opened and no other GPU is of its model.
    pub fn has_known_capacity(&self) -> bool {
        self.capacity > Bytes::ZERO
    }

    /// Whether the driver or the capping library can hold a share of it.
    pub fn can_enforce(&self) -> bool {
        self.hard_limit_ready || self.library_ready
    }

    pub fn why_no_hard_limit(&self) -> Fault {
        if let Some(obstacle) = &self.hard_limit_obstacle {
            return obstacle.clone();
        }
        // A node's report does not carry the reason.
        let reason = format!("GPU {} cannot have a hard limit", self.label());
        Fault::new(reason, "run tfgpu doctor on its host")
    }
}

/// How far apart two GPUs are. It is 0 for NVLink peers, and rises with their nearest PCIe ancestor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub indices: [u32; 2],
    pub distance: u8,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub driver_version: String,
    /// The newest CUDA that the driver runs, if it says.
    pub cuda_version: Option<CudaVersion>,
    /// How many GPUs the host has, whether or not they were read.
    pub count: usize,
    /// The UUIDs of them all. `None` if any is unknown.
    pub uuids: Option<Vec<GpuUuid>>,
    /// Whether NVML has the call that sets a hard limit.
    pub has_limit_call: bool,
    /// Whether a new cgroup can inherit the hard limit of one that has ended.
    pub limits_outlive_cgroups: bool,
    /// Whether the driver takes every process for the same one, as it does under gVisor.
    pub lumps_processes: bool,
    /// The GPUs that were read, in index order.
    pub gpus: Vec<Gpu>,
    pub links: Vec<Link>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_that_reports_more_use_than_capacity_has_nothing_free() {
        for (used, free) in [(0, 8000), (3000, 5000), (9000, 0)] {
            let gpu = Gpu {
                capacity: Bytes::mib(8000),
                used: Bytes::mib(used),
                ..Gpu::default()
            };
            assert_eq!(gpu.free(), Bytes::mib(free));
        }
    }

    #[test]
    fn an_unknown_obstacle_to_a_hard_limit_sends_the_admin_to_the_doctor() {
        let gpu = Gpu {
            index: 3,
            ..Gpu::default()
        };
        assert_eq!(
            gpu.why_no_hard_limit().to_string(),
            "GPU 3 cannot have a hard limit: run tfgpu doctor on its host"
        );
    }
}
