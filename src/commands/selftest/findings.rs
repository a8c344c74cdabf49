//! What the self-test has found. The fields are those of `selftest --json`.

use super::frameworks::FRAMEWORKS;
use super::library;
use crate::commands::output::{self, Exit, GREEN, RED, YELLOW, paint, wrapped_after_label};
use crate::error::{Kind, Result};
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::units::Bytes;
use serde::Serialize;
use std::path::PathBuf;

/// The self-test proves nothing unless one of these passes.
const CUDA_STEPS: [&str; 3] = ["container", "memory", "hard-limit"];
/// The column at which a step's text starts.
const INDENT: usize = 19;

#[derive(Serialize)]
#[serde(tag = "status", content = "detail", rename_all = "lowercase")]
pub enum Outcome {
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

#[derive(Default, Serialize)]
pub struct Findings {
    ok: bool,
    pub driver: Option<String>,
    gpu: Option<TestedGpu>,
    pub context_bytes: Option<Bytes>,
    pub nvml_seconds: Option<f64>,
    steps: Vec<Step>,
    /// The file of the CUDA runtime that passed.
    #[serde(skip)]
    pub cuda_runtime: Option<PathBuf>,
    /// JSON is printed at the end. Otherwise each step is printed as it ends.
    #[serde(skip)]
    as_json: bool,
}

impl Findings {
    pub fn new(as_json: bool) -> Self {
        Self {
            as_json,
            ..Self::default()
        }
    }

    pub fn set_gpu(&mut self, gpu: &Gpu) {
        self.gpu = Some(TestedGpu {
            index: gpu.index,
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
        });
    }

    /// An error in `outcome` is the step's failure, unless other work has only taken the step's room.
    pub fn add(&mut self, name: &'static str, outcome: Result<Outcome>) -> Result<()> {
        let outcome = outcome.unwrap_or_else(|error| match error.kind {
            Kind::NoRoom => Outcome::Skipped(error.first_line()),
            Kind::Host | Kind::Request => Outcome::Failed(error.to_string()),
        });
        let step = Step { name, outcome };
        if !self.as_json {
            output::print_painted(&step.render())?;
        }
        self.steps.push(step);
        Ok(())
    }

    pub fn skip_the_rest(&mut self, why: &str) -> Result<()> {
        self.skip(&CUDA_STEPS, why)?;
        self.skip(&FRAMEWORKS, why)?;
        self.skip(&library::STEPS, why)
    }

    pub fn skip(&mut self, names: &[&'static str], why: &str) -> Result<()> {
        for name in names {
            self.add(name, Ok(Outcome::Skipped(why.into())))?;
        }
        Ok(())
    }

    pub fn has_passed(&self, name: &str) -> bool {
        let mut steps = self.steps.iter();
        steps.any(|step| step.name == name && matches!(step.outcome, Outcome::Passed(_)))
    }

    /// The names of the steps that have failed.
    pub fn failures(&self) -> Vec<&'static str> {
        let steps = self.steps.iter();
        let failed = steps.filter(|step| matches!(step.outcome, Outcome::Failed(_)));
        failed.map(|step| step.name).collect()
    }

    /// What stands in the way of a proof: a step that failed, or else one of the library's that was skipped.
    /// The step that saves fails whenever there is such a step, so it comes last.
    pub fn obstacle(&self) -> Option<(&'static str, &Outcome)> {
        let ranked = self.steps.iter().filter_map(|step| match step.outcome {
            Outcome::Failed(_) if step.name == library::SAVE => Some((2, step)),
            Outcome::Failed(_) => Some((0, step)),
            Outcome::Skipped(_) if library::is_needed_for_proof(step.name) => Some((1, step)),
            Outcome::Skipped(_) | Outcome::Passed(_) => None,
        });
        let (_, step) = ranked.min_by_key(|(rank, _)| *rank)?;
        Some((step.name, &step.outcome))
    }

    pub fn finish(mut self) -> Result<Exit> {
        let failed = !self.failures().is_empty();
        self.ok = !failed && CUDA_STEPS.iter().any(|name| self.has_passed(name));
        if self.as_json {
            output::print_json(&self)?;
        } else if self.ok {
            output::print("The self-test passed.\n")?;
        } else if failed {
            output::print("The self-test failed.\n")?;
        } else {
            output::print("The self-test proved nothing, because CUDA did not run.\n")?;
        }
        Ok(Exit::of_check(self.ok))
    }
}

impl Step {
    fn render(&self) -> String {
        let (verdict, detail) = match &self.outcome {
            Outcome::Passed(detail) => (paint(GREEN, "passed "), detail),
            Outcome::Failed(detail) => (paint(RED, "FAILED "), detail),
            Outcome::Skipped(detail) => (paint(YELLOW, "skipped"), detail),
        };
        let detail = wrapped_after_label(INDENT, &detail.replace('\n', " "));
        format!("{verdict} {:10} {detail}\n", self.name)
    }
}
