//! Questions to history.

use super::hours::{GpuHours, HOUR_MS};
use super::{HOURS_OF_1, History, failure};
use crate::error::Result;
use crate::model::episode::{Ending, Episode, Measures, Shortfall};
use crate::model::gpu::{GpuLabel, GpuUuid};
use crate::model::lease::LeaseId;
use crate::model::outcome::Exit;
use crate::model::units::Bytes;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
use std::collections::BTreeMap;
use std::ops::Range;

/// An episode, with the name that its user had then.
pub struct Past {
    pub episode: Episode,
    pub user: String,
}

pub struct Filter<'a> {
    /// In Unix milliseconds. A lease counts if it ran at any time since.
    pub since_ms: u64,
    /// The name that the user had then, or a number for every account that has had that UID.
    pub user: Option<&'a str>,
}

pub struct KnownGpu {
    pub uuid: GpuUuid,
    /// As it was when the monitor last saw it.
    pub label: Option<GpuLabel>,
}

/// One user's use of one GPU in one hour.
pub struct HourOfUse {
    /// In Unix seconds.
    pub start: u64,
    /// The name that the user had then.
    pub user: String,
    /// A key of `History::gpus`.
    pub gpu: u32,
    pub sum: GpuHours,
}

impl History {
    /// Calls `take` for each, oldest first, with only one in memory at a time.
    pub fn each_matching(
        &self,
        filter: &Filter,
        mut take: impl FnMut(Past) -> Result<()>,
    ) -> Result<()> {
        self.checked(copy_matching(&self.connection, filter))?;
        let mut statement = self.checked(
            self.connection
                .prepare("SELECT * FROM found ORDER BY rowid"),
        )?;
        for found in self.checked(statement.query_map([], past))? {
            take(self.checked(found)?)?;
        }
        Ok(())
    }

    pub fn with_id_starting(&self, start: &str) -> Result<Vec<Past>> {
        // Every hex digit comes before g.
        let condition = "id >= ?1 AND id < ?1 || 'g'";
        self.checked(select(&self.connection, condition, [start]))
    }

    /// The user's latest lease or refusal of this name.
    pub fn last_named(&self, name: &str, uid: u32) -> Result<Vec<Past>> {
        let condition = "name = ? AND uid = ? ORDER BY started_ms DESC LIMIT 1";
        self.checked(select(&self.connection, condition, params![name, uid]))
    }

    pub fn gpus(&self) -> Result<BTreeMap<u32, KnownGpu>> {
        self.checked(gpus(&self.connection))
    }

    /// Calls `take` for each, earliest first, of the hours that start within the period. That is in Unix seconds.
    pub fn each_hour(&self, period: Range<u64>, take: impl FnMut(HourOfUse)) -> Result<()> {
        // Only the monitor can migrate the database, and it may not have run since the upgrade.
        let table = match self.version()? {
            1 => &format!("(SELECT *, 0.0 AS outside FROM ({HOURS_OF_1}))"),
            2 => "(SELECT *, 0.0 AS outside FROM hours)",
            _ => "hours",
        };
        self.checked(each_hour(&self.connection, table, period, take))
    }

    fn checked<T>(&self, outcome: rusqlite::Result<T>) -> Result<T> {
        outcome.map_err(|error| failure("read", &self.path, &error))
    }
}

/// The rows go to a temporary table, because a reader that sat in a pager with the database open would
/// keep the monitor's log growing.
fn copy_matching(connection: &Connection, filter: &Filter) -> rusqlite::Result<()> {
    let uid: Option<u32> = filter.user.and_then(|user| user.parse().ok());
    connection.execute("DROP TABLE IF EXISTS temp.found", [])?;
    let copy = "CREATE TEMP TABLE found AS SELECT * FROM leases
                WHERE (started_ms + duration_ms >= ?1 OR ending IS NULL)
                AND (?2 IS NULL OR user = ?2 OR uid = ?3) ORDER BY started_ms, rowid";
    connection
        .execute(copy, params![filter.since_ms, filter.user, uid])
        .map(drop)
}

fn gpus(connection: &Connection) -> rusqlite::Result<BTreeMap<u32, KnownGpu>> {
    let mut statement = connection.prepare("SELECT gpu, uuid, gpu_index, mig_index FROM gpus")?;
    let rows = statement.query_map([], |row| {
        let index: Option<u32> = row.get("gpu_index")?;
        let mig_index = row.get("mig_index")?;
        let gpu = KnownGpu {
            uuid: GpuUuid(row.get("uuid")?),
            label: index.map(|index| GpuLabel { index, mig_index }),
        };
        Ok((row.get("gpu")?, gpu))
    })?;
    rows.collect()
}

fn each_hour(
    connection: &Connection,
    table: &str,
    period: Range<u64>,
    mut take: impl FnMut(HourOfUse),
) -> rusqlite::Result<()> {
    let mut statement = connection.prepare(&format!(
        "SELECT hour * 3600, user, gpu, promised, used, idle, outside FROM {table} WHERE hour >= ? AND hour < ? ORDER BY hour"
    ))?;
    let mut rows =
        statement.query([period.start, period.end].map(|time| time.div_ceil(HOUR_MS / 1000)))?;
    while let Some(row) = rows.next()? {
        let (start, user, gpu, promised, used, idle, outside) = row.try_into()?;
        let sum = GpuHours {
            promised,
            used,
            idle,
            outside,
        };
        take(HourOfUse {
            start,
            user,
            gpu,
            sum,
        });
    }
    Ok(())
}

/// What is stored of the lease that `news` is about.
pub(super) fn one(connection: &Connection, news: &Episode) -> rusqlite::Result<Option<Past>> {
    let mut statement =
        connection.prepare_cached("SELECT * FROM leases WHERE id = ? AND uid = ?")?;
    let key = params![news.id.as_str(), news.uid];
    statement.query_row(key, past).optional()
}

pub(super) fn running(connection: &Connection) -> rusqlite::Result<Vec<Episode>> {
    let found = select(connection, "ending IS NULL", [])?;
    Ok(found.into_iter().map(|past| past.episode).collect())
}

fn select(
    connection: &Connection,
    condition: &'static str,
    values: impl Params,
) -> rusqlite::Result<Vec<Past>> {
    let mut statement =
        connection.prepare_cached(&format!("SELECT * FROM leases WHERE {condition}"))?;
    let rows = statement.query_map(values, past)?;
    let mut found: Vec<Past> = rows.collect::<rusqlite::Result<_>>()?;
    found.sort_by_key(|past| past.episode.started_ms);
    Ok(found)
}

fn past(row: &Row) -> rusqlite::Result<Past> {
    Ok(Past {
        episode: episode(row)?,
        user: row.get("user")?,
    })
}

fn episode(row: &Row) -> rusqlite::Result<Episode> {
    let id: String = row.get("id")?;
    let gpus: String = row.get("gpus")?;
    let peak: Option<u64> = row.get("peak_bytes")?;
    let ending: Option<String> = row.get("ending")?;
    Ok(Episode {
        id: LeaseId::parse(&id).unwrap_or_default(),
        uid: row.get("uid")?,
        name: row.get("name")?,
        request: row.get("request")?,
        gpus: serde_json::from_str(&gpus).unwrap_or_default(),
        outside: row.get("outside").unwrap_or(false),
        boot_id: row.get("boot_id")?,
        queued_ms: row.get("queued_ms")?,
        started_ms: row.get("started_ms")?,
        duration_ms: row.get("duration_ms")?,
        is_upper_bound: false,
        measures: Measures {
            busy_ms: row.get("busy_ms")?,
            idle_ms: row.get("idle_ms")?,
            percent_ms: row.get("percent_ms")?,
            peak: peak.map(Bytes),
            // A database that has yet to be migrated lacks these columns.
            is_peak_counted: row.get("peak_is_counted").unwrap_or(false),
            shortfall: shortfall(row).ok(),
        },
        ending: ending.map(|name| name.parse().unwrap_or(Ending::Unknown)),
        detail: row.get("detail")?,
        exit: exit(row).ok(),
        container: None,
    })
}

fn shortfall(row: &Row) -> rusqlite::Result<Shortfall> {
    Ok(Shortfall {
        asked: Bytes(row.get("refused_bytes")?),
        beside: Bytes(row.get("refused_beside_bytes")?),
    })
}

fn exit(row: &Row) -> rusqlite::Result<Exit> {
    Ok(Exit {
        code: row.get("exit_code")?,
        blames_memory: row.get("blames_memory")?,
    })
}
