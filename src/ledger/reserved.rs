//! The GPUs that the admin keeps for someone. Each has a file, which outlasts a reboot.

use super::cordons;
use crate::error::Result;
use crate::host::files;
use crate::host::logging::OrLog;
use crate::host::{calendar, clock, users};
use crate::model::closure::Reserved;
use crate::model::gpu::GpuUuid;
use crate::model::state::HostState;
use crate::model::who::Who;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    holder: Who,
    /// In Unix seconds.
    #[serde(default)]
    from: u64,
    until: u64,
}

fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("reserved")
}

/// A GPU can have several, one after another, so the file of one that lay ahead has its start in its name.
fn file_name(uuid: &str, from: u64) -> String {
    match from {
        0 => uuid.to_owned(),
        _ => format!("{uuid}@{from}"),
    }
}

/// Those whose time is not over, the earliest first. They admit nobody until `admit` is called.
pub fn read(data_dir: &Path) -> BTreeMap<GpuUuid, Vec<Reserved>> {
    let now = clock::unix_seconds();
    let mut reserved: BTreeMap<GpuUuid, Vec<Reserved>> = BTreeMap::new();
    for (uuid, record) in records(data_dir) {
        let Record {
            holder,
            from,
            until,
            ..
        } = record;
        if until > now {
            reserved.entry(uuid).or_default().push(Reserved {
                description: describe(&holder, from, until),
                holder,
                from,
                until,
                begins_in: Duration::from_secs(from.saturating_sub(now)),
                admitted: BTreeSet::new(),
            });
        }
    }
    reserved
}

fn records(data_dir: &Path) -> Vec<(GpuUuid, Record)> {
    let mut records = Vec::new();
    for file in files::list(&folder(data_dir)) {
        let path = file.path();
        let name = file.file_name().to_string_lossy().into_owned();
        let uuid = GpuUuid(name.split('@').next().unwrap_or_default().to_owned());
        let record = read_record(&path).or_log(format_args!("read {}", path.display()));
        records.extend(record.map(|record| (uuid, record)));
    }
    records.sort_by_key(|(_, record)| record.from);
    records
}

fn read_record(path: &Path) -> io::Result<Record> {
    Ok(serde_json::from_slice(&files::read_at_most(
        path, MAX_BYTES,
    )?)?)
}

pub fn describe(holder: &Who, from: u64, until: u64) -> String {
    let until = calendar::date_and_time(until);
    if from <= clock::unix_seconds() {
        return format!("for {holder} until {until}");
    }
    format!(
        "for {holder} from {} until {until}",
        calendar::date_and_time(from)
    )
}

/// Finds out which reserved GPUs each of these users may take. That can be slow, so it must not run
/// under the lock.
pub fn admit(state: &mut HostState, uids: &BTreeSet<u32>) {
    let mut by_holder: BTreeMap<Who, Vec<u32>> = BTreeMap::new();
    for reserved in state.reserved.values_mut().flatten() {
        let members = by_holder
            .entry(reserved.holder.clone())
            .or_insert_with_key(|holder| members_among(holder, uids));
        reserved.admitted.extend(members.iter());
    }
}

fn members_among(holder: &Who, uids: &BTreeSet<u32>) -> Vec<u32> {
    let uids = uids.iter().copied();
    uids.filter(|uid| users::includes(holder, *uid)).collect()
}

/// Returns the descriptions of the GPU's reservations that it overlaps. One that begins now replaces those. One
/// that lies ahead takes only its own time from them.
pub fn add(
    data_dir: &Path,
    uuid: &GpuUuid,
    holder: &Who,
    period: Range<u64>,
) -> Result<Vec<String>> {
    let mut overlapped = read(data_dir).remove(uuid).unwrap_or_default();
    overlapped.retain(|other| other.from < period.end && period.start < other.until);
    let mut pieces = vec![(holder, period.clone())];
    if period.start > 0 {
        for other in &overlapped {
            pieces.push((&other.holder, other.from..period.start));
            pieces.push((&other.holder, period.end..other.until));
        }
    }
    pieces.retain(|(_, period)| !period.is_empty());
    let folder = folder(data_dir);
    for (holder, period) in &pieces {
        write(&folder, uuid, holder, period)
            .map_err(|error| cordons::unwritable(&folder, &error))?;
    }
    let now = clock::unix_seconds();
    remove_where(data_dir, uuid, |other| {
        let is_new = pieces.iter().any(|(_, period)| period.start == other.from);
        let is_replaced = overlapped.iter().any(|old| old.from == other.from);
        !is_new && (is_replaced || other.until <= now)
    })?;
    Ok(overlapped
        .iter()
        .map(|old| old.description.clone())
        .collect())
}

fn write(folder: &Path, uuid: &GpuUuid, holder: &Who, period: &Range<u64>) -> io::Result<()> {
    let record = Record {
        version: VERSION,
        holder: holder.clone(),
        from: period.start,
        until: period.end,
    };
    files::publish(
        &folder.join(file_name(&uuid.0, period.start)),
        &serde_json::to_vec(&record)?,
    )
}

/// Removes all the GPU's reservations, present and to come.
pub fn remove(data_dir: &Path, uuid: &GpuUuid) -> Result<()> {
    remove_where(data_dir, uuid, |_| true)
}

fn remove_where(data_dir: &Path, uuid: &GpuUuid, goes: impl Fn(&Record) -> bool) -> Result<()> {
    let folder = folder(data_dir);
    for (gpu, record) in records(data_dir) {
        if gpu == *uuid && goes(&record) {
            let removed = files::remove_if_exists(&folder.join(file_name(&uuid.0, record.from)));
            removed.map_err(|error| cordons::unwritable(&folder, &error))?;
        }
    }
    Ok(())
}
