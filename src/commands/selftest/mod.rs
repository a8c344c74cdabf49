//! `tfgpu selftest`: proves tfgpu on this host's own GPU, with no engine and no compiler.

mod bench;
mod cap;
mod container;
#[allow(unsafe_code)]
mod cuda;
mod frameworks;
mod inventory;
mod memory;
pub mod probe;
mod runner;

use super::output as report;
use super::status::table::{self, Style};
use crate::error::Result;
use crate::host::config::Config;
use crate::model::gpu::GpuUuid;
use crate::model::rules::Enforce;
use crate::model::units::Bytes;
use bench::Bench;
use frameworks::FRAMEWORKS;
use serde::Serialize;
use std::ffi::OsString;
use std::path::Path;
use std::time::Instant;

const CUDA_STEPS: [&str; 3] = ["container", "memory", "hard-limit"];

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// The Python whose frameworks to test [default: python3]
    #[arg(last = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    python: Vec<OsString>,
}

#[derive(Serialize)]
#[serde(tag = "status", content = "detail", rename_all = "lowercase")]
enum Outcome {
    Passed(String),
    Failed(String),
    Skipped(String),
}

#[derive(Serialize)]
struct Step {
    name: &'static str,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
struct TestedGpu {
    index: u32,
    uuid: GpuUuid,
    name: String,
}

/// Its fields are those of `selftest --json`.
#[derive(Default, Serialize)]
struct Findings {
    ok: bool,
    driver: Option<String>,
    gpu: Option<TestedGpu>,
    context_bytes: Option<Bytes>,
    nvml_seconds: Option<f64>,
    steps: Vec<Step>,
    /// Whether each step is printed as it ends.
    #[serde(skip)]
    live: bool,
}

impl Options {
    /// Returns the exit code.
    pub fn run(&self, config_file: Option<&Path>) -> Result<u8> {
        let config = Config::load(config_file)?;
        let mut findings = Findings {
            live: !self.json,
            ..Findings::default()
        };
        self.run_steps(&config, config_file, &mut findings)?;

        let failed = findings
            .steps
            .iter()
            .any(|step| matches!(step.outcome, Outcome::Failed(_)));
        let cuda_ran = findings.steps.iter().any(|step| {
            CUDA_STEPS.contains(&step.name) && matches!(step.outcome, Outcome::Passed(_))
        });
        findings.ok = cuda_ran && !failed;
        if self.json {
            report::stdout(report::json(&findings))?;
        } else if findings.ok {
            report::stdout("The self-test passed.\n")?;
        } else if failed {
            report::stdout("The self-test failed.\n")?;
        } else {
            report::stdout("The self-test proved nothing, because CUDA did not run.\n")?;
        }
        Ok((!findings.ok).into())
    }

    fn run_steps(
        &self,
        config: &Config,
        config_file: Option<&Path>,
        findings: &mut Findings,
    ) -> Result<()> {
        let start = Instant::now();
        let inventory = match inventory::read(config) {
            Ok(inventory) => inventory,
            Err(error) => {
                findings.add("inventory", Err(error))?;
                return findings.skip_the_rest("no GPU could be read");
            }
        };
        let nvml_time = start.elapsed();
        findings.nvml_seconds = Some(nvml_time.as_secs_f64());
        findings.driver = Some(inventory.driver_version.clone());
        findings.add("inventory", inventory::check(config, &inventory))?;

        // The steps' leases are advisory, like a job's, even on a host that requires hard limits.
        let advisory = Config {
            enforce: Enforce::Off,
            ..config.clone()
        };
        let bench = match Bench::new(&advisory, config_file, &inventory) {
            Ok(bench) => bench,
            Err(error) => {
                return findings.skip_the_rest(error.message().lines().next().unwrap_or_default());
            }
        };
        let gpu = &bench.gpu;
        findings.gpu = Some(TestedGpu {
            index: gpu.index,
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
        });
        findings.add("container", container::check(&bench))?;

        let context = memory::check(&bench);
        findings.context_bytes = context.clone().ok();
        let measured = |context: Bytes| {
            Outcome::Passed(format!(
                "a lease's memory is counted and returned; a context on the {} takes {}MiB, and NVML takes {} ms",
                gpu.name,
                context.whole_mib(),
                nvml_time.as_millis()
            ))
        };
        findings.add("memory", context.map(measured))?;
        findings.add("hard-limit", cap::check(&bench, config.enforce))?;
        for framework in FRAMEWORKS {
            findings.add(
                framework,
                frameworks::check(&bench, &self.python, framework),
            )?;
        }
        Ok(())
    }
}

impl Findings {
    /// An error is the step's failure.
    fn add(&mut self, name: &'static str, outcome: Result<Outcome>) -> Result<()> {
        let step = Step {
            name,
            outcome: outcome.unwrap_or_else(|error| Outcome::Failed(error.message())),
        };
        if self.live {
            report::stdout(step.render(Style::for_stdout()))?;
        }
        self.steps.push(step);
        Ok(())
    }

    fn skip_the_rest(&mut self, why: &str) -> Result<()> {
        CUDA_STEPS
            .into_iter()
            .chain(FRAMEWORKS)
            .try_for_each(|name| self.add(name, Ok(Outcome::Skipped(why.into()))))
    }
}

impl Step {
    fn render(&self, style: Style) -> String {
        const INDENT: usize = 19;
        let (colour, word, detail) = match &self.outcome {
            Outcome::Passed(detail) => (table::GREEN, "passed ", detail),
            Outcome::Failed(detail) => (table::RED, "FAILED ", detail),
            Outcome::Skipped(detail) => (table::YELLOW, "skipped", detail),
        };
        let detail = table::wrapped(INDENT, &detail.replace('\n', " ")).join("\n");
        format!(
            "{} {:10} {}\n",
            style.paint(colour, word),
            self.name,
            detail.trim_start()
        )
    }
}
