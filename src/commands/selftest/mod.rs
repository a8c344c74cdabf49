//! `tfgpu selftest` proves tfgpu on this host's own GPU, with no engine and no compiler.

mod bench;
mod container;
#[allow(unsafe_code)]
mod cuda;
mod findings;
mod frameworks;
mod hard_limit;
mod inventory;
mod library;
mod memory;
pub mod probe;
mod runner;
mod sandbox;

use super::config_file::ConfigFile;
use super::output::Exit;
use crate::error::Result;
use crate::host::cap_library::CapLibrary;
use crate::host::config::Config;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::rules::Enforce;
use bench::Bench;
use findings::{Findings, Outcome};
use frameworks::FRAMEWORKS;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Record a pass, which turns the capping library on for this driver
    #[arg(long)]
    save: bool,
    /// Test the capping library with this libcudart [default: the host's]
    #[arg(long, value_name = "FILE")]
    cuda_runtime: Option<PathBuf>,
    /// The Python whose frameworks are tested [default: python3]
    #[arg(last = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    python: Vec<OsString>,
}

pub fn run(args: &Args, file: &ConfigFile) -> Result<Exit> {
    let mut findings = Findings::new(args.json);
    run_steps(args, file, &mut findings)?;
    findings.finish()
}

fn run_steps(args: &Args, file: &ConfigFile, findings: &mut Findings) -> Result<()> {
    let config = file.load()?;
    if args.save {
        library::saving::check_can_save(&config)?;
    }
    let start = Instant::now();
    let inventory = match inventory::read(&config) {
        Ok(inventory) => inventory,
        Err(error) => {
            findings.add("inventory", Err(error))?;
            return findings.skip_the_rest("no GPU could be read");
        }
    };
    let nvml_time = start.elapsed();
    findings.nvml_seconds = Some(nvml_time.as_secs_f64());
    findings.driver = Some(inventory.driver_version.clone());
    findings.add("inventory", inventory::check(&config, &inventory))?;

    // The steps' leases are advisory, like a job's, even on a host that requires hard limits.
    let advisory = Config {
        enforce: Enforce::Off,
        ..config.clone()
    };
    let preferred = preferred_gpus(args, &config, &inventory);
    let bench = match Bench::new(&advisory, file.named(), &preferred) {
        Ok(bench) => bench,
        Err(error) => return findings.skip_the_rest(&error.first_line()),
    };
    findings.set_gpu(&bench.gpu);
    findings.add("container", container::check(&bench))?;
    let memory = check_memory(&bench, nvml_time, findings);
    findings.add("memory", memory)?;
    findings.add("hard-limit", hard_limit::check(&bench, config.enforce))?;
    for framework in FRAMEWORKS {
        findings.add(
            framework,
            frameworks::check(&bench, &args.python, framework),
        )?;
    }
    library::run_steps(args, &config, &inventory.driver_version, &bench, findings)?;
    if args.save {
        let saved = library::saving::save(&config, &inventory.driver_version, &bench.gpu, findings);
        findings.add("cap-save", saved)?;
    }
    Ok(())
}

/// A proof is for one model, so `--save` turns to a model that has none. Otherwise any GPU but the first
/// is best, because a mistake in numbering would give the first too.
fn preferred_gpus<'a>(args: &Args, config: &Config, inventory: &'a Inventory) -> Vec<&'a Gpu> {
    let mut gpus: Vec<&Gpu> = inventory
        .gpus
        .iter()
        .filter(|gpu| gpu.is_healthy() && gpu.mig.is_none())
        .collect();
    let proved = CapLibrary::of(config, &inventory.driver_version).proved_models();
    if args.save && gpus.iter().any(|gpu| !proved.contains(&gpu.name)) {
        gpus.retain(|gpu| !proved.contains(&gpu.name));
    }
    if gpus.len() > 1 {
        gpus.remove(0);
    }
    gpus
}

fn check_memory(bench: &Bench, nvml_time: Duration, findings: &mut Findings) -> Result<Outcome> {
    let context = memory::check(bench)?;
    findings.context_bytes = Some(context);
    Ok(Outcome::Passed(format!(
        "a lease's memory is counted and returned; a context on the {} takes {}MiB, and NVML takes {} ms",
        bench.gpu.name,
        context.whole_mib(),
        nvml_time.as_millis()
    )))
}
