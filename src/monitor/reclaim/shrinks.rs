//! Shrinks idle leases, each in a child of the monitor's.

use super::notices::{self, Notices};
use crate::allocate::resize::{Resized, Wish, resize, sizer};
use crate::error::{Error, Result};
use crate::host::child::{self, Child, Silence};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::namespace;
use crate::model::lease::{Lease, LeaseId};
use crate::model::reclaim::Warning;
use crate::model::snapshot::Entry;
use crate::model::watch::Watchlist;
use std::collections::BTreeMap;
use std::time::Instant;

#[derive(Default)]
pub struct Shrinks(BTreeMap<LeaseId, Shrink>);

struct Shrink {
    /// It answers with the new record.
    child: Child<Result<Lease>>,
    before: Lease,
    warning: Warning,
}

impl Shrinks {
    pub fn begin(&mut self, entry: &Entry, warning: Warning, config: &Config) {
        if self.0.contains_key(&entry.lease.id) {
            return;
        }
        let child = Child::spawn(|answer| answer(&shrink(entry, config)));
        if let Some(child) = child.or_log("begin to shrink a lease") {
            let before = entry.lease.clone();
            self.0.insert(
                before.id.clone(),
                Shrink {
                    child,
                    before,
                    warning,
                },
            );
        }
    }

    /// Whatever comes of it, a lease is tried only once. If it is still in the way, it is then stopped.
    pub fn collect(&mut self, watchlist: &mut Watchlist, notices: &mut Notices, config: &Config) {
        self.0.retain(|id, shrink| {
            let outcome = match shrink.child.receive(Instant::now()) {
                Ok(outcome) => outcome,
                Err(Silence::Crashed) => Err(Error::host("the process that was shrinking it died")),
                Err(Silence::Hung) => return true,
            };
            if let Some(watched) = watchlist.leases.get_mut(id) {
                watched.was_shrunk = true;
            }
            match outcome {
                Ok(after) if after.worth() < shrink.before.worth() => {
                    notices.shrunk(&shrink.before, &after, &shrink.warning, config)
                }
                Ok(_) => {}
                Err(error) => notices::log(
                    &format!(
                        "cannot shrink {}, because {}",
                        shrink.before.in_syslog(),
                        error.summary
                    ),
                    config,
                ),
            }
            false
        });
    }

    pub fn is_busy(&self) -> bool {
        !self.0.is_empty()
    }
}

fn shrink(entry: &Entry, config: &Config) -> Result<Lease> {
    // The monitor's unit makes the cgroups read-only.
    namespace::enter_hosts_mounts().or_log("enter the host's mounts");
    let shrink = || {
        let Resized { after, state, .. } = resize(config, &entry.lease.id, &Wish::WhileIdle)?;
        sizer::start_if_needed(config, &after, &state.inventory).or_log("start a sizer");
        Ok(after)
    };
    if entry.own {
        return shrink();
    }
    child::act_as(entry.lease.uid, shrink)
}
