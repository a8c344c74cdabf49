//! Carries out the warnings and stops that `placement::Review` decides on. Nothing here waits, so no
//! slow engine or program delays a sample.

mod notices;
mod shrinks;

use crate::allocate::stop::Stopper;
use crate::error::{Error, Result};
use crate::host::child::{Child, Silence};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::host::{clock, namespace, users};
use crate::ledger::{Ledger, Why};
use crate::model::lease::{Lease, LeaseId};
use crate::model::reclaim::Warning;
use crate::model::snapshot::{Entry, Snapshot};
use crate::model::state::HostState;
use crate::model::watch::Watchlist;
use crate::nvidia::work_proof::WorkProof;
use crate::placement::{Action, Review};
use notices::Notices;
use shrinks::Shrinks;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Brings the watchlist's warnings up to date, and says what is to be done.
/// `with_outsiders` is `state` with the outsiders as leases.
pub fn review(
    config: &Config,
    state: &HostState,
    with_outsiders: &HostState,
    watchlist: &mut Watchlist,
) -> Vec<Action> {
    let watched = watchlist.leases.values();
    let mut exempt: BTreeSet<u32> = watched.map(|watched| watched.episode.uid).collect();
    // While the directory service is down its users have no names, and must not lose their exemption.
    exempt.retain(|uid| {
        config.is_exempt(*uid) || (watchlist.exempt.contains(uid) && !users::has_name(*uid))
    });
    watchlist.exempt.clone_from(&exempt);
    let proof = WorkProof::read(config, &state.inventory.driver_version);
    let unproved = state.inventory.gpus.iter().filter(|gpu| !proof.covers(gpu));
    let review = Review {
        state,
        with_outsiders,
        rules: &config.reclaim,
        exempt: &exempt,
        unproved: &unproved.map(|gpu| gpu.uuid.clone()).collect(),
        now: clock::now(),
    };
    review.run(watchlist)
}

#[derive(Default)]
pub struct Reclaimer {
    notices: Notices,
    shrinks: Shrinks,
    under_way: BTreeMap<LeaseId, Stop>,
    failed: BTreeMap<LeaseId, Failure>,
}

struct Stop {
    child: Child<Result<()>>,
    lease: Lease,
    warning: Warning,
}

struct Failure {
    error: Error,
    time: Instant,
}

impl Reclaimer {
    /// Drops the stops that must not begin now, and notes the others in the watchlist.
    pub fn plan(&mut self, actions: &mut Vec<Action>, watchlist: &mut Watchlist) {
        self.failed
            .retain(|id, _| watchlist.leases.contains_key(id));
        actions.retain(|action| match action {
            Action::Warn(..) => true,
            Action::Stop(id, _) | Action::Shrink(id, _) => self.may_begin(id),
        });
        for (id, watched) in &mut watchlist.leases {
            if !self.under_way.contains_key(id) {
                watched.stopping = None;
            }
        }
        for action in actions {
            if let Action::Stop(id, warning) = action
                && let Some(watched) = watchlist.leases.get_mut(id)
            {
                watched.stopping = Some(warning.clone());
            }
        }
    }

    fn may_begin(&self, id: &LeaseId) -> bool {
        let failure = self.failed.get(id);
        let has_just_failed = failure.is_some_and(|failure| failure.time.elapsed() < RETRY_AFTER);
        !self.under_way.contains_key(id) && !has_just_failed
    }

    pub fn act(&mut self, actions: Vec<Action>, snapshot: &Snapshot, config: &Config) {
        for action in actions {
            let (Action::Warn(id, _) | Action::Stop(id, _) | Action::Shrink(id, _)) = &action;
            let Some(entry) = snapshot.entry(id) else {
                continue;
            };
            match action {
                Action::Warn(_, warning) => self.notices.warn(&entry.lease, &warning, config),
                Action::Stop(_, warning) => self.begin(entry, warning, config),
                Action::Shrink(_, warning) => self.shrinks.begin(entry, warning, config),
            }
        }
    }

    fn begin(&mut self, entry: &Entry, warning: Warning, config: &Config) {
        let lease = entry.lease.clone();
        match Child::spawn(|answer| answer(&stop(entry, &warning, config))) {
            Ok(child) => {
                let stop = Stop {
                    child,
                    lease,
                    warning,
                };
                self.under_way.insert(entry.lease.id.clone(), stop);
            }
            Err(error) => self.note_failure(&lease, error, config),
        }
    }

    /// Takes in the stops and the notifications that have finished.
    pub fn collect(&mut self, watchlist: &mut Watchlist, config: &Config) {
        for (id, mut stop) in std::mem::take(&mut self.under_way) {
            let outcome = match stop.child.receive(Instant::now()) {
                Ok(outcome) => outcome,
                Err(Silence::Crashed) => Err(Error::host("the process that was stopping it died")),
                Err(Silence::Hung) => {
                    self.under_way.insert(id, stop);
                    continue;
                }
            };
            match outcome {
                Ok(()) => self.notices.stopped(&stop.lease, &stop.warning, config),
                Err(error) => {
                    if let Some(watched) = watchlist.leases.get_mut(&id) {
                        watched.stopping = None;
                    }
                    self.note_failure(&stop.lease, error, config);
                }
            }
        }
        self.shrinks.collect(watchlist, &mut self.notices, config);
        self.notices.collect();
    }

    fn note_failure(&mut self, lease: &Lease, error: Error, config: &Config) {
        if !self.failed.contains_key(&lease.id) {
            notices::log(
                &format!("cannot stop {}: {}", lease.in_syslog(), error.first_line()),
                config,
            );
        }
        let time = Instant::now();
        self.failed
            .insert(lease.id.clone(), Failure { error, time });
    }

    pub fn is_busy(&self) -> bool {
        !self.under_way.is_empty() || self.shrinks.is_busy() || self.notices.is_busy()
    }

    /// Why the leases that should have been stopped are still there.
    pub fn failures(&self) -> impl Iterator<Item = Error> {
        self.failed.values().map(|failure| failure.error.clone())
    }
}

/// Runs in a child. `Stopper` acts as the record's owner, so a forged record stops nobody else's work.
fn stop(entry: &Entry, warning: &Warning, config: &Config) -> Result<()> {
    // Podman unmounts a container that it stops, and that must happen where the container was mounted.
    namespace::enter_hosts_mounts().or_log("enter the host's mounts");
    let stopper = Stopper {
        config,
        ledger: Ledger::of(config),
        grace: None,
        why: Why {
            ending: warning.cause.into(),
            detail: warning.reason.clone(),
        },
    };
    let mut outcome = Ok(());
    stopper.stop(&[entry], |_, stopped| outcome = stopped.map(drop));
    outcome
}
