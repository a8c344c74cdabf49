//! Adds what only the monitor knows to the status.

use super::{LeaseStatus, Status, WarningStatus};
use crate::host::clock;
use crate::host::config::Config;
use crate::ledger::monitor_dir::MonitorDir;
use crate::model::reclaim::Latitude;
use crate::model::state::HostState;
use crate::model::time::Moment;
use crate::model::watch::{Activity, Watched, Watchlist};
use std::collections::BTreeMap;
use std::time::Duration;

impl Status {
    pub(super) fn add_monitors_view(&mut self, state: &HostState, config: &Config) {
        self.monitor = state.has_monitor;
        let now = clock::now();
        let watchlist = fresh_watchlist(config, state, now);
        let mut exempt = BTreeMap::new();
        for status in &mut self.leases {
            let Some(entry) = state.snapshot.entry(&status.id) else {
                continue;
            };
            let lease = &entry.lease;
            let is_exempt = *exempt
                .entry(lease.uid)
                .or_insert_with(|| config.is_exempt(lease.uid));
            let latitude = Latitude::of(lease, &state.allowances, is_exempt);
            status.exempt = latitude == Latitude::ExemptLease;
            if let Some(limit) = config.reclaim.time_limit(lease, latitude) {
                let left = Duration::from_micros(limit.end(lease).saturating_sub(now.uptime));
                status.seconds_left = Some(left.as_secs());
            }
            if let Some(watched) = watchlist.get(lease) {
                status.add_figures(watched, now);
            }
        }
    }
}

/// The list is empty once the monitor has gone, because old figures would pass for present ones.
fn fresh_watchlist(config: &Config, state: &HostState, now: Moment) -> Watchlist {
    let watchlist = MonitorDir::of(&config.state_dir).watchlist();
    let age = Duration::from_millis(now.millis_since(watchlist.sampled));
    if !state.has_monitor && age > config.longest_gap() {
        return Watchlist::default();
    }
    watchlist
}

impl LeaseStatus {
    fn add_figures(&mut self, watched: &Watched, now: Moment) {
        self.peak_bytes = watched.episode.measures.peak;
        self.utilization_percent = match watched.activity {
            Activity::Busy(percent) => Some(percent),
            Activity::Idle => Some(0),
            Activity::Unknown => None,
        };
        if watched.activity != Activity::Unknown {
            self.idle_seconds = Some(watched.idle_for_ms / 1000);
        }
        self.warning = watched.main_warning().map(|warning| WarningStatus {
            reason: warning.cause,
            detail: warning.reason.clone(),
            stop_in_seconds: warning.time_left(now.uptime).map(|left| left.as_secs()),
        });
    }
}
