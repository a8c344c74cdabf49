//! The parent's side of the self-test: the steps, which start probes and judge their answers, and their order.

pub mod busy;
mod container;
mod frameworks;
mod hard_limit;
mod inventory;
pub mod library;
mod memory;
mod numbers;

use super::awake;
use super::bench::{Bench, Choices};
use super::facts::{GpuFacts, HostFacts};
use super::findings::{Findings, Outcome};
use super::setup::Setup;
use super::step_names::{BUSY, CONTAINER, FRAMEWORKS, HARD_LIMIT, INVENTORY, MEMORY, SAVE};
use crate::error::Result;
use crate::host::config::Config;
use crate::model::gpu::{Gpu, Inventory};
use crate::nvidia::cap_library::CapLibrary;
use crate::nvidia::cap_library::session::Session;
use crate::text::join;
use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

/// What one run of the steps is to do.
pub struct Trial<'a> {
    pub save: bool,
    pub cuda_runtime: Option<&'a Path>,
    /// The command line of the Python whose frameworks are tested, which is empty for the default Python.
    /// With `None`, no framework is tested.
    pub python: Option<&'a [OsString]>,
    /// The only model of GPU that may be tested.
    pub model: Option<&'a str>,
}

pub fn run(trial: &Trial, setup: &Setup, findings: &mut Findings) -> Result<()> {
    let config = &setup.config;
    if trial.save {
        library::saving::check_can_save(config)?;
    }
    findings.report.host = HostFacts::read(config);
    let start = Instant::now();
    let _awake = awake::keep(setup);
    let nvml_time = start.elapsed();
    let inventory = match inventory::read(config) {
        Ok(inventory) => inventory,
        Err(error) => {
            findings.add(INVENTORY, Err(error))?;
            return findings.skip_the_rest("no GPU could be read");
        }
    };
    findings.report.nvml_seconds = Some(nvml_time.as_secs_f64());
    findings.report.driver = Some(inventory.driver_version.clone());
    findings.report.cuda = inventory.cuda_version.map(|version| version.to_string());
    findings.report.gpus = inventory.gpus.iter().map(GpuFacts::of).collect();
    findings.add(INVENTORY, inventory::check(config, &inventory))?;

    let advisory = setup.without_enforcement();
    let choices = choices_of_gpu(trial, config, &inventory);
    let bench = match Bench::new(
        &advisory,
        setup.config_file,
        &inventory.driver_version,
        &choices,
        findings.audience,
    ) {
        Ok(bench) => bench,
        Err(error) => return findings.skip_the_rest(&error.first_line()),
    };
    findings.set_gpu(&bench.gpu);
    // This step comes first, because the first CUDA program after boot may be what makes the UVM nodes.
    let memory = check_memory(&bench, nvml_time, findings);
    findings.add(MEMORY, memory)?;
    findings.add(CONTAINER, container::check(&bench))?;
    findings.add(HARD_LIMIT, hard_limit::check(&bench, config.enforce))?;
    if findings.has_passed(MEMORY) {
        findings.add(BUSY, busy::check(&bench, trial.save))?;
    } else {
        findings.skip(&[BUSY], "the memory step has not passed")?;
    }
    if let Some(python) = trial.python {
        for framework in FRAMEWORKS {
            findings.add(framework, frameworks::check(&bench, python, framework))?;
        }
    }
    library::run_steps(trial, config, &bench, findings)?;
    if trial.save {
        let saved = library::saving::save(config, &bench, findings);
        let renewed = Session::renew(config);
        findings.add(SAVE, saved.and_then(|saved| renewed.map(|()| saved)))?;
    }
    Ok(())
}

/// A proof is for one model, so `--save` turns to a model that has none. Then any GPU but the first is
/// best, because a mistake in numbering would give the first too.
fn choices_of_gpu(trial: &Trial, config: &Config, inventory: &Inventory) -> Choices {
    let listed = |gpus: &[&Gpu]| join(gpus.iter().map(|gpu| &gpu.uuid), " ");
    let mut gpus = testable_gpus(inventory);
    let mut otherwise = "all".to_owned();
    if let Some(model) = trial.model {
        gpus.retain(|gpu| gpu.name == model);
        otherwise = listed(&gpus);
    }
    let proved = CapLibrary::of(config, &inventory.driver_version)
        .proof()
        .models;
    if trial.save && gpus.iter().any(|gpu| !proved.contains(&gpu.name)) {
        gpus.retain(|gpu| !proved.contains(&gpu.name));
    }
    if gpus.len() > 1 {
        gpus.remove(0);
    }
    let preferred = if gpus.is_empty() {
        None
    } else {
        Some(listed(&gpus))
    };
    Choices {
        preferred,
        otherwise,
    }
}

pub fn testable_gpus(inventory: &Inventory) -> Vec<&Gpu> {
    let gpus = inventory.gpus.iter();
    gpus.filter(|gpu| gpu.was_read() && gpu.mig.is_none())
        .collect()
}

fn check_memory(bench: &Bench, nvml_time: Duration, findings: &mut Findings) -> Result<Outcome> {
    let context = memory::check(bench)?;
    findings.report.context_bytes = Some(context.bytes);
    let how = match context.gauge {
        memory::Gauge::Processes => "a lease's memory is counted and returned",
        memory::Gauge::QuietGpu | memory::Gauge::SharedGpu => {
            "NVML cannot tell processes apart here, but the GPU's total shows a lease's memory come and go"
        }
    };
    Ok(Outcome::Passed(format!(
        "{how}; a context on the {} takes {}MiB, and NVML takes {} ms",
        bench.gpu.name,
        context.bytes.whole_mib(),
        nvml_time.as_millis()
    )))
}
