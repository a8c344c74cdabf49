//! What the self-test has found. The fields are those of `selftest --json`.

use super::anonymity::{Audience, Names};
use super::facts::{GpuFacts, HostFacts};
use super::frameworks::FRAMEWORKS;
use super::{busy, library};
use crate::commands::output::{self, Exit, GREEN, RED, YELLOW, paint, wrapped_after_label};
use crate::error::{Kind, Result};
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::units::Bytes;
use serde::Serialize;
use std::path::PathBuf;
use std::time::Instant;

/// The self-test proves nothing unless one of these passes.
const CUDA_STEPS: [&str; 3] = ["memory", "container", "hard-limit"];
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
    seconds: f64,
    /// The last lines of a child that failed.
    output: Vec<String>,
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
    pub host: HostFacts,
    pub driver: Option<String>,
    /// The newest that the driver runs.
    pub cuda: Option<String>,
    pub gpus: Vec<GpuFacts>,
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
    #[serde(skip)]
    step_began: Option<Instant>,
}

impl Findings {
    pub fn new(as_json: bool) -> Self {
        Self {
            as_json,
            step_began: Some(Instant::now()),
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
        let mut output = Vec::new();
        let outcome = outcome.unwrap_or_else(|mut error| match error.kind {
            Kind::NoRoom => Outcome::Skipped(error.first_line()),
            Kind::Host | Kind::Request => {
                output = std::mem::take(&mut error.details);
                Outcome::Failed(error.to_string())
            }
        });
        let began = self.step_began.replace(Instant::now());
        let seconds = began.map_or(0.0, |began| began.elapsed().as_secs_f64());
        let step = Step {
            name,
            outcome,
            seconds,
            output,
        };
        if !self.as_json {
            output::print_painted(&step.render())?;
        }
        self.steps.push(step);
        Ok(())
    }

    pub fn audience(&self) -> Audience {
        if self.as_json {
            Audience::Strangers
        } else {
            Audience::Admin
        }
    }

    pub fn skip_the_rest(&mut self, why: &str) -> Result<()> {
        self.skip(&CUDA_STEPS, why)?;
        self.skip(&[busy::STEP], why)?;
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
        let failed = steps.filter(|step| step.has_failed());
        failed.map(|step| step.name).collect()
    }

    /// What stands in the way of a proof: a step that failed, or else one of the library's that was skipped.
    /// The step that saves fails whenever there is such a step, so it comes last.
    pub fn obstacle(&self) -> Option<(&'static str, &Outcome)> {
        let mut steps = self.steps.iter();
        let failure = steps.clone().find(|step| step.spoils_proof());
        let omission = steps.clone().find(|step| step.is_missing_from_proof());
        let unsaved = steps.find(|step| step.name == library::SAVE && step.has_failed());
        let step = failure.or(omission).or(unsaved)?;
        Some((step.name, &step.outcome))
    }

    pub fn finish(mut self) -> Result<Exit> {
        let failed = !self.failures().is_empty();
        self.ok = !failed && CUDA_STEPS.iter().any(|name| self.has_passed(name));
        if self.as_json {
            let names = Names::of_this_host();
            self.steps.iter_mut().for_each(|step| step.remove(&names));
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
    fn has_failed(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_))
    }

    fn spoils_proof(&self) -> bool {
        let says_nothing_of_library = self.name == busy::STEP || FRAMEWORKS.contains(&self.name);
        self.has_failed() && self.name != library::SAVE && !says_nothing_of_library
    }

    fn is_missing_from_proof(&self) -> bool {
        matches!(self.outcome, Outcome::Skipped(_)) && library::is_needed_for_proof(self.name)
    }

    fn remove(&mut self, names: &Names) {
        let (Outcome::Passed(detail) | Outcome::Failed(detail) | Outcome::Skipped(detail)) =
            &mut self.outcome;
        for text in self.output.iter_mut().chain([detail]) {
            *text = names.remove_from(text);
        }
    }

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
