//! The ways in which a simulated GPU or driver can differ from a plain, healthy one.

use std::fmt;
use std::time::Duration;

/// NVML's return codes, from `nvml.h`.
pub mod nvml {
    pub const NOT_SUPPORTED: i32 = 3;
    pub const NO_PERMISSION: i32 = 4;
    pub const DRIVER_NOT_LOADED: i32 = 9;
    pub const FUNCTION_NOT_FOUND: i32 = 13;
    pub const GPU_IS_LOST: i32 = 15;
    pub const RESET_REQUIRED: i32 = 16;
    pub const VERSION_MISMATCH: i32 = 18;
    pub const UNKNOWN: i32 = 999;
}

/// CUDA's return codes, from `cuda.h`.
pub mod cuda {
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const NO_DEVICE: i32 = 100;
    pub const NOT_SUPPORTED: i32 = 801;
    pub const SYSTEM_NOT_READY: i32 = 802;
}

/// What the driver says that a GPU needs.
#[derive(Clone, Copy, Debug)]
pub enum Recovery {
    GpuReset = 1,
    NodeReboot = 2,
    DrainP2p = 3,
    DrainAndReset = 4,
    RecoverImexDomain = 5,
    BusReset = 6,
    SystemReboot = 7,
    /// An action that a later driver might add.
    Unknown = 8,
}

/// How far a GPU has come in joining the NVLink fabric.
#[derive(Clone, Copy, Debug)]
pub enum Fabric {
    Unsupported = 0,
    NotStarted = 1,
    InProgress = 2,
    Completed = 3,
}

/// A line of a scenario. See `tests/stand-in/scenario.h`.
///
/// A call is named by any part of its name, such as `Memory` for `nvmlDeviceGetMemoryInfo_v2`.
/// The call `open` is the opening of a GPU's node.
#[derive(Clone, Debug)]
pub enum Quirk {
    /// The call returns this code.
    Fails(&'static str, i32),
    Crashes(&'static str),
    Hangs(&'static str),
    /// The call takes this many milliseconds.
    TakesMs(&'static str, u32),

    // These apply to the whole driver.
    /// Every call is logged, for `Host::nvml_calls`.
    LogsCalls,
    DriverVersion(String),
    /// The newest CUDA that the driver runs, as NVML gives it: 12020 for 12.2.
    CudaVersion(u32),
    /// The cgroup controller that caps go through: `misc` or `dmem`.
    CapsThrough(&'static str),
    /// CUDA is broken in this way.
    Defect(&'static str),
    /// NVML lists everything as PID 1.
    Gvisor,

    // These apply to one GPU.
    MigMode,
    /// It is this many percent busy, and the driver has no sample of any process.
    Utilization(u32),
    /// A process computes between these times after boot. A sample shows that only if it falls between them.
    Burst {
        pid: u32,
        from: Duration,
        until: Duration,
    },
    /// The stamps of its samples are this many seconds ahead of the clock.
    StampsAreAhead(u64),
    ProhibitedMode,
    ExclusiveMode,
    NoPersistenceMode,
    /// Without persistence mode, it takes this many milliseconds to start if no process has it open.
    BootsInMs(u32),
    /// And then this many to join its fabric.
    ProbesInMs(u32),
    Needs(Recovery),
    RemapFailed,
    RemapPending,
    RetirePending,
    EccErrors(u32),
    FabricState(Fabric),
    /// The return code with which joining the fabric ended.
    FabricStatus(i32),
    /// All the GPUs with this quirk are NVLink peers.
    OnNvLink,
    /// All the GPUs with this quirk are behind one PCIe bridge.
    OnSharedBridge,
    /// A cap reads back as this many bytes off.
    CapIsOffBy(u64),
    /// NVML lists this process, but has no figure for its memory.
    UnmeasuredProcess(u32),
    /// A process that only draws, such as an X server.
    GraphicsProcess {
        pid: u32,
        mib: u64,
    },
}

impl fmt::Display for Quirk {
    fn fmt(&self, line: &mut fmt::Formatter) -> fmt::Result {
        const CRASH: i32 = -1;
        const TEN_MINUTES_IN_MS: u32 = 600_000;
        const VALUE_NOT_AVAILABLE: u64 = u64::MAX;
        match self {
            Self::Fails(call, code) => write!(line, "fail {call} {code}"),
            Self::Crashes(call) => write!(line, "fail {call} {CRASH}"),
            Self::Hangs(call) => write!(line, "delay {call} {TEN_MINUTES_IN_MS}"),
            Self::TakesMs(call, milliseconds) => write!(line, "delay {call} {milliseconds}"),
            Self::LogsCalls => write!(line, "log"),
            Self::DriverVersion(version) => write!(line, "driver {version}"),
            Self::CudaVersion(number) => write!(line, "cuda {number}"),
            Self::CapsThrough(controller) => write!(line, "memacct {controller}"),
            Self::Defect(name) => write!(line, "defect {name}"),
            Self::Utilization(percent) => write!(line, "utilization {percent}"),
            Self::Burst { pid, from, until } => {
                write!(
                    line,
                    "burst {pid} {} {}",
                    from.as_micros(),
                    until.as_micros()
                )
            }
            Self::StampsAreAhead(seconds) => write!(line, "stamp_error {seconds}"),
            Self::Gvisor => write!(line, "gvisor"),
            Self::BootsInMs(time) => write!(line, "boot_time {time}"),
            Self::ProbesInMs(time) => write!(line, "probe_time {time}"),
            Self::MigMode => write!(line, "mig 1"),
            Self::ProhibitedMode => write!(line, "mode 2"),
            Self::ExclusiveMode => write!(line, "mode 3"),
            Self::NoPersistenceMode => write!(line, "persistent 0"),
            Self::Needs(action) => write!(line, "recovery {}", *action as u8),
            Self::RemapFailed => write!(line, "remap_failed 1"),
            Self::RemapPending => write!(line, "remap_pending 1"),
            Self::RetirePending => write!(line, "retire_pending 1"),
            Self::EccErrors(count) => write!(line, "ecc_errors {count}"),
            Self::FabricState(state) => write!(line, "fabric_state {}", *state as u8),
            Self::FabricStatus(code) => write!(line, "fabric_status {code}"),
            Self::OnNvLink => write!(line, "island 1"),
            Self::OnSharedBridge => write!(line, "bridge 1"),
            Self::CapIsOffBy(bytes) => write!(line, "cap_error {bytes}"),
            Self::UnmeasuredProcess(pid) => write!(line, "process {pid} {VALUE_NOT_AVAILABLE}"),
            Self::GraphicsProcess { pid, mib } => {
                write!(line, "graphics {pid} {}", mib * super::MIB)
            }
        }
    }
}
