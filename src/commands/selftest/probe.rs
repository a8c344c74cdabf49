//! `tfgpu selftest-probe`, which the self-test runs as its children.

use crate::commands::config_file::ConfigFile;
use crate::commands::first_use::{self, Question};
use crate::commands::output::{self, Exit};
use crate::error::Result;
use crate::model::units::Bytes;
use crate::selftest::Setup;
use crate::selftest::probe::{Parent, compute, gpus, memory, names, namespace, runtime, sandbox};
use crate::selftest::protocol::Kind;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use std::path::PathBuf;
use strum::VariantArray;

#[derive(clap::Subcommand)]
pub enum Probe {
    /// Runs `kernel` with only the env, mounts and nodes of an OCI spec
    Confined { spec: PathBuf },
    /// Runs a kernel, and lists the GPUs that CUDA sees
    Kernel,
    /// Computes for a while
    Spin,
    /// Lists the GPUs that CUDA sees, and makes no context
    CudaGpus,
    /// Names the GPU that NVML numbers 0
    FirstInNvml,
    /// Says how large CUDA and NVML find a GPU
    Size { uuid: String },
    /// Keeps the GPUs open, except those with these minors, until standard input ends
    Awake { hidden: Vec<u32> },
    /// Allocates memory, and holds it until standard input ends
    Hold,
    /// Joins a cgroup, and allocates under and over its hard limit
    HardLimit { cgroup: PathBuf, bytes: u64 },
    /// Allocates until refused, and holds the memory until standard input ends
    Fill { kind: Kind },
    /// Allocates until refused, and again when standard input ends
    FillTwice,
    /// Checks that each wrapped name leads to tfgpu's library, and not to this one
    Names { real: PathBuf },
    /// Runs `first-process` in a new PID namespace
    Namespace { uuid: String },
    /// Allocates until refused, and asks NVML about itself
    FirstProcess { uuid: String },
    /// Gives the file of the first of these CUDA runtimes that suits the driver
    FindRuntime { names: Vec<PathBuf> },
    /// Allocates until refused through this CUDA runtime
    Runtime { library: PathBuf },
    /// Answers a session's libraries as `tfgpu first-use` does, but with no need for a proof
    FirstUse {
        #[arg(long)]
        cap_dir: Option<PathBuf>,
        question: Question,
    },
}

impl ValueEnum for Kind {
    fn value_variants<'a>() -> &'a [Self] {
        Self::VARIANTS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name()))
    }
}

pub fn run(probe: &Probe, file: &ConfigFile) -> Result<Exit> {
    let parent = Parent {
        print: output::print,
    };
    match probe {
        Probe::Confined { spec } => parent.answer(sandbox::enter(spec)),
        Probe::Kernel => parent.answer(compute::squares()),
        Probe::Spin => compute::spin(&parent),
        Probe::CudaGpus => parent.answer(gpus::in_cuda()),
        Probe::FirstInNvml => parent.answer(gpus::first_in_nvml()),
        Probe::Size { uuid } => parent.answer(gpus::sizes(uuid)),
        Probe::Awake { hidden } => gpus::keep_open(&parent, &file.load()?, hidden),
        Probe::Hold => memory::hold_block(&parent),
        Probe::HardLimit { cgroup, bytes } => {
            let config = file.load()?;
            parent.answer(memory::under_hard_limit(&config, cgroup, Bytes(*bytes)))
        }
        Probe::Fill { kind } => parent.answer_and_wait(memory::fill_with(*kind)),
        Probe::FillTwice => memory::fill_twice(&parent),
        Probe::Names { real } => parent.answer(names::count_wrapped(real)),
        Probe::Namespace { uuid } => namespace::enter(&parent, uuid),
        Probe::FirstProcess { uuid } => parent.answer(namespace::fill(uuid)),
        Probe::FindRuntime { names } => parent.answer(runtime::find(names)),
        Probe::FirstUse { cap_dir, question } => {
            let config = Setup::new(file.load()?, None).with_library(cap_dir.clone());
            output::print(first_use::answer(*question, Ok(config)) + first_use::LAST_LINE)
        }
        Probe::Runtime { library } => parent.answer(runtime::fill(library)),
    }?;
    Ok(Exit::Success)
}
