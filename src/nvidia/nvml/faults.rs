//! What NVML's errors mean for a GPU or for the whole driver, and what to do about them.

use crate::host::logging::OrLog;
use crate::model::fault::Fault;
use nvml_wrapper::error::NvmlError;

pub const RESET: &str = "end its jobs and run nvidia-smi --gpu-reset on it, or reboot";

pub fn stops_nvml(hangs: bool) -> Fault {
    let reason = if hangs {
        "does not answer"
    } else {
        "makes NVML crash or fail"
    };
    Fault::new(
        reason,
        "look for Xid errors in dmesg, then reset the GPU or reboot",
    )
}

pub fn needs_reset() -> Fault {
    Fault::new("needs a reset", RESET)
}

pub fn no_memory_figure() -> Fault {
    Fault::new(
        "reports no memory figure",
        "a GPU that shares system memory (Jetson, GB10) cannot be divided: use it without tfgpu",
    )
}

pub fn no_device_node() -> Fault {
    Fault::new(
        "has no device node, as under WSL2",
        "WSL2 cannot keep a container from a GPU: use tfgpu on a Linux host",
    )
}

/// For a call that every usable GPU answers.
pub fn needed<T>(wanted: &str, answer: Result<T, NvmlError>) -> Result<T, Fault> {
    answer.map_err(|error| of_gpu(wanted, &error))
}

/// For a call that a healthy GPU need not support.
pub fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, Fault> {
    match answer {
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => {
            Err(of_gpu("state", &error))
        }
        Err(NvmlError::NotSupported) => Ok(None),
        answer => Ok(answer.or_log("make an optional NVML call")),
    }
}

/// A call about one GPU has failed. `wanted` is what the call asked for.
fn of_gpu(wanted: &str, error: &NvmlError) -> Fault {
    match error {
        NvmlError::GpuLost => Fault::new(
            "has fallen off the bus",
            "check its power and cooling, then reboot",
        ),
        NvmlError::ResetRequired => needs_reset(),
        NvmlError::NoPermission | NvmlError::OperatingSystem => Fault::new(
            "may not be opened by this user",
            "check the mode and group of /dev/nvidia*",
        ),
        NvmlError::FailedToLoadSymbol(_) => Fault::new(
            format!("has a driver too old to report its {wanted}"),
            "install driver 510 or later",
        ),
        other => Fault::new(
            format!("did not report its {wanted} ({other})"),
            "run nvidia-smi, and look for Xid errors in dmesg",
        ),
    }
}

/// NVML could not start.
pub fn of_driver(error: NvmlError) -> Fault {
    match error {
        NvmlError::DriverNotLoaded => Fault::new(
            "the NVIDIA driver is not loaded",
            "run modprobe nvidia, or install the driver",
        ),
        NvmlError::LibRmVersionMismatch => Fault::new(
            "the NVIDIA driver was upgraded, and the old kernel module is still loaded",
            "reboot. Jobs that are already running continue until then",
        ),
        NvmlError::NoPermission | NvmlError::OperatingSystem => Fault::new(
            "this user may not open the NVIDIA driver",
            "check the mode and group of /dev/nvidiactl",
        ),
        NvmlError::LibloadingError(_) | NvmlError::FailedToLoadSymbol(_) => Fault::new(
            format!("NVML does not load ({error})"),
            "install NVIDIA driver 510 or later",
        ),
        other => Fault::new(
            format!("NVML failed ({other})"),
            "run nvidia-smi, and look at dmesg",
        ),
    }
}
