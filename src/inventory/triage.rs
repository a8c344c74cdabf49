//! Finds out which GPU makes NVML hang or crash, by reading each with all the others hidden.

use super::child::Silence;
use super::roster::Listed;
use super::survey::{Failure, PATIENCE, Plan, Scope, Survey};
use crate::error::Result;
use std::time::{Duration, Instant};

pub enum Diagnosis<'a> {
    /// No GPU works alone either, so the fault may be the driver's.
    Driver,
    /// These fail alone, and others do not. After a passing failure there are none.
    Gpus(Vec<(&'a Listed, Failure)>),
}

pub fn diagnose<'a>(plan: &Plan<'a>, timeout: Duration) -> Result<Diagnosis<'a>> {
    let suspects = plan.visible();
    if suspects.len() < 2 {
        return Ok(Diagnosis::Driver);
    }
    let mut surveys = Vec::new();
    for suspect in &suspects {
        let hidden = plan.roster.iter().filter(|other| other != suspect).collect();
        surveys.push(Survey::start(&Plan { hidden, scope: Scope::default(), ..*plan })?);
    }
    wait_while_any_answers(surveys.iter_mut().collect(), PATIENCE.min(timeout));

    if surveys.iter().all(|survey| survey.answers.failure.is_some() || survey.answers.gpus.is_empty()) {
        return Ok(Diagnosis::Driver);
    }
    let failed =
        suspects.into_iter().zip(surveys).filter_map(|(gpu, survey)| Some((gpu, survey.answers.failure?)));
    Ok(Diagnosis::Gpus(failed.collect()))
}

/// The driver may open GPUs one at a time, so a GPU counts as hung only after a whole round in which
/// no other has answered.
fn wait_while_any_answers(mut waiting: Vec<&mut Survey>, round: Duration) {
    loop {
        let deadline = Instant::now() + round;
        let before = waiting.len();
        for survey in &mut waiting {
            survey.listen(deadline);
        }
        waiting.retain(|survey| survey.answers.failure == Some(Failure::Silent(Silence::Hung)));
        if waiting.len() == before {
            return;
        }
    }
}
