//! The host's GPUs, as NVML reports them.

pub use super::fault::Fault;

use super::units::Bytes;
use serde::{Deserialize, Serialize};
use std::fmt;

/// A GPU's only lasting name: its NVML index, device minor and CUDA ordinal are three other numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuUuid(pub String);

impl fmt::Display for GpuUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuProcess {
    pub pid: u32,
    /// `None` where the driver does not say.
    pub used: Option<Bytes>,
    /// Whether it has a CUDA context. An X server only draws.
    #[serde(default)]
    pub computes: bool,
}

/// A card with a `fault` has only the fields that could be read before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub index: u32,
    pub uuid: GpuUuid,
    pub name: String,
    pub minor: u32,
    /// Such as `0000:3b:00.0`, so that text order is PCI order.
    pub pci: Option<String>,
    /// Total less what the driver reserves.
    pub capacity: Bytes,
    pub used: Bytes,
    pub utilization: Option<u32>,
    pub exclusive: bool,
    pub persistent: Option<bool>,
    /// Whether a container that root starts would get a hard limit on it.
    pub cappable: bool,
    /// Why the driver cannot cap memory on it, whatever `enforce` says.
    #[serde(skip)]
    pub uncappable: Option<Fault>,
    /// `None` where the driver does not list them.
    pub processes: Option<Vec<GpuProcess>>,
    pub fault: Option<Fault>,
    /// It is cordoned and so was not opened. Its capacity is a like GPU's, or zero.
    #[serde(skip)]
    pub unopened: bool,
}

impl Gpu {
    pub fn free(&self) -> Bytes {
        self.capacity - self.used
    }
}

/// How far apart two cards are: 0 for NVLink peers, then rising with their nearest PCIe ancestor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub indices: [u32; 2],
    pub distance: u8,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub driver_version: String,
    /// How many the host has, read or not.
    pub count: u32,
    /// Of them all, unless one does not tell its own.
    pub uuids: Option<Vec<GpuUuid>>,
    /// Whether NVML has the call that sets a hard limit.
    pub has_cap_call: bool,
    /// Whether a new cgroup can start with the hard limit of one that has ended.
    pub caps_outlive_cgroups: bool,
    /// In index order.
    pub gpus: Vec<Gpu>,
    pub links: Vec<Link>,
}
