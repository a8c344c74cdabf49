//! What the self-test runs in its children, as `tfgpu selftest-probe …`. Each prints one answer.

use super::cuda::Cuda;
use super::runner::ANSWER;
use super::sandbox::{self, Sight};
use super::{awake, busy, library, numbers};
use crate::commands::config_file::ConfigFile;
use crate::commands::output::{self, Exit};
use crate::error;
use crate::host::logging::OrLog;
use crate::host::programs;
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::units::Bytes;
use crate::nvidia::driver::Driver;
use crate::nvidia::gpus::{MayChange, Scope};
use crate::state::reader::Reader;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::Command;

pub const COMMAND: &str = "selftest-probe";
/// What a probe allocates within its share.
pub const BLOCK: Bytes = Bytes::mib(512);

#[derive(clap::Subcommand)]
pub enum Probe {
    /// Runs `kernel` with only the env, mounts and nodes of an OCI spec
    Confined { spec: PathBuf },
    /// Runs a kernel, and lists the GPUs that CUDA sees
    Kernel,
    /// Lists the GPUs that CUDA sees, and makes no context
    CudaGpus,
    /// Names the GPU that NVML numbers 0
    FirstInNvml,
    /// Computes for a while
    Spin,
    /// Keeps the GPUs open, except those with these minors, until standard input ends
    Awake { hidden: Vec<u32> },
    /// Allocates memory, and holds it until standard input ends
    Hold,
    /// Joins a cgroup, and allocates under and over its cap
    Capped { cgroup: PathBuf, cap: u64 },
    #[command(flatten)]
    Library(library::Probe),
}

#[derive(Serialize, Deserialize)]
pub struct UnderCap {
    pub cuda_total: Bytes,
    pub nvml_capacities: Vec<(GpuUuid, Bytes)>,
    pub exceeded: bool,
}

impl Probe {
    pub fn run(&self, file: &ConfigFile) -> error::Result<Exit> {
        match self {
            Self::Confined { spec } => answer(sandbox::enter(spec))?,
            Self::Kernel => answer(kernel().map(Sight::Gpus))?,
            Self::Capped { cgroup, cap } => answer(capped(file, cgroup, Bytes(*cap)))?,
            Self::CudaGpus => answer(numbers::cuda_gpus())?,
            Self::FirstInNvml => answer(numbers::first_in_nvml())?,
            Self::Spin => busy::probe()?,
            Self::Awake { hidden } => awake::probe(file, hidden)?,
            Self::Hold => {
                answer(allocate_block().map(drop))?;
                wait();
            }
            Self::Library(probe) => probe.run()?,
        }
        Ok(Exit::Success)
    }
}

/// This program as a probe, which finds CUDA beside NVML.
pub(super) fn command(
    driver: &Driver,
    config_file: Option<&Path>,
    name: &str,
) -> error::Result<Command> {
    let mut command = Command::new(programs::own_path()?);
    if let Some(file) = config_file {
        command.arg("--config").arg(file);
    }
    command
        .args([COMMAND, name])
        .env("LD_LIBRARY_PATH", driver.library_folder());
    Ok(command)
}

/// Returns when the self-test resumes this probe, or has ended.
pub(super) fn wait() {
    std::io::stdin()
        .read_line(&mut String::new())
        .or_log("wait for the self-test");
}

pub(super) fn answer<T: Serialize>(outcome: Result<T, String>) -> error::Result<()> {
    output::print(format!("{ANSWER} {}\n", serde_json::json!(outcome)))
}

fn kernel() -> Result<Vec<GpuUuid>, String> {
    const THREADS: u16 = 256;
    let cuda = Cuda::on_first_gpu()?;
    let squares = cuda.run_kernel(
        cuda.load_kernel(include_str!("squares.ptx"), c"squares")?,
        THREADS,
    )?;
    match (0..)
        .zip(squares)
        .find(|(number, square)| number * number != *square)
    {
        Some((number, wrong)) => Err(format!("the kernel gave {wrong} as the square of {number}")),
        None => cuda.gpus(),
    }
}

fn allocate_block() -> Result<Cuda, String> {
    let cuda = Cuda::on_first_gpu()?;
    cuda.allocate(BLOCK)?;
    Ok(cuda)
}

fn capped(file: &ConfigFile, cgroup: &Path, cap: Bytes) -> Result<UnderCap, String> {
    let joined = std::fs::write(cgroup.join("cgroup.procs"), std::process::id().to_string());
    joined.map_err(|error| format!("cannot join {}: {error}", cgroup.display()))?;
    // Reading NVML forks, so it comes before CUDA starts its threads.
    let gpus = read_gpus(file).map_err(|error| error.to_string())?;

    let cuda = allocate_block()?;
    Ok(UnderCap {
        cuda_total: cuda.memory()?.total,
        nvml_capacities: gpus
            .into_iter()
            .map(|gpu| (gpu.uuid, gpu.capacity))
            .collect(),
        exceeded: cuda.try_allocate(cap - BLOCK + Bytes::mib(2))?.is_some(),
    })
}

fn read_gpus(file: &ConfigFile) -> error::Result<Vec<Gpu>> {
    let scope = Scope {
        thorough: false,
        ..Scope::status(MayChange::OwnFiles)
    };
    Ok(Reader::new(&file.load()?)?.inventory(scope)?.gpus)
}
