//! What the self-test has found. The fields are those of `selftest --json`.

use super::frameworks::FRAMEWORKS;
use crate::commands::output::{self, Exit, GREEN, RED, YELLOW, paint, wrapped_after_label};
use crate::error::Result;
use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::units::Bytes;
use serde::Serialize;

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

    /// An error in `outcome` is the step's failure.
    pub fn add(&mut self, name: &'static str, outcome: Result<Outcome>) -> Result<()> {
        let outcome = outcome.unwrap_or_else(|error| Outcome::Failed(error.to_string()));
        let step = Step { name, outcome };
        if !self.as_json {
            output::print_painted(&step.render())?;
        }
        self.steps.push(step);
        Ok(())
    }

    pub fn skip_the_rest(&mut self, why: &str) -> Result<()> {
        for name in CUDA_STEPS.into_iter().chain(FRAMEWORKS) {
            self.add(name, Ok(Outcome::Skipped(why.into())))?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Exit> {
        let failed = self
            .steps
            .iter()
            .any(|step| matches!(step.outcome, Outcome::Failed(_)));
        self.ok = !failed && self.steps.iter().any(Step::proves_cuda);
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
    fn proves_cuda(&self) -> bool {
        CUDA_STEPS.contains(&self.name) && matches!(self.outcome, Outcome::Passed(_))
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
