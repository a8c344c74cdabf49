//! `tfgpu selftest` proves tfgpu on this host's own GPU, with no engine and no compiler.

mod anonymity;
mod awake;
mod bench;
mod busy;
mod container;
#[allow(unsafe_code)]
mod cuda;
mod facts;
mod findings;
mod frameworks;
mod hard_limit;
mod inventory;
mod library;
mod memory;
mod numbers;
pub mod probe;
pub mod renewal;
mod runner;
mod sandbox;

use super::config_file::ConfigFile;
use super::output::{self, Exit};
use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::rules::Enforce;
use crate::nvidia::cap_library::CapLibrary;
use crate::text::join;
use bench::{Bench, Choices};
use facts::{GpuFacts, HostFacts};
use findings::{Findings, Outcome};
use frameworks::FRAMEWORKS;
use renewal::Attendance;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Record a pass, which turns the capping library on for this driver
    #[arg(long)]
    save: bool,
    /// Test and save only the models of GPU that lack a proof, as happens at boot
    #[arg(long, conflicts_with_all = ["json", "save", "python"])]
    renew: bool,
    /// Test the capping library with this libcudart [default: the last that passed, or the host's]
    #[arg(long, value_name = "FILE")]
    cuda_runtime: Option<PathBuf>,
    /// The Python whose frameworks are tested [default: python3]
    #[arg(last = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    python: Vec<OsString>,
}

/// What one run of the steps is to do.
struct Trial<'a> {
    save: bool,
    cuda_runtime: Option<&'a Path>,
    /// The command line of the Python whose frameworks are tested, which may be empty. With `None`, no
    /// framework is.
    python: Option<&'a [OsString]>,
    /// The only model of GPU that it may test.
    model: Option<&'a str>,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let cuda_runtime = match &args.cuda_runtime {
        Some(named) => Some(
            named
                .canonicalize()
                .context(format_args!("find {}", named.display()))?,
        ),
        None => None,
    };
    let cuda_runtime = cuda_runtime.as_deref();
    if args.renew {
        let news = renewal::renew(file, cuda_runtime, Attendance::Unattended)?;
        output::print(format!("{news}\n"))?;
        return Ok(Exit::Success);
    }
    let trial = Trial {
        save: args.save,
        cuda_runtime,
        python: Some(&args.python),
        model: None,
    };
    let mut findings = Findings::new(args.json);
    match run_steps(&trial, file, &mut findings) {
        // A report must never be empty.
        Err(error) if args.json => findings.add("start", Err(error))?,
        outcome => outcome?,
    }
    findings.finish()
}

fn load_config(file: &ConfigFile) -> Result<Config> {
    Ok(Config {
        admits_selftest: Identity::current().is_root(),
        ..file.load()?
    })
}

/// The steps' leases are advisory, like a job's, even on a host that requires hard limits.
fn without_enforcement(config: &Config) -> Config {
    Config {
        enforce: Enforce::Off,
        ..config.clone()
    }
}

fn run_steps(trial: &Trial, file: &ConfigFile, findings: &mut Findings) -> Result<()> {
    let config = load_config(file)?;
    if trial.save {
        library::saving::check_can_save(&config)?;
    }
    findings.host = HostFacts::read(&config);
    let start = Instant::now();
    let _awake = awake::keep(&config, file);
    let nvml_time = start.elapsed();
    let inventory = match inventory::read(&config) {
        Ok(inventory) => inventory,
        Err(error) => {
            findings.add("inventory", Err(error))?;
            return findings.skip_the_rest("no GPU could be read");
        }
    };
    findings.nvml_seconds = Some(nvml_time.as_secs_f64());
    findings.driver = Some(inventory.driver_version.clone());
    findings.cuda = inventory.cuda_version.map(|version| version.to_string());
    findings.gpus = inventory.gpus.iter().map(GpuFacts::of).collect();
    findings.add("inventory", inventory::check(&config, &inventory))?;

    let advisory = without_enforcement(&config);
    let choices = choices_of_gpu(trial, &config, &inventory);
    let bench = match Bench::new(
        &advisory,
        file.named(),
        &inventory.driver_version,
        &choices,
        findings.audience(),
    ) {
        Ok(bench) => bench,
        Err(error) => return findings.skip_the_rest(&error.first_line()),
    };
    findings.set_gpu(&bench.gpu);
    // It comes first, because the first CUDA program after boot may be what makes the UVM nodes.
    let memory = check_memory(&bench, nvml_time, findings);
    findings.add("memory", memory)?;
    findings.add("container", container::check(&bench))?;
    findings.add("hard-limit", hard_limit::check(&bench, config.enforce))?;
    if findings.has_passed("memory") {
        findings.add(busy::STEP, busy::check(&bench, trial.save))?;
    } else {
        findings.skip(&[busy::STEP], "the memory step has not passed")?;
    }
    if let Some(python) = trial.python {
        for framework in FRAMEWORKS {
            findings.add(framework, frameworks::check(&bench, python, framework))?;
        }
    }
    library::run_steps(trial, &config, &bench, findings)?;
    if trial.save {
        let saved = library::saving::save(&config, &inventory.driver_version, &bench.gpu, findings);
        findings.add(library::SAVE, saved)?;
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
    Choices {
        preferred: listed(&gpus),
        otherwise,
    }
}

fn testable_gpus(inventory: &Inventory) -> Vec<&Gpu> {
    let gpus = inventory.gpus.iter();
    gpus.filter(|gpu| gpu.was_read() && gpu.mig.is_none())
        .collect()
}

fn check_memory(bench: &Bench, nvml_time: Duration, findings: &mut Findings) -> Result<Outcome> {
    let context = memory::check(bench)?;
    findings.context_bytes = Some(context.bytes);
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
