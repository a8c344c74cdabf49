//! The rest of a container's lease: it is bound to the container's process, and later released.

use super::start_deadline;
use crate::engines::containers::PodmanRecord;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::notes::{Notes, Topic};
use crate::host::process;
use crate::ledger::Ledger;
use crate::model::holder::Holder;
use crate::model::lease::{Lease, LeaseId, LimitKind, MAX_NAME, ProcessId, State};
use crate::model::snapshot::Entry;
use crate::nvidia::hard_limit::{self, LimitFailure};
use crate::text::clip;
use crate::workload::oci::MountedLease;
use log::debug;
use std::path::Path;

/// In characters.
const MAX_CONTAINER_ID: usize = 1024;

/// A container that the runtime has created, and not started.
pub struct Created<'a> {
    pub id: &'a str,
    pub pid: Option<u32>,
    pub bundle: &'a Path,
}

/// Ties a pending lease to its container's process, and sets its hard limit if it has one. With
/// `clear_limit`, it lifts any hard limit that an ended container has left on the cgroup.
pub fn bind(config: &Config, id: &LeaseId, container: &Created, clear_limit: bool) -> Result<()> {
    let ledger = Ledger::at(&config.state_dir);
    let mut lease = pending(&ledger, id)?;
    let process = first_process(container)?;
    lease.state = State::Bound;
    // This comes first, so that the container does not wait for ever if this process is killed.
    if let Some(deadline) = lease.expires.take() {
        start_deadline::enforce(process, deadline).or_log("keep the deadline for the start");
    }
    lease.container = Some(clip(container.id, MAX_CONTAINER_ID));
    lease.follow(process);
    lease.cgroup = own_cgroup(process.pid);
    if let Some(name) = better_name(&lease, container) {
        lease.name = clip(&name, MAX_NAME);
    }

    if lease.limit == LimitKind::Hard {
        set_hard_limit(config, &lease, process.pid)?;
    } else if clear_limit && let Some(cgroup) = &lease.cgroup {
        // If this fails, the container has at worst a smaller limit than its share.
        hard_limit::clear(config, cgroup, &lease.gpus).or_log("lift an old hard limit");
    }

    let lock = ledger.lock(config.lock_timeout)?;
    // The lease could have expired, and its room have been given away, while the limit was being set.
    pending(&ledger, id)?;
    lock.write(&lease)?;
    drop(lock);
    debug!("bound lease {id} to process {}", process.pid);
    Ok(())
}

fn pending(ledger: &Ledger, id: &LeaseId) -> Result<Lease> {
    match ledger.own(id) {
        Some(lease) if lease.state == State::Pending => Ok(lease),
        _ => Err(Error::host(format!(
            "lease {id} expired, or went to another container, before this one was created"
        ))
        .with_remedy("start it again, and raise pending_timeout if creation is slow")),
    }
}

fn first_process(container: &Created) -> Result<ProcessId> {
    container.pid.and_then(process::identify).ok_or_else(|| {
        Error::host("the container's process is not there")
            .with_remedy("look at the runtime's own error")
    })
}

/// `None` for a container that shares the cgroup of whoever started it, as a rootless one may.
fn own_cgroup(pid: u32) -> Option<String> {
    let cgroup = process::cgroup(pid)?;
    if cgroup == "/" || process::cgroup(std::process::id()).as_ref() == Some(&cgroup) {
        return None;
    }
    Some(cgroup)
}

/// The bundle's path leads to Podman's name for a container, even where the spec did not.
fn better_name(lease: &Lease, container: &Created) -> Option<String> {
    if lease.holder() == Holder::Pod || lease.named {
        return None;
    }
    let given =
        PodmanRecord::of_bundle(container.bundle, container.id).and_then(PodmanRecord::name);
    if given.is_none() && lease.name.is_empty() {
        return Some(container.id.to_owned());
    }
    given
}

/// The container's env and files already assume the limit, so it must not start without one.
fn set_hard_limit(config: &Config, lease: &Lease, pid: u32) -> Result<()> {
    let outcome = match &lease.cgroup {
        Some(cgroup) => hard_limit::set(config, cgroup, &lease.gpus),
        None => Err(LimitFailure::Controller(Error::host(
            "the container has no cgroup of its own",
        ))),
    };
    let Err(failure) = outcome else {
        return Ok(());
    };
    // A container that was killed meanwhile has taken its cgroup along, which says nothing about the host.
    if !process::has_ended(pid) {
        note_failure(config, &failure);
    }
    Err(
        Error::host(format!("cannot set the hard limit ({failure})"))
            .with_remedy("start the container again, or set enforce = \"off\" in the config file"),
    )
}

/// The next start then plans no hard limit where this one failed.
fn note_failure(config: &Config, failure: &LimitFailure) {
    let topic = match failure {
        LimitFailure::Gpu { uuid, .. } => Topic::FailedLimit(uuid),
        LimitFailure::Controller(_) => Topic::FailedController,
        LimitFailure::Driver(_) => return,
    };
    Notes::of(config).write(topic, &failure.to_string());
}

/// Ends the lease of a container that has stopped. `container` is its ID, if the runtime gave one.
pub fn release(config: &Config, id: &LeaseId, container: Option<&str>) -> Result<()> {
    let ledger = Ledger::of(config);
    let lease = match ledger.entry(id) {
        Some(entry) if entry.own => entry.lease,
        // A runtime may call this twice, and the second call must leave a resting lease alone.
        None if ledger.is_resting(id) => return Ok(()),
        _ => return ledger.end(id),
    };
    // Two containers of one bundle name the same lease, and only the one that bound it may end it.
    if let Some(container) = container
        && lease.state == State::Bound
        && lease.container != Some(clip(container, MAX_CONTAINER_ID))
    {
        debug!("lease {id} belongs to another container, and stays");
        return Ok(());
    }
    debug!("releasing lease {id}");
    ledger.end_stopped(&lease)
}

/// Like `release`, for a lease that only a mount of the container names, as any container's could.
pub fn release_mounted(config: &Config, mounted: &MountedLease, container: &str) -> Result<()> {
    let ledger = Ledger::of(&Config {
        state_dir: mounted.state_dir.clone(),
        ..config.clone()
    });
    let container = clip(container, MAX_CONTAINER_ID);
    match ledger.peek(&mounted.id) {
        Some(found) if found.own && found.lease.container == Some(container) => {
            ledger.end_stopped(&found.lease)
        }
        _ => Ok(()),
    }
}

/// A container can have GPUs and no lease, if the wrapper was killed just as it was created, or if its bundle
/// was served for another. It may also have been given a job's directory by hand.
pub fn check_is_bound(mounted: &MountedLease, container: &str) -> Result<()> {
    if let Some(Entry { lease, .. }) = Ledger::at(&mounted.state_dir).living(&mounted.id)
        && lease.state == State::Bound
        && lease
            .container
            .is_none_or(|own| own == clip(container, MAX_CONTAINER_ID))
    {
        return Ok(());
    }
    Err(Error::host(format!(
        "lease {} has ended, or is another container's",
        mounted.id
    ))
    .with_remedy("stop this container, and start it again"))
}
