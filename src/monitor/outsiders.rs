//! Follows the outsiders from one sample to the next, and leaves word of them for the leases that they squeeze.

use super::as_owner::as_owner;
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::{clock, process};
use crate::ledger::{self, Ledger};
use crate::model::holder::Holder;
use crate::model::job::name;
use crate::model::lease::{Lease, LeaseId, MAX_NAME};
use crate::model::outsider::Outsider;
use crate::model::state::HostState;
use crate::nvidia::cap_library::session;
use crate::placement::{Card, Occupancy};
use crate::state::outsiders;
use crate::text::{clip_middle, join};
use std::collections::BTreeMap;
use std::ffi::OsString;

/// The outsiders that there are now. One that was among the `earlier` keeps its ID, its name and its start.
pub fn follow(config: &Config, state: &HostState, earlier: &[Outsider]) -> Vec<Outsider> {
    let followed = outsiders::find(state).into_iter().filter_map(|found| {
        let known = earlier.iter().find(|known| known.is_same_work(&found));
        let mut outsider = known.cloned().or_else(|| first_seen(&found, config))?;
        outsider.lease.gpus = found.lease.gpus;
        outsider.pids = found.pids;
        Some(outsider)
    });
    followed.collect()
}

fn first_seen(found: &Outsider, config: &Config) -> Option<Outsider> {
    let pid = *found.pids.first()?;
    let words = process::arguments(pid)?;
    let mut name = name::by_default(&Vec::from_iter(words.iter().map(OsString::from)));
    if let Some(container) = &found.lease.container {
        name += &format!("@{container:.12}");
    }
    let lease = Lease {
        id: ledger::random_id().or_log("give an outsider an ID")?,
        name: clip_middle(&name, MAX_NAME),
        created: clock::unix_seconds(),
        since: clock::uptime_micros(),
        ..found.lease.clone()
    };
    Some(Outsider {
        lease,
        pids: Vec::new(),
        was_let_through: session::has_let_through(config, pid),
    })
}

/// What each lease has been left, which its capping library shows if the driver refuses it memory.
#[derive(Default)]
pub struct Blame(BTreeMap<LeaseId, String>);

impl Blame {
    pub fn update(&mut self, config: &Config, state: &HostState) {
        self.0.retain(|id, _| state.snapshot.is_living(id));
        if self.0.is_empty() && state.outsiders.is_empty() {
            return;
        }
        let mut cards = Occupancy::before_queue(state, None).cards;
        cards.retain(|card| card.promised() + card.outside > card.gpu.capacity);
        // A pod's author is not a user of the node, and is not told who is.
        for entry in state
            .snapshot
            .living
            .iter()
            .filter(|entry| entry.lease.holder() != Holder::Pod)
        {
            let id = &entry.lease.id;
            let own = cards.iter().filter(|card| card.claim_of(id).is_some());
            let text = join(own.filter_map(describe), ", and ");
            if text != self.0.get(id).map_or("", String::as_str) {
                as_owner(entry, "tell a lease of an outsider", || {
                    Ledger::of(config).leave_blame(id, &text)
                });
                self.0.insert(id.clone(), text);
            }
        }
    }
}

fn describe(card: &Card) -> Option<String> {
    let largest = card.outsiders.first()?;
    Some(format!(
        "{} has {} of GPU {} with no lease",
        process::describe(largest.pid),
        largest.used?,
        card.gpu.label()
    ))
}
