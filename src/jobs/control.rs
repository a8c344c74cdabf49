//! What `stop` and `promote` change in a queue. Root does it as the queue's owner, and sees only names.

use super::ending::{self, Ending};
use super::wake;
use crate::error::Result;
use crate::host::child;
use crate::host::clock;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::ledger::jobs::Queue;
use crate::model::job::{Event, Job};
use crate::model::lease::LeaseId;
use crate::model::outcome::Outcome;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

/// How long a keeper is given to record the end of a job that has been stopped.
const LAST_MOMENT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(5);

/// Anyone's queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handle {
    pub uid: u32,
    pub dir: PathBuf,
}

/// A job that has not ended.
#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    pub id: LeaseId,
    pub name: String,
    pub sweep_name: String,
}

/// How a job stood when it was told to stop.
#[derive(Serialize, Deserialize)]
pub enum Halt {
    LeftQueue,
    /// It will not be retried. The work of this lease has yet to be stopped.
    Running(LeaseId),
    HadEnded,
}

impl Handle {
    pub fn unfinished(&self) -> Result<Vec<Unfinished>> {
        child::act_as(self.uid, || {
            let queue = Queue::at(&self.dir)?;
            let jobs = queue.jobs.all.iter().filter(|job| !job.has_ended());
            let listed = jobs.map(|job| Unfinished {
                id: job.id.clone(),
                name: job.name(),
                sweep_name: job.submission.name.clone(),
            });
            Ok(listed.collect())
        })
    }

    /// Cancels the jobs that wait, all in one step, so that none takes the room that another frees.
    pub fn halt(&self, ids: &[LeaseId], by_whom: &str) -> Result<Vec<Halt>> {
        child::act_as(self.uid, || {
            let mut queue = Queue::at(&self.dir)?;
            let halts = halt(&mut queue, ids, by_whom)?;
            self.let_runner_see(&queue);
            Ok(halts)
        })
    }

    /// Gives the keepers of jobs whose work has been stopped a moment to record that.
    pub fn wait_for_keepers(&self, ids: &[LeaseId]) -> Result<()> {
        child::act_as(self.uid, || {
            let queue = Queue::at(&self.dir)?;
            let start = Instant::now();
            for id in ids {
                while queue.folder(id).has_keeper() && start.elapsed() < LAST_MOMENT {
                    thread::sleep(PAUSE);
                }
            }
            Ok(())
        })
    }

    /// A runner that root started would run the user's jobs in root's session, so that is left to the monitor.
    fn let_runner_see(&self, queue: &Queue) {
        let has_runner = if self.uid == Identity::current().uid() && queue.is_here() {
            wake::start_runner(queue)
                .or_log("start the runner")
                .is_some()
        } else {
            matches!(queue.claim_runner_file(), Ok(None))
        };
        if has_runner {
            wake::wait_until_seen(queue, || false);
        }
    }
}

fn halt(queue: &mut Queue, ids: &[LeaseId], by_whom: &str) -> Result<Vec<Halt>> {
    let mut locked = queue.lock()?;
    let (mut halts, mut endings, mut events) = (Vec::new(), Vec::new(), Vec::new());
    for id in ids {
        halts.push(match locked.jobs().get(id) {
            Some(job) if job.is_waiting() => {
                endings.push(Ending::new(job, Outcome::Stopped, by_whom));
                Halt::LeftQueue
            }
            Some(job) if job.is_running() => {
                events.push(Event::Stopping { job: id.clone() });
                Halt::Running(job.lease.clone())
            }
            _ => Halt::HadEnded,
        });
    }
    ending::conclude(&mut locked, endings)?;
    // A full home must not keep running work from being stopped, and its keeper is told in any case.
    locked
        .append(events)
        .or_log("record that jobs are being stopped");
    Ok(halts)
}

/// Moves these waiting jobs ahead of the others in this user's queue.
pub fn promote(queue: &Queue, jobs: &[&Job]) -> Result<()> {
    let mut queue = queue.clone();
    let at = clock::stamp();
    let events = jobs.iter().map(|job| Event::Promoted {
        job: job.id.clone(),
        at: at.clone(),
    });
    queue.lock()?.append(events.collect())?;
    let handle = Handle {
        uid: Identity::current().uid(),
        dir: queue.dir.clone(),
    };
    handle.let_runner_see(&queue);
    Ok(())
}
