//! What `selftest --json` says about the host, so that someone who cannot log in there can explain a failure.

use crate::host::config::Config;
use crate::host::users::Identity;
use crate::model::gpu::Gpu;
use crate::model::rules::ContextReserve;
use crate::model::units::Bytes;
use crate::nvidia::cap_library;
use crate::nvidia::driver::Driver;
use nix::sys::utsname::uname;
use serde::Serialize;
use std::fs;

#[derive(Default, Serialize)]
pub struct HostFacts {
    tfgpu: &'static str,
    library: &'static str,
    system: Option<String>,
    kernel: Option<String>,
    architecture: &'static str,
    gvisor: bool,
    /// Whether the kernel module is NVIDIA's open one.
    open_module: Option<bool>,
    root: bool,
    enforce: String,
    context_reserve: String,
    nvml_timeout_seconds: f64,
}

impl HostFacts {
    pub fn read(config: &Config) -> Self {
        let driver = Driver::find(&config.driver_root).ok();
        let module = driver
            .as_ref()
            .map(|driver| driver.module_folder().join("version"));
        let module = module.and_then(|path| fs::read_to_string(path).ok());
        Self {
            tfgpu: env!("CARGO_PKG_VERSION"),
            library: cap_library::HASH,
            system: system_name(),
            kernel: uname()
                .ok()
                .map(|names| names.release().to_string_lossy().into_owned()),
            architecture: std::env::consts::ARCH,
            gvisor: driver.is_some_and(|driver| driver.is_behind_gvisor()),
            open_module: module.map(|text| text.contains("Open Kernel Module")),
            root: Identity::current().is_root(),
            enforce: format!("{:?}", config.enforce).to_lowercase(),
            context_reserve: match config.context_reserve {
                ContextReserve::Auto => "auto".into(),
                ContextReserve::Fixed(bytes) => bytes.to_string(),
            },
            nvml_timeout_seconds: config.nvml_timeout.as_secs_f64(),
        }
    }
}

fn system_name() -> Option<String> {
    let release = fs::read_to_string("/etc/os-release").ok()?;
    let name = release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(name.trim_matches('"').to_owned())
}

#[derive(Serialize)]
pub struct GpuFacts {
    index: u32,
    name: String,
    capacity_bytes: Bytes,
    used_bytes: Bytes,
    persistent: Option<bool>,
    exclusive: bool,
    mig: bool,
    /// How many processes NVML lists, if it lists them.
    processes: Option<usize>,
    fault: Option<String>,
}

impl GpuFacts {
    pub fn of(gpu: &Gpu) -> Self {
        let fault = gpu.fault.as_ref().or(gpu.warning.as_ref());
        Self {
            index: gpu.index,
            name: gpu.name.clone(),
            capacity_bytes: gpu.capacity,
            used_bytes: gpu.used,
            persistent: gpu.persistent,
            exclusive: gpu.exclusive,
            mig: gpu.mig.is_some(),
            processes: gpu.processes.as_ref().map(Vec::len),
            fault: fault.map(|fault| fault.reason.clone()),
        }
    }
}
