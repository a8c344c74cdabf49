//! Which leases are warned, and which are stopped.
//!
//! A rule of the host's stops nothing until its warning has stood for the whole notice. A time limit
//! that the request set itself is kept with or without notice, because waiters count on it.

mod needed;
mod outside;
#[cfg(test)]
mod tests;

use super::Claimant;
use crate::model::gpu::GpuUuid;
use crate::model::holder::Holder;
use crate::model::lease::{Lease, LeaseId};
use crate::model::reclaim::{Cause, IdleWhen, Latitude, OverShare, ReclaimRules, Warning};
use crate::model::state::HostState;
use crate::model::time::{Moment, micros};
use crate::model::watch::{Watched, Watchlist};
use crate::placement::resize::offers::{self, Offer};
use crate::text::span;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

/// One sample over its share may be a passing peak.
const SAMPLES_OVER: u32 = 2;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Warn(LeaseId, Warning),
    /// This action comes in every review until the lease has ended.
    Stop(LeaseId, Warning),
    /// An idle lease gives up what it does not use, instead of being stopped. The warning is only a reason.
    Shrink(LeaseId, Warning),
}

pub struct Review<'a> {
    pub state: &'a HostState,
    /// The same, with the outsiders as leases.
    pub with_outsiders: &'a HostState,
    pub rules: &'a ReclaimRules,
    /// The users whom the host's rules never stop.
    pub exempt: &'a BTreeSet<u32>,
    /// The GPUs on which running work is not known to show as busy.
    pub unproved: &'a BTreeSet<GpuUuid>,
    pub now: Moment,
}

/// A cause for a warning that holds now.
struct Threat {
    cause: Cause,
    reason: String,
    outcome: Outcome,
}

/// The times are in microseconds after boot.
enum Outcome {
    OnlyWarning,
    StopAt(u64),
    /// At that time, or once the notice is over if that is later.
    StopAfterNotice(u64),
}

impl Review<'_> {
    /// Brings each lease's warnings up to date, and says what is to be done.
    pub fn run(&self, watchlist: &mut Watchlist) -> Vec<Action> {
        let (to_shrink, idle) = self.idle_to_reclaim(watchlist);
        let mut actions = Vec::new();
        for entry in &self.state.snapshot.living {
            let lease = &entry.lease;
            let Some(watched) = watchlist.leases.get_mut(&lease.id) else {
                continue;
            };
            let mut threats = Vec::from_iter(self.time_threat(lease));
            threats.extend(self.overrun_threat(lease, watched));
            if idle.contains(&Claimant::of(lease)) {
                threats.extend(self.idle_threat(watched));
            } else if to_shrink.iter().any(|offer| offer.lease == lease.id) {
                actions.extend(self.shrink_if_due(watched));
            }
            actions.extend(self.update(watched, threats));
        }
        for (id, threat) in self.outsiders_threats(watchlist, &idle) {
            if let Some(watched) = watchlist.leases.get_mut(id) {
                actions.extend(self.update(watched, Vec::from_iter(threat)));
            }
        }
        actions
    }

    fn update(&self, watched: &mut Watched, threats: Vec<Threat>) -> Vec<Action> {
        let id = watched.episode.id.clone();
        let earlier = std::mem::take(&mut watched.warnings);
        let mut actions = Vec::new();
        for threat in threats {
            let standing = earlier.iter().find(|warning| threat.continues(warning));
            let given = standing.map_or(self.now.uptime, |warning| warning.given);
            let warning = threat.into_warning(given, self.rules.notice);
            let is_repeat = warning.stop_at.is_none() && watched.was_told;
            if standing.is_none() && !is_repeat {
                actions.push(Action::Warn(id.clone(), warning.clone()));
            }
            watched.was_told |= matches!(warning.cause, Cause::OverShare | Cause::Outside);
            watched.warnings.push(warning);
        }
        if let Some(first) = watched.next_stop()
            && first.stop_at <= Some(self.now.uptime)
        {
            actions.push(Action::Stop(id, first.clone()));
        }
        actions
    }

    fn is_exempt(&self, lease: &Lease) -> bool {
        self.latitude(lease).is_exempt()
    }

    fn latitude(&self, lease: &Lease) -> Latitude {
        Latitude::of(
            lease,
            &self.state.allowances,
            self.exempt.contains(&lease.uid),
        )
    }

    fn would_show_work(&self, lease: &Lease) -> bool {
        lease
            .gpus
            .iter()
            .all(|gpu| !self.unproved.contains(&gpu.uuid))
    }

    /// A short limit is not warned of in its first half, when that would be no news.
    fn warning_starts(&self, limit: Duration) -> Duration {
        limit.saturating_sub(self.rules.notice).max(limit / 2)
    }

    fn time_threat(&self, lease: &Lease) -> Option<Threat> {
        let limit = self.rules.time_limit(lease, self.latitude(lease))?;
        let used = Duration::from_millis(self.now.millis_since(lease.first_grant_time()));
        if used < self.warning_starts(limit.length) {
            return None;
        }
        let end = limit.end(lease);
        let length = span(limit.length);
        if limit.is_own {
            return Some(Threat {
                cause: Cause::TimeLimit,
                reason: format!("its time limit is {length}"),
                outcome: Outcome::StopAt(end),
            });
        }
        Some(Threat {
            cause: Cause::TimeLimit,
            reason: format!("this host limits a lease to {length}"),
            outcome: Outcome::StopAfterNotice(end),
        })
    }

    fn overrun_threat(&self, lease: &Lease, watched: &Watched) -> Option<Threat> {
        // A pod is left to Kubernetes altogether. The owner of a service can still be told.
        let can_be_warned = lease.holder() != Holder::Pod && !lease.is_guessed();
        if watched.samples_over < SAMPLES_OVER || !can_be_warned {
            return None;
        }
        let outcome = match self.rules.over_share {
            OverShare::Stop if lease.can_be_reclaimed() && !self.is_exempt(lease) => {
                Outcome::StopAfterNotice(self.now.uptime)
            }
            OverShare::Stop | OverShare::Warn => Outcome::OnlyWarning,
        };
        Some(Threat {
            cause: Cause::OverShare,
            reason: format!("its memory is {} over its share", watched.overrun),
            outcome,
        })
    }

    fn idle_threat(&self, watched: &Watched) -> Option<Threat> {
        let idle = Duration::from_millis(watched.idle_for_ms);
        let left = self.rules.idle_after?.saturating_sub(idle);
        let mut reason = format!("it has computed nothing for {}", span(idle));
        if self.rules.idle_when == IdleWhen::Needed {
            reason += ", and a waiting job needs its room";
        }
        Some(Threat {
            cause: Cause::Idle,
            reason,
            outcome: Outcome::StopAfterNotice(self.now.uptime + micros(left)),
        })
    }

    /// A shrunk lease loses nothing, so it needs no notice.
    fn shrink_if_due(&self, watched: &Watched) -> Option<Action> {
        if Duration::from_millis(watched.idle_for_ms) < self.rules.idle_after? {
            return None;
        }
        let warning = self
            .idle_threat(watched)?
            .into_warning(self.now.uptime, Duration::ZERO);
        Some(Action::Shrink(watched.episode.id.clone(), warning))
    }

    /// A lease that saves its work as it is stopped still counts, or another would be stopped in its place.
    fn has_idled(&self, watched: &Watched, limit: Duration) -> bool {
        let stopped_for = watched.stopping.as_ref().map(|warning| warning.cause);
        stopped_for == Some(Cause::Idle)
            || Duration::from_millis(watched.idle_for_ms) >= self.warning_starts(limit)
    }

    /// The leases to shrink, and those to stop because that is not enough.
    fn idle_to_reclaim(&self, watchlist: &Watchlist) -> (Vec<Offer>, Vec<Claimant>) {
        let idle = self.idle_leases(watchlist);
        let all = Vec::from_iter(idle.iter().map(|(lease, _)| Claimant::of(lease)));
        if idle.is_empty() || self.rules.idle_when == IdleWhen::Always {
            return (Vec::new(), all);
        }
        let mut shrinkable = Vec::new();
        for (lease, watched) in idle {
            if lease.can_be_held_to_another_size()
                && !watched.was_shrunk
                && watched.stopping.is_none()
            {
                shrinkable.push(lease);
            }
        }
        let to_shrink = needed::to_shrink(self.state, &shrinkable);
        let to_stop = needed::by_waiters(&offers::after(self.state, &to_shrink), &all);
        (to_shrink, to_stop)
    }

    fn idle_leases<'w>(&self, watchlist: &'w Watchlist) -> Vec<(&Lease, &'w Watched)> {
        let Some(limit) = self.rules.idle_after else {
            return Vec::new();
        };
        let mut idle = Vec::new();
        for entry in &self.state.snapshot.living {
            if let Some(watched) = watchlist.get(&entry.lease)
                && self.has_idled(watched, limit)
                && entry.lease.can_be_reclaimed()
                && !self.is_exempt(&entry.lease)
                && self.would_show_work(&entry.lease)
            {
                idle.push((&entry.lease, watched));
            }
        }
        // Those that are to go anyway come first, so that the choice does not pass from lease to lease.
        idle.sort_by_key(|(_, watched)| {
            Reverse((watched.next_stop().is_some(), watched.idle_for_ms))
        });
        idle
    }
}

impl Threat {
    /// A warning that promised no stop, or another time limit, is no notice of this one.
    fn continues(&self, warning: &Warning) -> bool {
        let stops = !matches!(self.outcome, Outcome::OnlyWarning);
        let is_other_limit = self.cause == Cause::TimeLimit && self.reason != warning.reason;
        self.cause == warning.cause && stops == warning.stop_at.is_some() && !is_other_limit
    }

    fn into_warning(self, given: u64, notice: Duration) -> Warning {
        let stop_at = match self.outcome {
            Outcome::OnlyWarning => None,
            Outcome::StopAt(time) => Some(time),
            Outcome::StopAfterNotice(time) => Some(time.max(given + micros(notice))),
        };
        Warning {
            cause: self.cause,
            reason: self.reason,
            given,
            stop_at,
        }
    }
}
