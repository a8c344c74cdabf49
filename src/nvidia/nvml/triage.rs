//! Finds out which GPU makes NVML hang or crash, by reading each with all the others hidden.

use super::query::{Answers, NEXT_GPU_TIMEOUT, Query, QueryFailure, RunningQuery};
use crate::error::Result;
use crate::nvidia::driver::roster::Listed;
use std::time::{Duration, Instant};

pub enum Diagnosis<'a> {
    /// No GPU works alone either, so the fault may be the driver's.
    Driver,
    /// These fail alone, and the others do not. If the failure has passed, there are none.
    Gpus(Vec<(&'a Listed, QueryFailure)>),
}

/// The query that failed began at `began`. No GPU counts as hung until `timeout` after that.
pub fn diagnose<'a>(query: &Query<'a>, began: Instant, timeout: Duration) -> Result<Diagnosis<'a>> {
    let suspects = query.visible();
    if suspects.len() < 2 {
        return Ok(Diagnosis::Driver);
    }
    let mut tests = Vec::new();
    for gpu in &suspects {
        tests.push(start_alone(query, gpu)?);
    }
    listen_to_all(&mut tests, began, timeout);
    if !tests.iter().any(|test| works(&test.answers)) {
        return Ok(Diagnosis::Driver);
    }
    let mut culprits = Vec::new();
    for (gpu, test) in suspects.into_iter().zip(tests) {
        if let Some(failure) = test.answers.failure {
            culprits.push((gpu, failure));
        }
    }
    Ok(Diagnosis::Gpus(culprits))
}

/// The driver may open GPUs one at a time, so the wait goes on while each round brings an answer.
fn listen_to_all(tests: &mut [RunningQuery], began: Instant, timeout: Duration) {
    let first_answer_due = Instant::now() + timeout;
    let mut hung_before = tests.len();
    loop {
        let round_ends = Instant::now() + NEXT_GPU_TIMEOUT.min(timeout);
        for test in tests.iter_mut() {
            test.listen(round_ends);
        }
        let hung = tests.iter().filter(|test| test.answers.is_hung()).count();
        let due = if hung == tests.len() {
            first_answer_due
        } else {
            began + timeout
        };
        if hung == 0 || (hung == hung_before && Instant::now() >= due) {
            return;
        }
        hung_before = hung;
    }
}

/// Whether a GPU that was found to stop NVML answers now.
pub fn has_recovered(query: &Query, gpu: &Listed, timeout: Duration) -> Result<bool> {
    let mut test = start_alone(query, gpu)?;
    test.listen(Instant::now() + NEXT_GPU_TIMEOUT.min(timeout));
    Ok(works(&test.answers))
}

fn start_alone(query: &Query, gpu: &Listed) -> Result<RunningQuery> {
    let alone = Query {
        driver: query.driver,
        roster: query.roster,
        hidden: query.roster.iter().filter(|other| *other != gpu).collect(),
        devices: &[],
        links: false,
        vitals: false,
        cuda_version: query.cuda_version,
        work_since: query.work_since,
    };
    alone.start()
}

fn works(answers: &Answers) -> bool {
    answers.failure.is_none() && !answers.gpus.is_empty()
}
