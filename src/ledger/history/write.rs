//! The monitor's changes to history. Each batch is saved whole or not at all.

use super::hours::{self, GpuHours, HOUR_MS};
use super::{History, failure, read};
use crate::error::Result;
use crate::host::clock;
use crate::host::users::{self, Identity};
use crate::model::episode::{Ending, Episode};
use crate::model::gpu::{Gpu, GpuLabel, GpuUuid};
use crate::model::units::Bytes;
use crate::model::watch::Watchlist;
use rusqlite::{Connection, OptionalExtension, named_params, params};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

pub struct Batch<'a> {
    /// History takes the episodes in this order.
    pub episodes: Vec<&'a Episode>,
    /// A lease that history has as running, and that is not on this list, has ended.
    pub watchlist: &'a Watchlist,
    pub gpus: &'a [Gpu],
    pub longest_gap_ms: u64,
}

/// For how many hours after its last lease a UID that has no name is still taken for the same account.
const NAME_LASTS_HOURS: u64 = 24;

/// By the hour, the user's ID and name, and the GPU.
type Additions = BTreeMap<(u64, u32, String, GpuUuid), GpuHours>;

impl History {
    pub fn save(&mut self, batch: &Batch) -> Result<()> {
        save(&mut self.connection, batch).map_err(|error| failure("write", &self.path, &error))
    }
}

/// A lease's row and its hours change in one transaction, so the row always says what has been counted.
fn save(connection: &mut Connection, batch: &Batch) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for gpu in batch.gpus.iter().filter(|gpu| gpu.uuid.is_known()) {
        note_gpu(&transaction, &gpu.uuid, Some(gpu.label()))?;
    }
    let mut names = Names::default();
    let mut additions = Additions::new();
    for news in &batch.episodes {
        let past = read::one(&transaction, news)?;
        let (stored, user) = past.map(|past| (past.episode, past.user)).unzip();
        // A row keeps the first name that it gets, because its UID may since have gone to another account.
        let user = match user {
            Some(name) if name != news.uid.to_string() => name,
            _ => names.of(&transaction, news.uid)?,
        };
        let updated = Episode::updated(stored.as_ref(), news, batch.longest_gap_ms);
        put(&transaction, &updated, &user)?;
        for (hour, whole) in hours::added(stored.as_ref(), &updated) {
            for gpu in &updated.gpus {
                let key = (hour, updated.uid, user.clone(), gpu.uuid.clone());
                *additions.entry(key).or_default() +=
                    whole * hours::mean_part(stored.as_ref(), &updated, gpu);
            }
        }
    }
    add_hours(&transaction, &additions)?;
    close_the_missing(&transaction, batch.watchlist)?;
    transaction.commit()
}

/// Each user's present name, looked up once for a batch.
#[derive(Default)]
struct Names(BTreeMap<u32, String>);

impl Names {
    fn of(&mut self, connection: &Connection, uid: u32) -> rusqlite::Result<String> {
        let name = match self.0.entry(uid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(look_up(connection, uid)?),
        };
        Ok(name.clone())
    }
}

/// A directory service may be down for a moment, or the account may just have been deleted.
fn look_up(connection: &Connection, uid: u32) -> rusqlite::Result<String> {
    let name = users::name(uid);
    if name != uid.to_string() {
        return Ok(name);
    }
    let since = (clock::now().unix_ms / HOUR_MS).saturating_sub(NAME_LASTS_HOURS);
    let latest =
        "SELECT user FROM hours WHERE hour >= ? AND uid = ? AND user != ? ORDER BY hour DESC";
    let recent = connection.query_row(latest, params![since, uid, name], |row| row.get(0));
    Ok(recent.optional()?.unwrap_or(name))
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
         :started_ms, :duration_ms, :busy_ms, :idle_ms, :percent_ms, :peak_bytes, :ending, :detail,
         :peak_is_counted, :refused_bytes, :refused_beside_bytes, :exit_code, :blames_memory, :outside)",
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
        ":peak_bytes": measures.peak.map(storable),
        ":peak_is_counted": measures.is_peak_counted,
        ":refused_bytes": measures.shortfall.map(|shortfall| storable(shortfall.asked)),
        ":refused_beside_bytes": measures.shortfall.map(|shortfall| storable(shortfall.beside)),
        ":ending": episode.ending.map(Ending::name),
        ":detail": episode.detail,
        ":outside": episode.outside,
        ":exit_code": episode.exit.map(|exit| exit.code),
        ":blames_memory": episode.exit.map(|exit| exit.blames_memory),
    };
    statement.execute(values).map(drop)
}

/// A program can ask for any amount, and SQLite's numbers are signed.
fn storable(bytes: Bytes) -> i64 {
    bytes.0.try_into().unwrap_or(i64::MAX)
}

fn add_hours(connection: &Connection, additions: &Additions) -> rusqlite::Result<()> {
    let mut statement = connection.prepare_cached(
        "INSERT INTO hours VALUES (?1, ?2, ?3, (SELECT gpu FROM gpus WHERE uuid = ?4), ?5, ?6, ?7, ?8)
         ON CONFLICT DO UPDATE SET promised = promised + ?5, used = used + ?6, idle = idle + ?7,
         outside = outside + ?8",
    )?;
    for ((hour, uid, user, uuid), sum) in additions {
        note_gpu(connection, uuid, None)?;
        statement.execute(params![
            hour,
            uid,
            user,
            uuid.0,
            sum.promised,
            sum.used,
            sum.idle,
            sum.outside
        ])?;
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
