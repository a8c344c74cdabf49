//! What the self-test has found.

use super::anonymity::{Audience, Names};
use super::facts::{GpuFacts, HostFacts};
use super::step_names::{
    BUSY, CUDA_STEPS, FRAMEWORKS, LIBRARY_STEPS, LOGIN, RESIZE, SAVE, is_needed_for_proof,
};
use crate::error::{Kind, Result};
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::units::Bytes;
use serde::Serialize;
use std::path::PathBuf;
use std::time::Instant;

#[derive(Serialize)]
#[serde(tag = "status", content = "detail", rename_all = "lowercase")]
pub enum Outcome {
    Passed(String),
    Failed(String),
    Skipped(String),
}

#[derive(Serialize)]
pub struct Step {
    pub name: &'static str,
    #[serde(flatten)]
    pub outcome: Outcome,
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

/// The fields are those of `selftest --json`.
#[derive(Default, Serialize)]
pub struct Report {
    pub ok: bool,
    pub(super) host: HostFacts,
    pub(super) driver: Option<String>,
    /// The newest release of CUDA that the driver runs.
    pub(super) cuda: Option<String>,
    pub(super) gpus: Vec<GpuFacts>,
    gpu: Option<TestedGpu>,
    pub(super) context_bytes: Option<Bytes>,
    pub(super) nvml_seconds: Option<f64>,
    steps: Vec<Step>,
}

impl Report {
    pub fn has_failure(&self) -> bool {
        self.steps.iter().any(Step::has_failed)
    }
}

pub enum Event<'a> {
    /// A renewal begins to test this model of GPU.
    Testing(&'a str),
    Ended(&'a Step),
}

/// Hears of each event as it happens, because a whole self-test can take minutes.
pub type Observer = fn(Event) -> Result<()>;

/// A report in the making.
pub struct Findings {
    pub(super) report: Report,
    pub(super) audience: Audience,
    /// The file of the CUDA runtime that passed.
    pub(super) cuda_runtime: Option<PathBuf>,
    observer: Observer,
    step_began: Instant,
}

impl Findings {
    pub fn new(audience: Audience, observer: Observer) -> Self {
        Self {
            report: Report::default(),
            audience,
            cuda_runtime: None,
            observer,
            step_began: Instant::now(),
        }
    }

    pub fn set_gpu(&mut self, gpu: &Gpu) {
        self.report.gpu = Some(TestedGpu {
            index: gpu.index,
            uuid: gpu.uuid.clone(),
            name: gpu.name.clone(),
        });
    }

    /// An error in `outcome` is the step's failure, unless other work has only taken the step's room.
    pub fn add(&mut self, name: &'static str, outcome: Result<Outcome>) -> Result<()> {
        let mut output = Vec::new();
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) if error.kind == Kind::NoRoom => Outcome::Skipped(error.first_line()),
            Err(mut error) => {
                output = std::mem::take(&mut error.details);
                Outcome::Failed(error.to_string())
            }
        };
        let seconds = self.step_began.elapsed().as_secs_f64();
        self.step_began = Instant::now();
        let step = Step {
            name,
            outcome,
            seconds,
            output,
        };
        (self.observer)(Event::Ended(&step))?;
        self.report.steps.push(step);
        Ok(())
    }

    pub fn skip_the_rest(&mut self, why: &str) -> Result<()> {
        self.skip(&CUDA_STEPS, why)?;
        self.skip(&[BUSY], why)?;
        self.skip(&FRAMEWORKS, why)?;
        self.skip(&LIBRARY_STEPS, why)
    }

    pub fn skip(&mut self, names: &[&'static str], why: &str) -> Result<()> {
        for name in names {
            self.add(name, Ok(Outcome::Skipped(why.into())))?;
        }
        Ok(())
    }

    pub fn has_passed(&self, name: &str) -> bool {
        let mut steps = self.report.steps.iter();
        steps.any(|step| step.name == name && matches!(step.outcome, Outcome::Passed(_)))
    }

    pub fn has_library_failed(&self) -> bool {
        let mut steps = self.report.steps.iter();
        steps.any(|step| step.spoils_proof() && LIBRARY_STEPS.contains(&step.name))
    }

    /// What stands in the way of a proof: a step that failed, or else one of the library's that was skipped.
    /// The step that saves fails whenever there is such a step, so it comes last.
    pub fn obstacle(&self) -> Option<&Step> {
        let mut steps = self.report.steps.iter();
        let failure = steps.clone().find(|step| step.spoils_proof());
        let omission = steps.clone().find(|step| step.is_missing_from_proof());
        let unsaved = steps.find(|step| step.name == SAVE && step.has_failed());
        failure.or(omission).or(unsaved)
    }

    pub fn finish(mut self) -> Report {
        let has_cuda_run = CUDA_STEPS.iter().any(|name| self.has_passed(name));
        self.report.ok = has_cuda_run && !self.report.has_failure();
        if self.audience == Audience::Strangers {
            let names = Names::of_this_host();
            for step in &mut self.report.steps {
                step.remove(&names);
            }
        }
        self.report
    }
}

impl Step {
    pub fn has_failed(&self) -> bool {
        matches!(self.outcome, Outcome::Failed(_))
    }

    fn spoils_proof(&self) -> bool {
        let says_nothing_of_cap =
            [BUSY, RESIZE, LOGIN].contains(&self.name) || FRAMEWORKS.contains(&self.name);
        self.has_failed() && self.name != SAVE && !says_nothing_of_cap
    }

    fn is_missing_from_proof(&self) -> bool {
        matches!(self.outcome, Outcome::Skipped(_)) && is_needed_for_proof(self.name)
    }

    fn remove(&mut self, names: &Names) {
        let (Outcome::Passed(detail) | Outcome::Failed(detail) | Outcome::Skipped(detail)) =
            &mut self.outcome;
        for text in self.output.iter_mut().chain([detail]) {
            *text = names.remove_from(text);
        }
    }
}
