//! Adds history's hours up by user, group, GPU or day.

use super::period::Period;
use crate::commands::output::or_unknown;
use crate::error::Result;
use crate::host::config::Config;
use crate::host::{calendar, users};
use crate::ledger::history::{GpuHours, History, HourOfUse};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum By {
    User,
    Group,
    Gpu,
    Day,
}

/// The fields are those of `usage --json`.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    #[serde(flatten)]
    pub period: Period,
    pub by: By,
    pub rows: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub promised_hours: f64,
    pub used_hours: f64,
    pub idle_hours: f64,
    pub unmeasured_hours: f64,
    pub outside_hours: f64,
}

impl Row {
    pub fn new(name: String, sum: GpuHours) -> Self {
        Self {
            name,
            promised_hours: sum.promised,
            used_hours: sum.used,
            idle_hours: sum.idle,
            unmeasured_hours: sum.unmeasured(),
            outside_hours: sum.outside,
        }
    }

    fn sum(&self) -> GpuHours {
        GpuHours {
            promised: self.promised_hours,
            used: self.used_hours,
            idle: self.idle_hours,
            outside: self.outside_hours,
        }
    }

    pub fn figures(&self) -> [f64; 5] {
        [
            self.promised_hours,
            self.used_hours,
            self.idle_hours,
            self.unmeasured_hours,
            self.outside_hours,
        ]
    }

    /// All that was held, with a lease or without.
    pub fn held(&self) -> f64 {
        self.promised_hours + self.outside_hours
    }
}

impl Usage {
    pub fn read(history: &History, period: Period, by: By, config: &Config) -> Result<Self> {
        // A user is known by name, because a UID can pass to another account.
        let of_users = || sums(history, period, |hour| hour.user.clone());
        let named = match by {
            By::User => Vec::from_iter(of_users()?),
            By::Group => Vec::from_iter(
                of_users()?
                    .into_iter()
                    .map(|(user, sum)| (group_of(&user, config), sum)),
            ),
            By::Gpu => of_gpus(history, period)?,
            By::Day => {
                let hours = sums(history, period, |hour| hour.start)?.into_iter();
                Vec::from_iter(hours.map(|(start, sum)| (calendar::date(start), sum)))
            }
        };
        Ok(Self::of(period, by, named))
    }

    /// Adds up the usage of several hosts, each of which comes with its name.
    pub fn merged<'a>(
        period: Period,
        by: By,
        parts: impl Iterator<Item = (&'a str, &'a Self)>,
    ) -> Self {
        let mut named = Vec::new();
        for (host, usage) in parts {
            named.extend(usage.rows.iter().map(|row| match by {
                By::Gpu => (format!("{host} {}", row.name), row.sum()),
                By::User | By::Group | By::Day => (row.name.clone(), row.sum()),
            }));
        }
        Self::of(period, by, named)
    }

    /// GPUs stay in their order. Days go by date, and people by how much they had.
    fn of(period: Period, by: By, mut named: Vec<(String, GpuHours)>) -> Self {
        if by != By::Gpu {
            let mut by_name: BTreeMap<String, GpuHours> = BTreeMap::new();
            for (name, sum) in named {
                *by_name.entry(name).or_default() += sum;
            }
            named = Vec::from_iter(by_name);
        }
        let mut rows = Vec::from_iter(named.into_iter().map(|(name, sum)| Row::new(name, sum)));
        if matches!(by, By::User | By::Group) {
            rows.sort_by(|a, b| b.held().total_cmp(&a.held()));
        }
        Self { period, by, rows }
    }

    pub fn total(&self) -> Row {
        let mut total = GpuHours::default();
        for row in &self.rows {
            total += row.sum();
        }
        Row::new("Total".into(), total)
    }
}

fn sums<Key: Ord>(
    history: &History,
    period: Period,
    key: fn(&HourOfUse) -> Key,
) -> Result<BTreeMap<Key, GpuHours>> {
    let mut sums: BTreeMap<Key, GpuHours> = BTreeMap::new();
    history.each_hour(period.range(), |hour| {
        *sums.entry(key(&hour)).or_default() += hour.sum
    })?;
    Ok(sums)
}

/// A GPU is named by its index and its UUID, because one that was replaced has left its index to another.
fn of_gpus(history: &History, period: Period) -> Result<Vec<(String, GpuHours)>> {
    let sums = sums(history, period, |hour| hour.gpu)?;
    let mut gpus = Vec::from_iter(history.gpus()?);
    gpus.sort_by_key(|(_, gpu)| gpu.label);
    let named = gpus.into_iter().filter_map(|(key, gpu)| {
        Some((
            format!("{} {}", or_unknown(gpu.label), gpu.uuid),
            *sums.get(&key)?,
        ))
    });
    Ok(named.collect())
}

/// Each user is in one row, so that the rows add up. Someone who is in two teams has a row such as `nlp+vision`.
fn group_of(user: &str, config: &Config) -> String {
    /// The groups of people, and not of the system.
    const MADE_BY_ADMINS: Range<u32> = 1000..65_534;
    let groups = users::named_groups_of(user);
    let Some((_, primary)) = groups.first() else {
        return "(no account)".into();
    };
    let mut teams = groups.clone();
    teams.retain(|(_, name)| config.quota.groups.contains_key(name));
    if teams.is_empty() {
        teams.clone_from(&groups);
        teams
            .retain(|(gid, name)| MADE_BY_ADMINS.contains(gid) && name != user && name != "docker");
    }
    let names = BTreeSet::from_iter(teams.into_iter().map(|(_, name)| name));
    if names.is_empty() {
        return primary.clone();
    }
    Vec::from_iter(names).join("+")
}
