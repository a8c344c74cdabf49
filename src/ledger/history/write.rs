//! The monitor's changes to history. Each batch is saved whole or not at all.

use super::hours::{self, GpuHours, HOUR_MS};
use super::{History, failure, read};
use crate::error::Result;
use crate::host::users::{self, Identity};
use crate::model::episode::{Ending, Episode};
use crate::model::gpu::{Gpu, GpuLabel, GpuUuid};
use crate::model::watch::Watchlist;
use rusqlite::{Connection, named_params, params};
use std::collections::BTreeMap;

pub struct Batch<'a> {
    /// History takes the episodes in this order.
    pub episodes: Vec<&'a Episode>,
    /// A lease that history has as running, and that is not on this list, has ended.
    pub watchlist: &'a Watchlist,
    pub gpus: &'a [Gpu],
    pub longest_gap_ms: u64,
}

/// By the hour, the user and the GPU.
type Additions = BTreeMap<(u64, u32, GpuUuid), GpuHours>;

impl History {
    pub fn save(&mut self, batch: &Batch) -> Result<()> {
        save(&mut self.connection, batch).map_err(|error| failure("write", &self.path, &error))
    }

    /// Drops what ended before this time, which is in Unix milliseconds.
    pub fn forget_before(&self, time_ms: u64) -> Result<()> {
        let leases = "DELETE FROM leases WHERE started_ms + duration_ms < ? AND ending IS NOT NULL";
        let hours = "DELETE FROM hours WHERE hour < ?";
        for (statement, limit) in [(leases, time_ms), (hours, time_ms / HOUR_MS)] {
            let deleted = self.connection.execute(statement, [limit]);
            deleted.map_err(|error| failure("write", &self.path, &error))?;
        }
        Ok(())
    }
}

/// A lease's row and its hours change in one transaction, so the row always says what has been counted.
fn save(connection: &mut Connection, batch: &Batch) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for gpu in batch.gpus.iter().filter(|gpu| gpu.uuid.is_known()) {
        note_gpu(&transaction, &gpu.uuid, Some(gpu.label()))?;
    }
    let mut user_names = BTreeMap::new();
    let mut additions = Additions::new();
    for news in &batch.episodes {
        let stored = read::one(&transaction, news)?;
        let updated = Episode::updated(stored.as_ref(), news, batch.longest_gap_ms);
        let user = user_names
            .entry(updated.uid)
            .or_insert_with(|| users::name(updated.uid));
        put(&transaction, &updated, user)?;
        for (hour, whole) in hours::added(stored.as_ref(), &updated) {
            for gpu in &updated.gpus {
                let key = (hour, updated.uid, gpu.uuid.clone());
                *additions.entry(key).or_default() += whole * gpu.share.over(gpu.capacity);
            }
        }
    }
    add_hours(&transaction, &additions)?;
    close_the_missing(&transaction, batch.watchlist)?;
    transaction.commit()
}

fn note_gpu(
    connection: &Connection,
    uuid: &GpuUuid,
    label: Option<GpuLabel>,
) -> rusqlite::Result<()> {
    let mut statement = connection.prepare_cached(
        "INSERT INTO gpus (uuid, gpu_index, mig_index) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET gpu_index = ?2, mig_index = ?3
         WHERE ?2 IS NOT NULL AND (gpu_index, mig_index) IS NOT (?2, ?3)",
    )?;
    let index = label.map(|label| label.index);
    let mig_index = label.and_then(|label| label.mig_index);
    statement
        .execute(params![uuid.0, index, mig_index])
        .map(drop)
}

fn put(connection: &Connection, episode: &Episode, user: &str) -> rusqlite::Result<()> {
    let mut statement = connection.prepare_cached(
        "REPLACE INTO leases VALUES (:id, :uid, :user, :name, :request, :gpus, :boot_id, :queued_ms,
         :started_ms, :duration_ms, :busy_ms, :idle_ms, :percent_ms, :peak_bytes, :ending, :detail)",
    )?;
    let measures = &episode.measures;
    let values = named_params! {
        ":id": episode.id.as_str(),
        ":uid": episode.uid,
        ":user": user,
        ":name": episode.name,
        ":request": episode.request,
        ":gpus": serde_json::json!(episode.gpus).to_string(),
        ":boot_id": episode.boot_id,
        ":queued_ms": episode.queued_ms,
        ":started_ms": episode.started_ms,
        ":duration_ms": episode.duration_ms,
        ":busy_ms": measures.busy_ms,
        ":idle_ms": measures.idle_ms,
        ":percent_ms": measures.percent_ms,
        ":peak_bytes": measures.peak.and_then(|peak| i64::try_from(peak.0).ok()),
        ":ending": episode.ending.map(Ending::name),
        ":detail": episode.detail,
    };
    statement.execute(values).map(drop)
}

fn add_hours(connection: &Connection, additions: &Additions) -> rusqlite::Result<()> {
    let mut statement = connection.prepare_cached(
        "INSERT INTO hours VALUES (?1, ?2, (SELECT gpu FROM gpus WHERE uuid = ?3), ?4, ?5, ?6)
         ON CONFLICT DO UPDATE SET promised = promised + ?4, used = used + ?5, idle = idle + ?6",
    )?;
    for ((hour, uid, uuid), sum) in additions {
        note_gpu(connection, uuid, None)?;
        statement.execute(params![hour, uid, uuid.0, sum.promised, sum.used, sum.idle])?;
    }
    Ok(())
}

/// Such a lease ends when it was last seen.
fn close_the_missing(connection: &Connection, watchlist: &Watchlist) -> rusqlite::Result<()> {
    let mut statement =
        connection.prepare_cached("UPDATE leases SET ending = ? WHERE id = ? AND uid = ?")?;
    for episode in read::running(connection)? {
        if watchlist.is_running(&episode) {
            continue;
        }
        let ending = if episode.boot_id == Identity::current().boot_id {
            Ending::Unknown
        } else {
            Ending::Reboot
        };
        statement.execute(params![ending.name(), episode.id.as_str(), episode.uid])?;
    }
    Ok(())
}
