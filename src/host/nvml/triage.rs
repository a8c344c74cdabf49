//! Finds out which GPU makes NVML hang or crash, by reading each with all the others hidden.

use super::child::Silence;
use super::query::{Answers, Failure, PATIENCE, Plan, Scope, Survey};
use crate::error::Result;
use crate::host::gpus::roster::Listed;
use std::time::{Duration, Instant};

const HUNG: Option<Failure> = Some(Failure::Silent(Silence::Hung));

pub enum Diagnosis<'a> {
    /// No GPU works alone either, so the fault may be the driver's.
    Driver,
    /// These fail alone, and others do not. After a passing failure there are none.
    Gpus(Vec<(&'a Listed, Failure)>),
}

/// `began` is when the reading that failed began. No GPU counts as hung until `timeout` after that.
pub fn diagnose<'a>(plan: &Plan<'a>, began: Instant, timeout: Duration) -> Result<Diagnosis<'a>> {
    let suspects = plan.visible();
    if suspects.len() < 2 {
        return Ok(Diagnosis::Driver);
    }
    let mut surveys = suspects
        .iter()
        .map(|gpu| start_alone(plan, gpu))
        .collect::<Result<Vec<_>>>()?;
    let first_answer_due = Instant::now() + timeout;
    let mut hung = surveys.len();
    // The driver may open GPUs one at a time, so the wait goes on while each round brings an answer.
    loop {
        let round_ends = Instant::now() + PATIENCE.min(timeout);
        for survey in &mut surveys {
            survey.listen(round_ends);
        }
        let still_hung = surveys
            .iter()
            .filter(|survey| survey.answers.failure == HUNG)
            .count();
        let due = if still_hung == surveys.len() {
            first_answer_due
        } else {
            began + timeout
        };
        if still_hung == 0 || (still_hung == hung && Instant::now() >= due) {
            break;
        }
        hung = still_hung;
    }

    if !surveys.iter().any(|survey| works(&survey.answers)) {
        return Ok(Diagnosis::Driver);
    }
    let failed = suspects
        .into_iter()
        .zip(surveys)
        .filter_map(|(gpu, survey)| Some((gpu, survey.answers.failure?)));
    Ok(Diagnosis::Gpus(failed.collect()))
}

/// Whether a GPU that was found to stop NVML answers now.
pub fn has_recovered(plan: &Plan, gpu: &Listed, timeout: Duration) -> Result<bool> {
    let mut survey = start_alone(plan, gpu)?;
    survey.listen(Instant::now() + PATIENCE.min(timeout));
    Ok(works(&survey.answers))
}

fn start_alone(plan: &Plan, gpu: &Listed) -> Result<Survey> {
    let hidden = plan.roster.iter().filter(|other| *other != gpu).collect();
    Survey::start(&Plan {
        hidden,
        scope: Scope::default(),
        ..*plan
    })
}

fn works(answers: &Answers) -> bool {
    answers.failure.is_none() && !answers.gpus.is_empty()
}
