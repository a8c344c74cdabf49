//! One host's part of a report.

use crate::commands::history;
use crate::commands::output::or_unknown;
use crate::commands::usage::period::{HOUR, Period};
use crate::commands::usage::sums::{By, Usage};
use crate::error::Result;
use crate::host::clock;
use crate::host::config::Config;
use crate::ledger::history::{Filter, History, Past};
use crate::nvidia::gpus::{MayChange, Scope};
use crate::state::status::Status;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A timeline has at most this many steps, so that each is still seen on a phone.
const MOST_STEPS: u64 = 125;

/// Each class of wait, with the seconds that it is shorter than.
pub const WAITS: [(&str, u64); 6] = [
    ("none", 1),
    ("<1m", 60),
    ("<10m", 600),
    ("<1h", HOUR),
    ("<8h", 8 * HOUR),
    ("longer", u64::MAX),
];

#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub status: Status,
    pub by_user: Usage,
    pub by_day: Usage,
    /// By user.
    pub waits: BTreeMap<String, Waits>,
    pub timeline: Timeline,
}

/// How long the leases that started in the period had waited.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Waits {
    /// For each of `WAITS`. These are floats, so that no host's figures can overflow a sum.
    pub counts: [f64; WAITS.len()],
    pub total_seconds: f64,
    pub longest_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Timeline {
    /// In Unix seconds.
    pub start: u64,
    pub step_seconds: u64,
    pub steps: u64,
    pub gpus: Vec<Track>,
}

#[derive(Serialize, Deserialize)]
pub struct Track {
    pub label: String,
    /// By the step's number.
    pub steps: BTreeMap<u32, Step>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// Whoever held most.
    pub user: String,
    /// The part of the GPU that all users held, on average.
    pub held: f64,
}

impl Figures {
    pub fn read(period: Period, config: &Config) -> Result<Self> {
        // The driver is read in a child, which must not inherit the database.
        let status = Status::read(config, Scope::watch(MayChange::Nothing))?;
        let history = history::open(config)?;
        Ok(Self {
            by_user: Usage::read(&history, period, By::User, config)?,
            by_day: Usage::read(&history, period, By::Day, config)?,
            waits: waits(&history, period)?,
            timeline: timeline(&history, period)?,
            status,
        })
    }
}

impl Waits {
    fn note(&mut self, waited_ms: u64) {
        let class = WAITS
            .iter()
            .position(|(_, limit)| waited_ms / 1000 < *limit);
        self.counts[class.unwrap_or(0)] += 1.0;
        let seconds = waited_ms as f64 / 1000.0;
        self.total_seconds += seconds;
        self.longest_seconds = self.longest_seconds.max(seconds);
    }

    pub fn add(&mut self, other: &Self) {
        for (count, more) in self.counts.iter_mut().zip(other.counts) {
            *count += more;
        }
        self.total_seconds += other.total_seconds;
        self.longest_seconds = self.longest_seconds.max(other.longest_seconds);
    }

    pub fn starts(&self) -> f64 {
        self.counts.iter().sum()
    }
}

fn waits(history: &History, period: Period) -> Result<BTreeMap<String, Waits>> {
    let mut by_user: BTreeMap<String, Waits> = BTreeMap::new();
    let filter = Filter {
        since_ms: period.since * 1000,
        user: None,
    };
    history.each_matching(&filter, |Past { episode, user }| {
        let has_started = !episode.gpus.is_empty() && !episode.outside;
        if has_started && period.range().contains(&(episode.started_ms / 1000)) {
            by_user.entry(user).or_default().note(episode.queued_ms);
        }
        Ok(())
    })?;
    Ok(by_user)
}

fn timeline(history: &History, period: Period) -> Result<Timeline> {
    let end = period.range().end.min(clock::unix_seconds());
    let hours = end.saturating_sub(period.since).div_ceil(HOUR).max(1);
    let step_hours = hours.div_ceil(MOST_STEPS);
    let step_seconds = step_hours * HOUR;
    let mut held: BTreeMap<u32, BTreeMap<u32, BTreeMap<String, f64>>> = BTreeMap::new();
    history.each_hour(period.since..end, |hour| {
        let step = u32::try_from((hour.start - period.since) / step_seconds).unwrap_or(0);
        let by_user = held.entry(hour.gpu).or_default().entry(step).or_default();
        *by_user.entry(hour.user).or_default() +=
            (hour.sum.promised + hour.sum.outside) / step_hours as f64;
    })?;

    let mut gpus = Vec::from_iter(history.gpus()?);
    gpus.sort_by_key(|(_, gpu)| gpu.label);
    let tracks = gpus.into_iter().map(|(key, gpu)| {
        let steps = held.remove(&key).unwrap_or_default().into_iter();
        Track {
            label: or_unknown(gpu.label),
            steps: steps
                .filter_map(|(number, by_user)| Some((number, Step::of(by_user)?)))
                .collect(),
        }
    });
    Ok(Timeline {
        start: period.since,
        step_seconds,
        steps: hours.div_ceil(step_hours),
        gpus: tracks.collect(),
    })
}

impl Step {
    fn of(by_user: BTreeMap<String, f64>) -> Option<Self> {
        let held = by_user.values().sum();
        let (user, _) = by_user
            .into_iter()
            .max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        Some(Self { user, held })
    }
}
