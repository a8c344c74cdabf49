//! The NVML calls that limit a cgroup's memory on a GPU, from driver 615 on.

use super::query::QueryFailure;
use super::session::Session;
use crate::error::{self, Context, Error};
use crate::host::child::{Child, Sender, Silence};
use crate::host::logging::OrLog;
use crate::model::fault::Fault;
use crate::model::gpu::GpuUuid;
use crate::model::units::Bytes;
use crate::nvidia::driver::Driver;
use crate::nvidia::driver::roster::Listed;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_try};
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, CString, c_char, c_void};
use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

const SET_LIMITS: &[u8] = b"nvmlDeviceSetMemoryLimits_v1\0";
const GET_LIMITS: &[u8] = b"nvmlDeviceGetMemoryLimits_v1\0";
const UNLIMITED: Bytes = Bytes(u64::MAX);

/// Both calls take this. The one that sets a limit ignores `used`.
#[repr(C)]
struct MemoryLimits {
    cgroup: *const c_char,
    soft: u64,
    hard: u64,
    used: u64,
}

type LimitsCall = unsafe extern "C" fn(*mut c_void, *mut MemoryLimits) -> u32;

#[derive(Clone, Copy)]
pub enum Change {
    Set(Bytes),
    Clear,
}

/// Why a cgroup's limits could not be changed.
pub enum LimitFailure {
    /// The cgroup could not be given the controller.
    Controller(Error),
    /// NVML as a whole failed.
    Driver(Error),
    /// This is the first GPU that refused.
    Gpu { uuid: GpuUuid, why: String },
}

impl fmt::Display for LimitFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Controller(error) | Self::Driver(error) => error.fmt(f),
            Self::Gpu { uuid, why } => write!(f, "{why}, on {uuid}"),
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Message {
    Refused(Fault),
    Opened,
    Changed,
    Rejected(String),
}

/// Makes each change to `cgroup`, with the other GPUs hidden.
pub fn apply(
    driver: &Driver,
    timeout: Duration,
    cgroup: &Path,
    changes: &[(&GpuUuid, Change)],
) -> Result<(), LimitFailure> {
    let deadline = Instant::now() + timeout;
    let mut child = start(driver, timeout, cgroup, changes).map_err(LimitFailure::Driver)?;
    match child.receive(deadline) {
        Ok(Message::Refused(fault)) => return Err(LimitFailure::Driver(fault.into())),
        Err(silence) => {
            return Err(LimitFailure::Driver(
                QueryFailure::Silent(silence).error(timeout),
            ));
        }
        Ok(_) => {}
    }
    for (uuid, _) in changes {
        let why = match child.receive(deadline) {
            Ok(Message::Rejected(why)) => why,
            Err(Silence::Hung) => "NVML did not answer".into(),
            Err(Silence::Crashed) => "NVML crashed".into(),
            Ok(_) => continue,
        };
        let uuid = (*uuid).clone();
        return Err(LimitFailure::Gpu { uuid, why });
    }
    Ok(())
}

fn start(
    driver: &Driver,
    timeout: Duration,
    cgroup: &Path,
    changes: &[(&GpuUuid, Change)],
) -> error::Result<Child<Message>> {
    let cgroup = CString::new(cgroup.as_os_str().as_encoded_bytes()).context("name the cgroup")?;
    let others = others(driver.list_gpus(timeout)?, changes);
    Child::spawn(|send| make_changes(driver, &others, &cgroup, changes, send))
}

/// The child's work.
fn make_changes(
    driver: &Driver,
    others: &[Listed],
    cgroup: &CStr,
    changes: &[(&GpuUuid, Change)],
    send: Sender<Message>,
) {
    // If a sick GPU cannot be hidden, that shows as a timeout.
    driver
        .hide_gpus(others.iter().map(|gpu| gpu.minor))
        .or_log("hide the other GPUs from NVML");
    let session = match Session::open(&driver.nvml) {
        Ok(session) => session,
        Err(fault) => return send(&Message::Refused(fault)),
    };
    send(&Message::Opened);
    for (uuid, change) in changes {
        match session.change(uuid, cgroup, *change) {
            Ok(()) => send(&Message::Changed),
            Err(why) => send(&Message::Rejected(why)),
        }
    }
}

/// The GPUs that are certainly not among those to be changed.
fn others(mut roster: Vec<Listed>, changes: &[(&GpuUuid, Change)]) -> Vec<Listed> {
    let all_named = changes
        .iter()
        .all(|(uuid, _)| roster.iter().any(|gpu| gpu.uuid.as_ref() == Some(uuid)));
    roster.retain(|gpu| match &gpu.uuid {
        Some(uuid) => changes.iter().all(|(changed, _)| *changed != uuid),
        None => all_named,
    });
    roster
}

impl Session {
    /// Looks for the symbol, because for a cgroup with no limit every driver answers "not supported".
    pub fn has_limit_call(&self) -> bool {
        self.symbol(SET_LIMITS).is_ok()
    }

    fn change(&self, uuid: &GpuUuid, cgroup: &CStr, change: Change) -> Result<(), String> {
        let device = self
            .nvml
            .device_by_uuid(uuid.0.as_str())
            .map_err(|error| error.to_string())?;
        match change {
            Change::Set(bytes) => self.set(&device, cgroup, bytes),
            Change::Clear => self
                .clear(&device, cgroup)
                .map_err(|error| error.to_string()),
        }
    }

    fn set(&self, device: &Device, cgroup: &CStr, bytes: Bytes) -> Result<(), String> {
        // The limit would read back, and be gone as soon as this process closed the GPU.
        if device
            .is_in_persistent_mode()
            .or_log("read the persistence mode")
            != Some(true)
        {
            return Err("persistence mode is off".into());
        }
        self.limits(SET_LIMITS, device, cgroup, bytes)
            .map_err(|error| error.to_string())?;
        let found = self
            .limits(GET_LIMITS, device, cgroup, Bytes::ZERO)
            .map_err(|error| error.to_string())?;
        // The driver may round to its 2 MiB pages.
        if found.0.abs_diff(bytes.0) >= Bytes::mib(2).0 {
            return Err(format!(
                "{} bytes were set, and {} were read back",
                bytes.0, found.0
            ));
        }
        Ok(())
    }

    /// The driver never frees a cgroup's entry, so none is made for a cgroup that has no limit.
    fn clear(&self, device: &Device, cgroup: &CStr) -> Result<(), NvmlError> {
        match self.limits(GET_LIMITS, device, cgroup, Bytes::ZERO) {
            Ok(UNLIMITED) | Err(NvmlError::NotSupported | NvmlError::NotFound) => Ok(()),
            Ok(_) => self.limits(SET_LIMITS, device, cgroup, UNLIMITED).map(drop),
            Err(error) => Err(error),
        }
    }

    fn symbol(&self, name: &[u8]) -> Result<LimitsCall, NvmlError> {
        let library = self.raw.as_ref().ok_or(NvmlError::FunctionNotFound)?;
        // SAFETY: both names that are passed have this type in nvml.h.
        let symbol = unsafe { library.get::<LimitsCall>(name) };
        Ok(*symbol.or(Err(NvmlError::FunctionNotFound))?)
    }

    /// Returns the hard limit as the call left it.
    fn limits(
        &self,
        name: &[u8],
        device: &Device,
        cgroup: &CStr,
        hard: Bytes,
    ) -> Result<Bytes, NvmlError> {
        // A soft limit would stay on the parent cgroups after the container ends.
        let mut limits = MemoryLimits {
            cgroup: cgroup.as_ptr(),
            soft: 0,
            hard: hard.0,
            used: 0,
        };
        let call = self.symbol(name)?;
        // SAFETY: the handle is NVML's own, and `limits` and its string outlive the call.
        nvml_try(unsafe { call(device.handle().cast(), &raw mut limits) })?;
        Ok(Bytes(limits.hard))
    }
}
