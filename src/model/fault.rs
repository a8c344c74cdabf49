//! Why a card, or the whole driver, cannot serve, and what to do about it.

use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

pub const RESET: &str = "end its jobs and run nvidia-smi --gpu-reset on it, or reboot";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub reason: String,
    pub remedy: String,
}

impl Fault {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            remedy: remedy.into(),
        }
    }

    pub fn stops_nvml(hangs: bool) -> Self {
        let reason = if hangs {
            "does not answer"
        } else {
            "makes NVML crash or fail"
        };
        Self::new(
            reason,
            "look for Xid errors in dmesg, then reset the GPU or reboot",
        )
    }

    pub fn needs_reset() -> Self {
        Self::new("needs a reset", RESET)
    }

    /// A call about one card failed. `wanted` is what it asked for.
    pub fn of_card(wanted: &str, error: &NvmlError) -> Self {
        match error {
            NvmlError::GpuLost => Self::new(
                "has fallen off the bus",
                "check its power and cooling, then reboot",
            ),
            NvmlError::ResetRequired => Self::needs_reset(),
            NvmlError::NoPermission | NvmlError::OperatingSystem => Self::new(
                "may not be opened by this user",
                "check the mode and group of /dev/nvidia*",
            ),
            NvmlError::FailedToLoadSymbol(_) => Self::new(
                format!("has a driver too old to report its {wanted}"),
                "install driver 510 or later",
            ),
            NvmlError::NotSupported if wanted == "memory" => Self::new(
                "reports no memory figure",
                "a GPU that shares system memory (Jetson, GB10) cannot be divided: use it without tfgpu",
            ),
            NvmlError::NotSupported if wanted == "device node" => Self::new(
                "has no device node, as under WSL2",
                "WSL2 cannot keep a container from a GPU: use tfgpu on a Linux host",
            ),
            other => Self::new(
                format!("did not report its {wanted} ({other})"),
                "run nvidia-smi, and look for Xid errors in dmesg",
            ),
        }
    }

    /// NVML could not start.
    pub fn of_driver(error: &NvmlError) -> Self {
        match error {
            NvmlError::DriverNotLoaded => Self::new(
                "the NVIDIA driver is not loaded",
                "run modprobe nvidia, or install the driver",
            ),
            NvmlError::LibRmVersionMismatch => Self::new(
                "the NVIDIA driver was upgraded, and the old kernel module is still loaded",
                "reboot; jobs that are running carry on until then",
            ),
            NvmlError::NoPermission | NvmlError::OperatingSystem => Self::new(
                "this user may not open the NVIDIA driver",
                "check the mode and group of /dev/nvidiactl",
            ),
            NvmlError::LibloadingError(_) | NvmlError::FailedToLoadSymbol(_) => Self::new(
                format!("NVML does not load ({error})"),
                "install NVIDIA driver 510 or later",
            ),
            other => Self::new(
                format!("NVML failed ({other})"),
                "run nvidia-smi, and look at dmesg",
            ),
        }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.reason, self.remedy)
    }
}
