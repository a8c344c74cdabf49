//! Which work `tfgpu stop` has been asked to stop.

use super::Args;
use crate::allocate::lookup::{Known, Unfinished};
use crate::allocate::stop;
use crate::error::{Error, Result};
use crate::host::logging;
use crate::host::users::{self, Identity};
use crate::jobs::control::Handle;
use crate::ledger::jobs::JobFolder;
use crate::model::job::Job;
use crate::model::lease::{self, LeaseId};
use crate::model::snapshot::Entry;
use crate::text::{counted, excerpt};
use std::collections::HashSet;

pub struct Target {
    pub id: LeaseId,
    pub uid: u32,
    pub name: String,
    /// The name that it shares with the rest of its sweep.
    sweep_name: Option<String>,
    /// The queue of a submitted job. Other work has only its lease.
    pub queue: Option<Handle>,
}

impl Target {
    /// Such as `215f2141c0ffee00 (alice/jupyter)`, and safe to print.
    pub fn describe(&self, user_name: &str) -> String {
        format!("{} ({})", self.id, lease::label(user_name, &self.name))
    }

    fn of_job(job: &Unfinished) -> Self {
        Self {
            id: job.id.clone(),
            uid: job.uid,
            name: job.name.clone(),
            sweep_name: Some(job.sweep_name.clone()),
            queue: Some(Handle::of(job)),
        }
    }

    fn of_lease(entry: &Entry) -> Self {
        Self {
            id: entry.lease.id.clone(),
            uid: entry.lease.uid,
            name: entry.lease.name.clone(),
            sweep_name: None,
            queue: None,
        }
    }
}

pub struct Selection {
    pub targets: Vec<Target>,
    /// What was named, and had ended before.
    pub ended: Vec<LeaseId>,
}

/// A mistyped name stops nothing at all.
pub fn select(args: &Args, known: &Known) -> Result<Selection> {
    if args.jobs.is_empty() {
        return Ok(Selection {
            targets: matching(args, known)?,
            ended: Vec::new(),
        });
    }
    let ids = known.find_all(&args.jobs)?;
    let entries = ids.iter().filter_map(|id| known.entry(id));
    let mut wanted = HashSet::<&LeaseId>::from_iter(&ids);
    wanted.extend(entries.flat_map(|entry| entry.lease.known_ids()));
    let jobs = known
        .unfinished
        .iter()
        .filter(|job| wanted.contains(&job.id));
    let mut targets = Vec::from_iter(jobs.map(Target::of_job));

    let taken = HashSet::<LeaseId>::from_iter(targets.iter().map(|job| job.id.clone()));
    let mut ended = Vec::new();
    for id in ids.iter().filter(|id| !taken.contains(id)) {
        match known.entry(id) {
            Some(entry) if is_of(entry, &taken) => {}
            // A container can be started again after its job has ended.
            Some(entry) if known.job(id).is_none() || known.snapshot.is_living(&entry.lease.id) => {
                targets.push(Target::of_lease(entry))
            }
            _ => {
                check_has_ended(id, known)?;
                ended.push(id.clone());
            }
        }
    }
    Ok(Selection { targets, ended })
}

/// Work that this host does not have may still be going on elsewhere, if the home is shared.
fn check_has_ended(id: &LeaseId, known: &Known) -> Result<()> {
    match known.job(id) {
        Some((_, job)) if job.has_ended() => Ok(()),
        Some(_) => known.check_host(id),
        None if JobFolder::find(id).is_some_and(|folder| folder.has_keeper()) => {
            Err(Error::request(format!(
                "{id} is a job on another host, which an earlier tfgpu did not record"
            ))
            .with_remedy("run this command on the host where you started it"))
        }
        None => Ok(()),
    }
}

fn is_of(entry: &Entry, jobs: &HashSet<LeaseId>) -> bool {
    entry.lease.known_ids().any(|id| jobs.contains(id))
}

fn matching(args: &Args, known: &Known) -> Result<Vec<Target>> {
    let owner = owner(args)?;
    let is_owners = |uid| owner.is_none_or(|owner| owner == uid);
    let jobs = known.unfinished.iter().filter(|job| is_owners(job.uid));
    let mut targets = Vec::from_iter(jobs.map(Target::of_job));
    let jobs = HashSet::from_iter(targets.iter().map(|job| job.id.clone()));
    // A resting container may be about to be restarted by its policy.
    let leases = known
        .snapshot
        .claimants()
        .filter(|entry| is_owners(entry.lease.uid) && !is_of(entry, &jobs));
    targets.extend(leases.map(Target::of_lease));
    targets.retain(|target| {
        !known
            .entry(&target.id)
            .is_some_and(stop::is_around_this_process)
    });

    let is_match = |name: &str| {
        args.name
            .as_ref()
            .is_none_or(|pattern| pattern.matches(name))
    };
    targets.retain(|target| {
        is_match(&target.name) || target.sweep_name.as_deref().is_some_and(is_match)
    });
    if is_owners(Identity::current().uid()) {
        let is_left = |job: &Job| {
            !job.has_ended() && (is_match(&job.submission.name) || is_match(&job.name()))
        };
        tell_of_other_hosts(known, is_left, targets.is_empty())?;
    }
    if let Some(pattern) = &args.name
        && targets.is_empty()
    {
        let pattern = excerpt(pattern.as_str());
        return Err(
            Error::request(format!("nothing that you may stop is named {pattern}"))
                .with_remedy("tfgpu jobs and tfgpu status show the names"),
        );
    }
    Ok(targets)
}

/// Whose work a pattern may match. `None` is everyone's.
fn owner(args: &Args) -> Result<Option<u32>> {
    let me = Identity::current();
    let Some(name) = &args.user else {
        return Ok((args.mine || !me.is_root()).then_some(me.uid()));
    };
    let Some(uid) = users::find(name) else {
        return Err(
            Error::request(format!("this host has no user {}", excerpt(name)))
                .with_remedy("give a name from tfgpu status, or a UID"),
        );
    };
    if uid != me.uid() && !me.is_root() {
        return Err(
            Error::host(format!("the work of {} is not yours", excerpt(name)))
                .with_remedy("ask its owner, or root"),
        );
    }
    Ok(Some(uid))
}

/// It is an error if nothing on this host was meant.
fn tell_of_other_hosts(
    known: &Known,
    is_meant: impl Fn(&Job) -> bool,
    is_error: bool,
) -> Result<()> {
    for queue in known.queues.iter().filter(|queue| !queue.is_on_this_host()) {
        let meant = Vec::from_iter(queue.jobs.all.iter().filter(|job| is_meant(job)));
        match meant.first() {
            Some(job) if is_error => return queue.check_host(&job.describe()),
            Some(_) => logging::notice(format_args!(
                "this leaves {} on {}, which only that host can stop",
                counted(meant.len(), "job"),
                queue.jobs.site.host
            )),
            None => {}
        }
    }
    Ok(())
}
