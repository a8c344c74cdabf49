//! Queues jobs again that have ended, along with those that were skipped for them.

use super::submit::add_within_limits;
use super::{change, wake};
use crate::error::{Error, Result};
use crate::host::clock;
use crate::host::config::Config;
use crate::host::signals::Interrupts;
use crate::ledger;
use crate::ledger::jobs::Queue;
use crate::model::job::{Again, Event, Job, Jobs};
use crate::model::lease::LeaseId;
use crate::model::outcome::Outcome;
use crate::model::request::Settings;
use std::collections::HashSet;

/// `changes` replace those settings of each job's request. It returns the jobs that now wait, with
/// interrupts put off. The runner has yet to be woken.
pub fn rerun(
    queue: &mut Queue,
    ids: &[LeaseId],
    changes: &Settings,
    config: &Config,
    interrupts: &Interrupts,
) -> Result<Vec<LeaseId>> {
    wake::prepare_runner(queue)?;
    let (asks, _) = change::new_asks(queue, ids, changes, config)?;
    interrupts.put_off();
    let mut queued = Vec::new();
    add_within_limits(queue, config, |jobs| {
        let mut events = Vec::new();
        for job in with_revived(jobs, ids)? {
            let ask = asks.get(&job.id).unwrap_or(&job.ask);
            queued.push(job.id.clone());
            events.push(Event::Rerun {
                job: job.id.clone(),
                at: clock::stamp(),
                again: Again {
                    lease: ledger::random_id()?,
                    ask: (**ask).clone(),
                },
            });
        }
        Ok(events)
    })?;
    Ok(queued)
}

/// In the order of their submission. A job only ever waits for earlier ones, so one pass finds them all.
fn with_revived<'a>(jobs: &'a Jobs, ids: &[LeaseId]) -> Result<Vec<&'a Job>> {
    let asked_for: HashSet<&LeaseId> = ids.iter().collect();
    let mut chosen: HashSet<&LeaseId> = HashSet::new();
    let mut found = Vec::new();
    for batch in &jobs.batches {
        let after = &batch.submission.after;
        let dooms = |job: &&Job| {
            job.has_ended() && job.outcome() != Some(Outcome::Ok) && !chosen.contains(&job.id)
        };
        let obstacle = after.iter().filter_map(|id| jobs.get(id)).find(dooms);
        let is_revived = obstacle.is_none() && after.iter().any(|id| chosen.contains(id));
        for job in jobs.of(batch).iter().filter(|job| job.has_ended()) {
            let is_asked_for = asked_for.contains(&job.id);
            if is_asked_for && let Some(obstacle) = obstacle {
                return Err(doomed(&job.describe(), obstacle));
            }
            if is_asked_for || (is_revived && job.outcome() == Some(Outcome::Skipped)) {
                chosen.insert(&job.id);
                found.push(job);
            }
        }
    }
    Ok(found)
}

fn doomed(subject: &str, awaited: &Job) -> Error {
    let summary = format!(
        "{subject} waits for {}, which did not succeed",
        awaited.describe()
    );
    Error::request(summary).with_remedy(format!("run tfgpu rerun {:.8}", awaited.id))
}
