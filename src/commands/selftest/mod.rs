//! `tfgpu selftest` proves tfgpu on this host's own GPU, with no engine and no compiler.

mod bench;
mod cap;
mod container;
#[allow(unsafe_code)]
mod cuda;
mod findings;
mod frameworks;
mod inventory;
mod memory;
pub mod probe;
mod runner;
mod sandbox;

use super::config_file::ConfigFile;
use super::output::Exit;
use crate::error::Result;
use crate::host::config::Config;
use crate::model::rules::Enforce;
use bench::Bench;
use findings::{Findings, Outcome};
use frameworks::FRAMEWORKS;
use std::ffi::OsString;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The Python whose frameworks to test [default: python3]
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
    let bench = match Bench::new(&advisory, file.named(), &inventory) {
        Ok(bench) => bench,
        Err(error) => return findings.skip_the_rest(&error.first_line()),
    };
    findings.set_gpu(&bench.gpu);
    findings.add("container", container::check(&bench))?;
    let memory = check_memory(&bench, nvml_time, findings);
    findings.add("memory", memory)?;
    findings.add("hard-limit", cap::check(&bench, config.enforce))?;
    for framework in FRAMEWORKS {
        findings.add(
            framework,
            frameworks::check(&bench, &args.python, framework),
        )?;
    }
    Ok(())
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
