//! What `stop` and `promote` change in a queue. Root does it as the queue's owner, and sees only names.

use super::ending::{self, Conclusion};
use super::wake;
use crate::allocate::lookup::{Known, Unfinished};
use crate::error::{Context, Result};
use crate::host::child;
use crate::host::clock;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::ledger::Ledger;
use crate::ledger::jobs::{Queue, revival};
use crate::model::job::{Event, Job};
use crate::model::lease::LeaseId;
use crate::model::outcome::Outcome;
use crate::model::word::Word;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashSet};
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

/// How a job stood when it was told to stop.
#[derive(Serialize, Deserialize)]
pub enum Halt {
    LeftQueue,
    /// It will not be retried. The work of this lease has yet to be stopped.
    Running(LeaseId),
    HadEnded,
}

impl Handle {
    pub fn of(job: &Unfinished) -> Self {
        Self {
            uid: job.uid,
            dir: job.queue.as_path().into(),
        }
    }

    fn unfinished(&self) -> Result<Vec<Unfinished>> {
        let mut listed = child::act_as(self.uid, || {
            let queue = Queue::at(&self.dir)?;
            let jobs = queue.jobs.all.iter().filter(|job| !job.has_ended());
            let listed = jobs.map(|job| Unfinished {
                id: job.id.clone(),
                uid: self.uid,
                queue: Word::of(&self.dir),
                name: job.name(),
                sweep_name: job.submission.name.clone(),
                is_waiting: job.is_waiting(),
            });
            Ok(Vec::from_iter(listed))
        })?;
        // A child that runs as a user must not have root act as another.
        listed.retain(|job| job.uid == self.uid);
        Ok(listed)
    }

    /// Cancels the jobs that wait, all in one step, so that none takes the room that another frees.
    pub fn halt(&self, ids: &[LeaseId], by_whom: &str) -> Result<Vec<Halt>> {
        self.change(|queue| halt(queue, ids, by_whom))
    }

    /// Has the queue's owner make a change, and returns once the host's queue shows it.
    pub fn change<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce(&mut Queue) -> Result<T>,
    ) -> Result<T> {
        let is_own = self.uid == Identity::current().uid();
        child::act_as(self.uid, || {
            let mut queue = Queue::at(&self.dir)?;
            let outcome = work(&mut queue)?;
            let_runner_see(&queue, is_own);
            Ok(outcome)
        })
    }

    /// Gives the keepers of jobs whose work has been stopped a moment to record that. It returns the jobs
    /// that are still running.
    pub fn wait_for_keepers(&self, ids: &[LeaseId]) -> Result<Vec<LeaseId>> {
        child::act_as(self.uid, || {
            let queue = Queue::at(&self.dir)?;
            let start = Instant::now();
            for id in ids {
                while queue.folder(id).has_keeper() && start.elapsed() < LAST_MOMENT {
                    thread::sleep(PAUSE);
                }
            }
            let running = ids.iter().filter(|id| queue.folder(id).has_keeper());
            Ok(running.cloned().collect())
        })
    }
}

/// A runner that root started would run the user's jobs in root's session, so that is left to the monitor.
fn let_runner_see(queue: &Queue, is_own: bool) {
    let has_runner = if is_own && queue.is_here() {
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

/// Like `Known::read`, with the unfinished jobs of every queue that this user may change.
pub fn read_with_unfinished(config: &Config) -> Result<Known> {
    let mut known = Known::read(&Ledger::of(config))?;
    for handle in handles(&known, config) {
        // The leases of a queue that cannot be read are stopped as any others are.
        let jobs = handle.unfinished().or_log("list a user's jobs");
        known.unfinished.extend(jobs.into_iter().flatten());
    }
    Ok(known)
}

/// Those of these jobs that are waiting, by the queue that has them.
pub fn waiting_by_queue(ids: &[LeaseId], known: &Known) -> BTreeMap<Handle, Vec<LeaseId>> {
    let mut wanted = HashSet::<&LeaseId>::from_iter(ids);
    let entries = ids.iter().filter_map(|id| known.entry(id));
    wanted.extend(entries.flat_map(|entry| entry.lease.known_ids()));
    let mut by_queue: BTreeMap<Handle, Vec<LeaseId>> = BTreeMap::new();
    for job in &known.unfinished {
        if job.is_waiting && wanted.contains(&job.id) {
            by_queue
                .entry(Handle::of(job))
                .or_default()
                .push(job.id.clone());
        }
    }
    by_queue
}

/// Root cannot know where a user keeps a queue, so it goes by the ledger, and by the tickets of runners that are down.
fn handles(known: &Known, config: &Config) -> BTreeSet<Handle> {
    let me = Identity::current();
    let may_change = |uid| me.is_root() || uid == me.uid();
    let mut queues = Vec::new();
    for queue in known.queues.iter().filter(|queue| queue.is_on_this_host()) {
        queues.push((me.uid(), queue.dir.clone()));
    }
    for entry in known.snapshot.entries() {
        if let Some(submitted) = &entry.lease.submitted
            && may_change(entry.lease.uid)
        {
            queues.push((entry.lease.uid, submitted.queue.as_path().into()));
        }
    }
    for ticket in revival::all(&config.data_dir) {
        let read = || {
            revival::queue_in(&ticket.path)
                .map(Word::of)
                .context("read a ticket")
        };
        if may_change(ticket.uid)
            && let Some(dir) = child::act_as(ticket.uid, read).or_log("find a queue")
        {
            queues.push((ticket.uid, dir.as_path().into()));
        }
    }
    queues
        .into_iter()
        .map(|(uid, dir)| Handle { uid, dir })
        .collect()
}

fn halt(queue: &mut Queue, ids: &[LeaseId], by_whom: &str) -> Result<Vec<Halt>> {
    let mut locked = queue.lock()?;
    let (mut halts, mut endings, mut events) = (Vec::new(), Vec::new(), Vec::new());
    for id in ids {
        halts.push(match locked.jobs().get(id) {
            Some(job) if job.is_waiting() => {
                endings.push(Conclusion::new(job, Outcome::Stopped, by_whom));
                Halt::LeftQueue
            }
            Some(job) if job.is_running() => {
                events.push(Event::Stopping {
                    job: id.clone(),
                    by_whom: by_whom.into(),
                });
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
    let_runner_see(&queue, true);
    Ok(())
}
