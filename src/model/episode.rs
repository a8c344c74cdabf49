//! What history keeps of one lease, or of one refusal.

use super::gpu::MAX_GPUS;
use super::holder::Manager;
use super::lease::{GpuShare, Lease, LeaseId, MAX_NAME};
use super::outcome::{Exit, Outcome};
use super::time::{Moment, millis};
use super::units::{Bytes, DAY};
use crate::text::{clip, join};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::{EnumString, IntoStaticStr};

/// In characters.
const MAX_DETAIL: usize = 1024;
const MAX_UUID: usize = 96;
/// No record that is found in the ledger is believed to be older than this.
const OLDEST_DAYS: u32 = 3 * 365;

/// Several processes may each report a lease's end. A later variant says more, and so it wins.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    /// The record left the ledger, and nobody said why.
    Unknown,
    Reboot,
    /// The work exited or was killed, and tfgpu had no part in that.
    Finished,
    /// The lease had room, but its container was never created.
    NotStarted,
    Released,
    Stopped,
    /// It had no lease, and was stopped because it was in the way.
    Outside,
    OverShare,
    Idle,
    TimeLimit,
    Refused,
}

impl Ending {
    /// As the database and JSON spell it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// An allocation that the capping library refused.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortfall {
    pub asked: Bytes,
    /// What the lease held of that GPU then.
    pub beside: Bytes,
}

/// What the monitor has measured, and the capping library has counted. Each amount only ever grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measures {
    pub busy_ms: u64,
    pub idle_ms: u64,
    /// The sum of each sample's utilisation times its length.
    pub percent_ms: u64,
    /// The most that it has used of any one GPU.
    pub peak: Option<Bytes>,
    /// Whether the peak covers every allocation. Otherwise it is only the most that a sample saw.
    pub is_peak_counted: bool,
    /// The last one.
    pub shortfall: Option<Shortfall>,
}

impl Measures {
    /// In percent, over the time that was measured.
    pub fn mean_utilization(&self) -> Option<u64> {
        self.percent_ms.checked_div(self.busy_ms + self.idle_ms)
    }

    /// `other` is the older of the two.
    pub fn furthest(self, other: Self) -> Self {
        Self {
            busy_ms: self.busy_ms.max(other.busy_ms),
            idle_ms: self.idle_ms.max(other.idle_ms),
            percent_ms: self.percent_ms.max(other.percent_ms),
            peak: self.peak.max(other.peak),
            is_peak_counted: self.is_peak_counted || other.is_peak_counted,
            shortfall: self.shortfall.or(other.shortfall),
        }
    }
}

/// An episode is known by its ID together with its user, so that no record can touch another user's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Episode {
    pub id: LeaseId,
    pub uid: u32,
    pub name: String,
    /// Such as `fraction=0.25 count=2`.
    pub request: String,
    pub gpus: Vec<GpuShare>,
    /// Whether it had no lease. Its shares are then what it last used.
    pub outside: bool,
    pub boot_id: String,
    pub queued_ms: u64,
    /// In Unix milliseconds.
    pub started_ms: u64,
    /// The duration is taken from the time since boot, so a change of the wall clock does not affect it.
    pub duration_ms: u64,
    /// Whether its work was only found to have ended, so that it may have lasted less.
    pub is_upper_bound: bool,
    pub measures: Measures,
    /// `None` while it runs.
    pub ending: Option<Ending>,
    /// A phrase that says more about the ending.
    pub detail: Option<String>,
    pub exit: Option<Exit>,
    /// History does not keep this.
    pub container: Option<Container>,
}

/// What is needed to ask an engine for a container's exit code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Container {
    pub manager: Manager,
    pub id: String,
    /// Whether the engine runs as the lease's user, and not as root.
    pub is_rootless: bool,
}

impl Episode {
    /// The lease from its grant until `now`.
    pub fn of(lease: &Lease, now: Moment) -> Self {
        let granted = lease.grant_time();
        let duration_ms = now.millis_since(granted);
        Self {
            id: lease.id.clone(),
            uid: lease.uid,
            name: lease.name.clone(),
            request: describe_request(&lease.request),
            gpus: lease.gpus.clone(),
            outside: lease.outside,
            boot_id: lease.boot_id.clone(),
            queued_ms: granted.saturating_sub(lease.since) / 1000,
            started_ms: now.unix_ms.saturating_sub(duration_ms),
            duration_ms,
            ..Self::default()
        }
        .within_reason(now)
    }

    /// `None` while it runs, for work that never started, and where the exit code would be needed.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.ending? {
            Ending::TimeLimit => Some(Outcome::TimedOut),
            Ending::Stopped | Ending::Outside | Ending::Idle | Ending::OverShare => {
                Some(Outcome::Stopped)
            }
            Ending::Reboot => Some(Outcome::Lost),
            Ending::NotStarted | Ending::Refused => None,
            Ending::Finished | Ending::Released | Ending::Unknown => {
                Some(self.exit?.outcome(self.unmet_need().is_some()))
            }
        }
    }

    /// The share in which the last refused allocation would have fitted, unless the lease has since grown to that.
    pub fn unmet_need(&self) -> Option<Bytes> {
        let Shortfall { asked, beside } = self.measures.shortfall?;
        let need = asked + beside;
        let has_grown =
            self.last_resize().is_some() && self.gpus.iter().all(|gpu| gpu.share >= need);
        (!has_grown).then_some(need)
    }

    /// In Unix milliseconds. For one that is running, this is when it was last seen.
    pub fn ended_ms(&self) -> u64 {
        self.started_ms.saturating_add(self.duration_ms)
    }

    fn last_resize(&self) -> Option<u64> {
        self.gpus
            .iter()
            .filter_map(|gpu| Some(gpu.past?.age_ms))
            .max()
    }

    /// Bounds every size and time, because any user may have written them. A date that cannot be right
    /// may come from a clock that has since been set, so the episode keeps its length and ends now.
    pub fn within_reason(self, now: Moment) -> Self {
        let oldest = now.unix_ms.saturating_sub(millis(DAY * OLDEST_DAYS));
        let duration_ms = self.duration_ms.min(now.unix_ms - oldest);
        let latest = now.unix_ms - duration_ms;
        let is_possible = (oldest..=latest).contains(&self.started_ms);
        let started_ms = if is_possible { self.started_ms } else { latest };
        Self {
            name: clip(&self.name, MAX_NAME),
            request: clip(&self.request, MAX_DETAIL),
            gpus: distinct(self.gpus),
            boot_id: clip(&self.boot_id, MAX_UUID),
            queued_ms: self.queued_ms.min(started_ms),
            started_ms,
            duration_ms,
            detail: self.detail.map(|detail| clip(&detail, MAX_DETAIL)),
            ..self
        }
    }

    /// Takes in `news` of the same lease. The same news a second time changes nothing, which is why
    /// a monitor that is killed and repeats its work counts no hour twice.
    ///
    /// An upper bound counts only if it is within `longest_gap_ms` of what is certain.
    pub fn updated(stored: Option<&Self>, news: &Self, longest_gap_ms: u64) -> Self {
        let mut merged = Self {
            is_upper_bound: false,
            ..news.clone()
        };
        let certain_ms = stored.map_or(0, |stored| stored.duration_ms);
        if news.is_upper_bound && news.duration_ms > certain_ms.saturating_add(longest_gap_ms) {
            merged.duration_ms = certain_ms;
        }
        let Some(stored) = stored else {
            return merged;
        };
        // A running lease follows a clock that has been set, or a boot in 1970 would date all its hours.
        let clock_was_set = news.started_ms.abs_diff(stored.started_ms) > millis(DAY);
        if news.ending.is_some() || !clock_was_set {
            merged.started_ms = stored.started_ms;
        }
        merged.duration_ms = merged.duration_ms.max(certain_ms);
        // Whoever tells of an end may have read the record before the share last changed.
        if stored.last_resize() > news.last_resize() {
            merged.gpus.clone_from(&stored.gpus);
        }
        merged.measures = news.measures.furthest(stored.measures);
        merged.exit = Exit::fuller(stored.exit, news.exit);
        merged.container = merged.container.or_else(|| stored.container.clone());
        if news.ending.is_some() && stored.ending >= news.ending {
            merged.ending = stored.ending;
            merged.detail.clone_from(&stored.detail);
        }
        merged
    }
}

pub fn describe_request(settings: &BTreeMap<String, String>) -> String {
    let pairs = settings.iter().map(|(key, value)| format!("{key}={value}"));
    join(pairs, " ")
}

/// Each GPU once, with a share that it could hold.
fn distinct(gpus: Vec<GpuShare>) -> Vec<GpuShare> {
    let mut kept: Vec<GpuShare> = Vec::new();
    for mut gpu in gpus.into_iter().take(MAX_GPUS) {
        gpu.share = gpu.share.min(gpu.capacity);
        if gpu.uuid.0.len() <= MAX_UUID && kept.iter().all(|other| other.uuid != gpu.uuid) {
            kept.push(gpu);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    const GAP: u64 = 20;

    fn episode(duration_ms: u64, ending: Option<Ending>) -> Episode {
        Episode {
            duration_ms,
            ending,
            ..Episode::default()
        }
    }

    fn found_dead(duration_ms: u64) -> Episode {
        Episode {
            is_upper_bound: true,
            ..episode(duration_ms, Some(Ending::Finished))
        }
    }

    #[test]
    fn news_is_taken_in_once_however_often_it_comes() {
        let running = |ms| episode(ms, None);
        let finished = |ms| episode(ms, Some(Ending::Finished));
        let idle = |ms| episode(ms, Some(Ending::Idle));
        for (stored, news, expected) in [
            (running(100), running(110), running(110)),
            (running(100), finished(105), finished(105)),
            (idle(100), finished(105), idle(105)),
            (finished(105), idle(100), idle(105)),
            (running(100), found_dead(110), finished(110)),
            (running(100), found_dead(9000), finished(100)),
            // An engine's client was swept just before its container took the lease over.
            (finished(100), running(110), running(110)),
        ] {
            let once = Episode::updated(Some(&stored), &news, GAP);
            assert_eq!(once, expected);
            assert_eq!(Episode::updated(Some(&once), &news, GAP), expected);
        }
    }
}
