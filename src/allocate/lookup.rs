//! Finds the work that a person means by a name or by the start of an ID, and says whose it is.

use crate::error::{Error, Result};
use crate::host::users::{self, Identity};
use crate::ledger::Ledger;
use crate::ledger::jobs::{self, Queue};
use crate::model::job::{Job, without_outdated};
use crate::model::lease::{Lease, LeaseId};
use crate::model::snapshot::{Entry, Snapshot};
use crate::model::word::Word;
use crate::text::excerpt;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// With fewer, a place in the queue or a GPU's index would pass for the start of someone's ID.
const LEAST_CHARACTERS: usize = 4;

/// The ledger's records, and this user's jobs, which outlast theirs.
pub struct Known {
    pub snapshot: Snapshot,
    pub queues: Vec<Queue>,
    /// Those of this host, in any queue that this user may change. Only a command that cancels jobs adds them.
    pub unfinished: Vec<Unfinished>,
}

/// What root may know of anyone's job that has not ended. Most of a sweep has no record in the ledger.
#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    pub id: LeaseId,
    pub uid: u32,
    pub queue: Word,
    pub name: String,
    pub sweep_name: String,
    pub is_waiting: bool,
}

impl Known {
    pub fn read(ledger: &Ledger) -> Result<Self> {
        Ok(Self {
            snapshot: ledger.snapshot()?,
            queues: Queue::all(),
            unfinished: Vec::new(),
        })
    }

    /// `id` is the job's own, or that of any of its leases.
    pub fn job(&self, id: &LeaseId) -> Option<(&Queue, &Job)> {
        let find = |id| {
            let mut queues = self.queues.iter();
            queues.find_map(|queue| Some((queue, queue.jobs.get(id)?)))
        };
        // The queue is not told of the lease that a restart gives a job's container.
        find(id).or_else(|| find(self.snapshot.entry(id)?.lease.first_id.as_ref()?))
    }

    /// Oldest first within each queue.
    pub fn jobs(&self) -> impl Iterator<Item = (&Queue, &Job)> {
        let queues = self.queues.iter();
        queues.flat_map(|queue| queue.jobs.all.iter().map(move |job| (queue, job)))
    }

    /// The record of a lease, or of a job's present attempt.
    pub fn entry(&self, id: &LeaseId) -> Option<&Entry> {
        match self.job(id) {
            Some((_, job)) if job.is_waiting() => self.snapshot.entry(&job.lease),
            Some((_, job)) => self.snapshot.of_attempt(&job.lease, &job.id),
            None => self.snapshot.known_as(id),
        }
    }

    /// Fails for a job that only another host can change.
    pub fn check_host(&self, id: &LeaseId) -> Result<()> {
        match self.job(id) {
            Some((queue, job)) => queue.check_host(&job.describe()),
            None => Ok(()),
        }
    }

    /// Fails for anything but a job of this queue.
    pub fn job_in(&self, queue: &Queue, id: &LeaseId) -> Result<&Job> {
        let (its_own, job) = self.job(id).ok_or_else(|| not_submitted(id))?;
        if its_own.dir == queue.dir {
            return Ok(job);
        }
        let job = job.describe();
        its_own.check_host(&job)?;
        let summary =
            format!("{job} was submitted with another config file, or in another Slurm job");
        Err(Error::request(summary).with_remedy("run this command in the same way"))
    }

    /// An ID means one piece of work, and a name may mean many.
    pub fn find(&self, typed: &str) -> Result<Vec<LeaseId>> {
        let by_id = self.with_id_starting(typed);
        let by_name = self.named(typed)?;
        let typed = excerpt(typed);
        match (by_id.len(), by_name.len()) {
            (1, 0) => Ok(by_id),
            (0, 1..) => Ok(by_name),
            (0, 0) => Err(unknown(&typed)),
            (_, 0) => Err(several(&typed)),
            _ => Err(
                Error::request(format!("{typed} is both a name and the start of an ID"))
                    .with_remedy("give the whole ID"),
            ),
        }
    }

    /// As `find`, for several. What is named twice is listed once.
    pub fn find_all(&self, typed: &[String]) -> Result<Vec<LeaseId>> {
        let mut ids = Vec::new();
        for typed in typed {
            ids.extend(self.find(typed)?);
        }
        let mut seen = HashSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        Ok(ids)
    }

    /// The leases of what `find` finds. Of several, it keeps those whose record `suits`. If none does,
    /// it keeps one, of which the caller can say why.
    pub fn find_leases(&self, typed: &str, suits: impl Fn(&Lease) -> bool) -> Result<Vec<LeaseId>> {
        let ids = self.find(typed)?;
        let entries = ids.iter().filter_map(|id| self.entry(id));
        let leases = entries
            .filter(|entry| suits(&entry.lease))
            .map(|entry| entry.lease.id.clone());
        let leases = Vec::from_iter(leases);
        match ids.first() {
            Some(id) if leases.is_empty() => {
                self.check_host(id)?;
                Ok(vec![self.job(id).map_or(id, |(_, job)| &job.lease).clone()])
            }
            _ => Ok(leases),
        }
    }

    fn with_id_starting(&self, typed: &str) -> Vec<LeaseId> {
        let damaged = self.snapshot.ignored.iter().map(|file| &file.id);
        let of_jobs = self.queues.iter().flat_map(|queue| queue.jobs.ids());
        let unfinished = self.unfinished.iter().map(|job| &job.id);
        let with_folders = jobs::folder_ids();
        let all = self.snapshot.known_ids().chain(damaged).chain(of_jobs);
        let found = starting_with(typed, all.chain(unfinished).chain(&with_folders));

        // A job has an ID for each attempt.
        let own_ids = found
            .into_iter()
            .map(|id| self.job(id).map_or(id, |(_, job)| &job.id));
        BTreeSet::from_iter(own_ids).into_iter().cloned().collect()
    }

    /// This user's work of that name, or else that of the one other user who has any.
    fn named(&self, name: &str) -> Result<Vec<LeaseId>> {
        let mut by_user = self.other_work_named(name);
        let own = by_user
            .remove(&Identity::current().uid())
            .unwrap_or_default();
        let mut jobs = self.jobs_named(name);
        if !own.is_empty() && jobs.iter().all(|job| job.has_ended()) {
            jobs.clear();
        }
        if !own.is_empty() || !jobs.is_empty() {
            return Ok(jobs.iter().map(|job| job.id.clone()).chain(own).collect());
        }
        if by_user.len() > 1 {
            let summary = format!("several users have work named {}", excerpt(name));
            return Err(Error::request(summary).with_remedy("give an ID from tfgpu status"));
        }
        Ok(by_user.into_values().flatten().collect())
    }

    /// By user, all that is not in this user's queues.
    fn other_work_named(&self, name: &str) -> BTreeMap<u32, Vec<LeaseId>> {
        let entries = self
            .snapshot
            .claimants()
            .filter(|entry| has_name(&entry.lease, name));
        let leases = entries.map(|entry| (entry.lease.uid, &entry.lease.id));
        let jobs = self
            .unfinished
            .iter()
            .filter(|job| job.name == name || job.sweep_name == name);
        let mut by_user: BTreeMap<u32, Vec<LeaseId>> = BTreeMap::new();
        for (uid, id) in leases.chain(jobs.map(|job| (job.uid, &job.id))) {
            if self.job(id).is_none() {
                by_user.entry(uid).or_default().push(id.clone());
            }
        }
        by_user
    }

    /// Another host's count only if this one has none.
    fn jobs_named(&self, name: &str) -> Vec<&Job> {
        let named = self.jobs().filter(|(_, job)| {
            let sweep = &job.submission.name;
            sweep == name || (name.starts_with(sweep) && job.name() == name)
        });
        let here = users::host_name();
        let (local, remote): (Vec<_>, _) =
            named.partition(|(queue, _)| queue.jobs.site.host == here);
        let found = if local.is_empty() { remote } else { local };
        without_outdated(found.into_iter().map(|(_, job)| job).collect())
    }
}

fn has_name(lease: &Lease, name: &str) -> bool {
    let submitted = lease.submitted.as_ref();
    lease.name == name || submitted.is_some_and(|job| job.sweep_name == name)
}

fn starting_with<'a>(
    typed: &str,
    ids: impl IntoIterator<Item = &'a LeaseId>,
) -> BTreeSet<&'a LeaseId> {
    let start = typed.trim().to_ascii_lowercase();
    if start.len() < LEAST_CHARACTERS {
        return BTreeSet::new();
    }
    let ids = ids.into_iter();
    ids.filter(|id| id.as_str().starts_with(&start)).collect()
}

/// Fails unless exactly one of the IDs starts with what was typed.
pub fn find_id<'a>(typed: &str, known: impl IntoIterator<Item = &'a LeaseId>) -> Result<LeaseId> {
    match Vec::from_iter(starting_with(typed, known))[..] {
        [id] => Ok(id.clone()),
        [] => Err(unknown(&excerpt(typed))),
        _ => Err(several(&excerpt(typed))),
    }
}

fn unknown(typed: &str) -> Error {
    Error::request(format!("nothing has the name or the ID {typed}")).with_remedy(format!(
        "give a name, or at least {LEAST_CHARACTERS} characters of an ID, from tfgpu jobs or tfgpu status"
    ))
}

pub fn not_submitted(id: &LeaseId) -> Error {
    Error::request(format!(
        "{id} is not among the jobs that you have submitted"
    ))
    .with_remedy("tfgpu jobs lists those, and tfgpu history has all other work")
}

fn several(typed: &str) -> Error {
    Error::request(format!("several IDs start with {typed}")).with_remedy("give more of the ID")
}

/// Such as `215f2141c0ffee00 (alice/jupyter)`, and safe to print.
pub fn describe(entry: &Entry) -> String {
    let lease = &entry.lease;
    format!("{} ({})", lease.id, lease.label(&users::name(lease.uid)))
}

/// A container that Docker runs for a user counts as theirs, although root wrote its record.
pub fn is_this_users(entry: &Entry) -> bool {
    entry.lease.uid == Identity::current().uid()
}

pub fn not_yours(entry: &Entry) -> Error {
    Error::host(format!("lease {} is not yours", describe(entry)))
        .with_remedy("ask its owner, or root")
}
