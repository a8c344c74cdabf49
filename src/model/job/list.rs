//! A queue's jobs, as its events have left them.

use super::{Again, Ask, End, Event, Job, Site, Stage, Stamp, Submission};
use crate::model::lease::LeaseId;
use crate::model::outcome::Outcome;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    pub site: Site,
    /// In the order of their submission.
    pub all: Vec<Job>,
    pub batches: Vec<Batch>,
    /// How many events have been applied.
    pub events: usize,
    /// Each job's place in `all`, by its own ID and by those of its leases.
    by_id: HashMap<LeaseId, usize>,
    last_position: usize,
}

/// The jobs of one submission.
#[derive(Clone, Debug)]
pub struct Batch {
    pub submission: Rc<Submission>,
    range: Range<usize>,
    /// Whether `--notify` has been run since one of them was last queued.
    pub is_notified: bool,
}

/// How a submission stands with the jobs that it waits for.
pub enum Readiness<'a> {
    /// `since` is the end of the last of them.
    Ready {
        since: Option<&'a Stamp>,
    },
    Awaiting(&'a Job),
    /// This job had to succeed, and has not.
    Doomed(&'a Job),
}

impl Jobs {
    pub fn at_site(site: Site) -> Self {
        Self {
            site,
            ..Self::default()
        }
    }

    pub fn get(&self, id: &LeaseId) -> Option<&Job> {
        self.all.get(*self.by_id.get(id)?)
    }

    /// Every ID that `get` takes.
    pub fn ids(&self) -> impl Iterator<Item = &LeaseId> {
        self.by_id.keys()
    }

    pub fn of(&self, batch: &Batch) -> &[Job] {
        &self.all[batch.range.clone()]
    }

    /// The jobs that were submitted together with this one, which is among them.
    pub fn siblings(&self, job: &Job) -> &[Job] {
        let Some(at) = self.by_id.get(&job.id) else {
            return &[];
        };
        &self.all[at - job.number..][..job.submission.ids.len()]
    }

    pub fn have_all_ended(&self) -> bool {
        self.all.iter().all(Job::has_ended)
    }

    pub fn readiness(&self, submission: &Submission) -> Readiness<'_> {
        let mut must_succeed = submission.after.iter().filter_map(|id| self.get(id));
        let has_not = |job: &&Job| job.outcome().is_some_and(|outcome| outcome != Outcome::Ok);
        if let Some(job) = must_succeed.find(has_not) {
            return Readiness::Doomed(job);
        }
        let mut ends = Vec::new();
        for job in submission.awaited().filter_map(|id| self.get(id)) {
            match job.end() {
                Some(end) => ends.push(&end.at),
                None => return Readiness::Awaiting(job),
            }
        }
        let since = ends.into_iter().max_by_key(|at| at.unix_ms);
        Readiness::Ready { since }
    }

    /// How many more of the job and its siblings `--at-once` lets run now.
    pub fn free_slots(&self, job: &Job) -> usize {
        let Some(most) = job.submission.at_once else {
            return usize::MAX;
        };
        let running = self.siblings(job).iter().filter(|job| job.is_running());
        most.saturating_sub(running.count())
    }

    /// Whether the job is still as it was in `earlier`, and lacks nothing but room.
    pub fn may_start(&self, earlier: &Job) -> bool {
        let Some(job) = self.get(&earlier.id) else {
            return false;
        };
        job.is_waiting()
            && job.lease == earlier.lease
            && job.ask == earlier.ask
            && self.free_slots(job) > 0
            && matches!(self.readiness(&job.submission), Readiness::Ready { .. })
    }

    pub fn apply(&mut self, event: Event) {
        self.events += 1;
        let at = event.job().and_then(|id| self.by_id.get(id)).copied();
        match (event, at) {
            (Event::Opened { site, .. }, _) => self.site = site,
            (Event::Submitted(submission), None) => self.add(Rc::from(submission)),
            (Event::Started { at: since, .. }, Some(at)) => {
                self.all[at].stage = Stage::Running { since };
                self.all[at].attempts += 1;
            }
            (Event::Ended { end, again, .. }, Some(at)) => self.end(at, end, again),
            (Event::Stopping { by_whom, .. }, Some(at)) => {
                self.all[at].retries_left = 0;
                self.all[at].stopped_by = Some(by_whom);
            }
            (Event::Rerun { at: now, again, .. }, Some(at)) => {
                self.all[at].retries_left = self.all[at].submission.retries;
                self.queue_again(at, now, again);
            }
            (
                Event::Changed {
                    ask,
                    wait,
                    requeued,
                    ..
                },
                Some(at),
            ) => {
                self.set_ask(at, ask);
                self.all[at].changed_wait = wait.or(self.all[at].changed_wait);
                if let Some(now) = requeued {
                    self.move_to_end(at, now);
                }
            }
            (Event::Promoted { at: now, .. }, Some(at)) => self.all[at].promoted = Some(now),
            (Event::Notified { .. }, Some(at)) => self.batch_of(at).is_notified = true,
            // No writer repeats an ID, or names a job that was never submitted.
            (Event::Submitted(_), Some(_)) | (_, None) => {}
        }
    }

    fn add(&mut self, submission: Rc<Submission>) {
        let first = self.all.len();
        let ask = Rc::new(submission.ask.clone());
        let queued = Rc::new(submission.at.clone());
        for (number, id) in submission.ids.iter().enumerate() {
            self.last_position += 1;
            self.by_id.insert(id.clone(), first + number);
            self.all.push(Job {
                id: id.clone(),
                submission: submission.clone(),
                number,
                ask: ask.clone(),
                lease: id.clone(),
                leases: vec![id.clone()],
                stage: Stage::Waiting,
                queued: queued.clone(),
                waits_since: queued.clone(),
                position: self.last_position,
                promoted: None,
                stopped_by: None,
                changed_wait: None,
                attempts: 0,
                retries_left: submission.retries,
                earlier: Vec::new(),
            });
        }
        self.batches.push(Batch {
            submission,
            range: first..self.all.len(),
            is_notified: false,
        });
    }

    fn end(&mut self, at: usize, end: End, again: Option<Again>) {
        let now = end.at.clone();
        let job = &mut self.all[at];
        job.stage = Stage::Ended(end);
        if let Some(again) = again {
            job.retries_left = job.retries_left.saturating_sub(1);
            self.queue_again(at, now, again);
        }
    }

    fn queue_again(&mut self, at: usize, now: Stamp, again: Again) {
        self.by_id.insert(again.lease.clone(), at);
        self.batch_of(at).is_notified = false;
        let job = &mut self.all[at];
        job.earlier.extend(job.end().cloned());
        job.stage = Stage::Waiting;
        job.leases.push(again.lease.clone());
        job.lease = again.lease;
        job.stopped_by = None;
        job.waits_since = Rc::new(now.clone());
        self.move_to_end(at, now);
        self.set_ask(at, again.ask);
    }

    fn move_to_end(&mut self, at: usize, now: Stamp) {
        self.last_position += 1;
        let job = &mut self.all[at];
        job.queued = Rc::new(now);
        job.position = self.last_position;
        job.promoted = None;
    }

    /// A sweep's jobs share one for as long as they can.
    fn set_ask(&mut self, at: usize, ask: Ask) {
        if *self.all[at].ask != ask {
            self.all[at].ask = Rc::new(ask);
        }
    }

    /// `at` is a job's place in `all`.
    fn batch_of(&mut self, at: usize) -> &mut Batch {
        let number = self.batches.partition_point(|batch| batch.range.end <= at);
        &mut self.batches[number]
    }
}

impl Submission {
    pub fn awaited(&self) -> impl Iterator<Item = &LeaseId> {
        self.after.iter().chain(&self.after_any)
    }
}

/// Names are used again. So of these jobs, which share one, only the last submission's count once they have
/// ended. Submissions in quick succession, as from a loop, are taken as one.
pub fn without_outdated(mut jobs: Vec<&Job>) -> Vec<&Job> {
    const LONGEST_PAUSE_MS: u64 = 10_000;
    let submitted = |job: &Job| job.submission.at.unix_ms;
    let times = BTreeSet::from_iter(jobs.iter().map(|job| submitted(job)));
    let mut first = times.last().copied().unwrap_or_default();
    for time in times.into_iter().rev() {
        if first - time <= LONGEST_PAUSE_MS {
            first = time;
        }
    }
    jobs.retain(|job| !job.has_ended() || submitted(job) >= first);
    jobs
}
