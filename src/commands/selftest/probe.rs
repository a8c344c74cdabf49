//! What the self-test runs in its children, as `tfgpu selftest-probe …`. Each prints one answer.

use super::cuda::Cuda;
use super::runner::ANSWER;
use crate::host::config::Config;
use crate::host::gpus::Hardware;
use crate::host::nvml::query::Scope;
use crate::model::gpu::GpuUuid;
use crate::model::units::Bytes;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const COMMAND: &str = "selftest-probe";
/// What a probe allocates within its share.
pub const BLOCK: Bytes = Bytes::mib(512);

#[derive(clap::Subcommand)]
pub enum Probe {
    /// Runs `kernel` with only the env, mounts and nodes of an OCI spec
    Confined { spec: PathBuf },
    /// Runs a kernel, and lists the GPUs that CUDA sees
    Kernel,
    /// Allocates memory, and holds it until standard input ends
    Hold,
    /// Joins a cgroup, and allocates under and over its cap
    Capped { cgroup: PathBuf, cap: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct UnderCap {
    pub cuda_total: Bytes,
    pub nvml_capacities: Vec<(GpuUuid, Bytes)>,
    pub exceeded: bool,
}

impl Probe {
    pub fn run(&self, config: Option<&Path>) -> crate::error::Result<()> {
        match self {
            Self::Confined { spec } => answer(super::container::enter(spec)),
            Self::Kernel => answer(kernel().map(super::container::Sight::Gpus)),
            Self::Capped { cgroup, cap } => answer(capped(config, cgroup, Bytes(*cap))),
            Self::Hold => {
                answer(allocate_block().map(drop))?;
                let _ = std::io::stdin().read_line(&mut String::new());
                Ok(())
            }
        }
    }
}

fn answer<T: Serialize>(outcome: Result<T, String>) -> crate::error::Result<()> {
    crate::commands::output::stdout(format!("{ANSWER} {}\n", serde_json::json!(outcome)))
}

fn kernel() -> Result<Vec<GpuUuid>, String> {
    const THREADS: u16 = 256;
    let cuda = Cuda::start()?;
    cuda.use_first_gpu()?;
    let squares = cuda.run_kernel(include_str!("squares.ptx"), c"squares", THREADS)?;
    match (0..)
        .zip(squares)
        .find(|(number, square)| number * number != *square)
    {
        Some((number, wrong)) => Err(format!("the kernel gave {wrong} as the square of {number}")),
        None => cuda.gpus(),
    }
}

fn allocate_block() -> Result<Cuda, String> {
    let cuda = Cuda::start()?;
    cuda.use_first_gpu()?;
    cuda.allocate(BLOCK)?;
    Ok(cuda)
}

fn capped(config: Option<&Path>, cgroup: &Path, cap: Bytes) -> Result<UnderCap, String> {
    let joined = std::fs::write(cgroup.join("cgroup.procs"), std::process::id().to_string());
    joined.map_err(|error| format!("cannot join {}: {error}", cgroup.display()))?;
    // Reading NVML forks, so it comes before CUDA starts its threads.
    let scope = Scope {
        for_request: true,
        ..Scope::default()
    };
    let inventory =
        Config::load(config).and_then(|config| Hardware::find(&config)?.inventory(&config, scope));
    let gpus = inventory.map_err(|error| error.message())?.gpus;

    let cuda = allocate_block()?;
    Ok(UnderCap {
        cuda_total: cuda.total_memory()?,
        nvml_capacities: gpus
            .into_iter()
            .map(|gpu| (gpu.uuid, gpu.capacity))
            .collect(),
        exceeded: cuda.try_allocate(cap - BLOCK + Bytes::mib(2))?.is_some(),
    })
}
