//! The steps that prove the capping library on this host's driver. Each file has a step, and its probe.

mod kinds;
mod loader;
mod names;
mod namespace;
mod runtime;
pub mod runtime_files;
pub mod saving;
mod sharing;
mod size;

pub use size::open_nvml;

use super::bench::Bench;
use super::cuda::Kind;
use super::findings::Findings;
use super::probe::{answer, wait};
use super::{Trial, numbers};
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::model::rules::Enforce;
use crate::nvidia::cap_library::CapLibrary;
use std::path::{Path, PathBuf};

const NAMES: &str = "cap-names";
const SIZE: &str = "cap-size";
const KINDS: &str = "cap-kinds";
const SHARED: &str = "cap-shared";
const NAMESPACE: &str = "cap-pidns";
const NUMBERS: &str = "cap-number";
const RUNTIME: &str = "cap-cudart";
const LOADER: &str = "cap-loader";
pub const SAVE: &str = "cap-save";
pub const STEPS: [&str; 8] = [
    NAMES, SIZE, KINDS, SHARED, NAMESPACE, NUMBERS, RUNTIME, LOADER,
];

/// A host that allows no namespaces runs no containers, and one with no framework has no use for the loader.
pub fn is_needed_for_proof(step: &str) -> bool {
    STEPS.contains(&step) && ![NAMESPACE, LOADER].contains(&step)
}

#[derive(clap::Subcommand)]
pub enum Probe {
    /// Checks that each wrapped name leads to tfgpu's library, and not to this one
    Names { real: PathBuf },
    /// Says how large CUDA and NVML find a GPU
    Size { uuid: String },
    /// Allocates until refused, and holds the memory until standard input ends
    Fill { kind: Kind },
    /// Allocates until refused, and again when standard input ends
    FillTwice,
    /// Runs `first-process` in a new PID namespace
    Namespace { uuid: String },
    /// Allocates until refused, and asks NVML about itself
    FirstProcess { uuid: String },
    /// Gives the file of the first of these CUDA runtimes that suits the driver
    FindRuntime { names: Vec<PathBuf> },
    /// Allocates until refused through this CUDA runtime
    Runtime { library: PathBuf },
}

impl Probe {
    pub fn run(&self) -> Result<()> {
        match self {
            Self::Names { real } => answer(names::probe(real)),
            Self::Size { uuid } => answer(size::probe(uuid)),
            Self::Fill { kind } => {
                answer(kinds::probe(*kind))?;
                wait();
                Ok(())
            }
            Self::FillTwice => sharing::probe(),
            Self::Namespace { uuid } => namespace::enter(uuid),
            Self::FirstProcess { uuid } => answer(namespace::probe(uuid)),
            Self::Runtime { library } => answer(runtime::probe(library)),
            Self::FindRuntime { names } => answer(runtime_files::probe(names)),
        }
    }
}

/// `plain` is the bench of the earlier steps.
pub fn run_steps(
    trial: &Trial,
    config: &Config,
    plain: &Bench,
    findings: &mut Findings,
) -> Result<()> {
    if config.enforce == Enforce::Off && !trial.save {
        return findings.skip(&STEPS, "enforce is off");
    }
    if !findings.has_passed("memory") {
        return findings.skip(&STEPS, "the memory step has not passed");
    }
    let driver_version = &plain.driver_version;
    let scratch = tempfile::tempdir().context("make a directory for the capping library")?;
    let config = with_library(trial, config, driver_version, scratch.path());
    let bench = match capped_bench(plain, &config) {
        Ok(bench) => bench,
        Err(error) => return findings.skip(&STEPS, &error.first_line()),
    };
    findings.add(NAMES, names::check(&bench, driver_version))?;
    findings.add(SIZE, size::check(&bench))?;
    findings.add(KINDS, kinds::check(&bench))?;
    findings.add(SHARED, sharing::check(&bench))?;
    findings.add(NAMESPACE, namespace::check(&bench))?;
    findings.add(NUMBERS, numbers::check_translation(&bench))?;
    let outcome = runtime::check(&bench, trial, findings);
    findings.add(RUNTIME, outcome)?;
    let outcome = loader::check(&bench, trial, findings);
    findings.add(LOADER, outcome)
}

/// Only `--save` leaves files on the host, so any user can run the steps.
fn with_library(trial: &Trial, config: &Config, driver_version: &str, scratch: &Path) -> Config {
    let mut config = config.clone();
    config.enforce = Enforce::Library;
    if !trial.save && !CapLibrary::of(&config, driver_version).is_written() {
        config.cap_dir = Some(scratch.to_owned());
    }
    config
}

fn capped_bench<'a>(plain: &Bench<'a>, config: &'a Config) -> Result<Bench<'a>> {
    CapLibrary::of(config, &plain.driver_version).prepare(&plain.driver)?;
    plain.for_two_processes(config)
}
