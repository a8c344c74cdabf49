//! The GPUs that the admin keeps for someone. Each has a file, which outlasts a reboot.

use super::cordons;
use crate::error::Result;
use crate::host::files;
use crate::host::logging::OrLog;
use crate::host::{calendar, clock, users};
use crate::model::gpu::GpuUuid;
use crate::model::state::{HostState, Reserved};
use crate::model::who::Who;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    holder: Who,
    /// In Unix seconds.
    until: u64,
}

fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("reserved")
}

/// Those whose time is not over. They admit nobody until `admit` is called.
pub fn read(data_dir: &Path) -> BTreeMap<GpuUuid, Reserved> {
    let mut reserved = BTreeMap::new();
    for file in files::list(&folder(data_dir)) {
        let path = file.path();
        let record = read_record(&path).or_log(format_args!("read {}", path.display()));
        if let Some(Record { holder, until, .. }) = record
            && until > clock::unix_seconds()
        {
            let uuid = GpuUuid(file.file_name().to_string_lossy().into_owned());
            let kept = Reserved {
                description: describe(&holder, until),
                holder,
                until,
                admitted: BTreeSet::new(),
            };
            reserved.insert(uuid, kept);
        }
    }
    reserved
}

fn read_record(path: &Path) -> io::Result<Record> {
    Ok(serde_json::from_slice(&files::read_at_most(
        path, MAX_BYTES,
    )?)?)
}

pub fn describe(holder: &Who, until: u64) -> String {
    format!("for {holder} until {}", calendar::date_and_time(until))
}

/// Finds out which reserved GPUs each of these users may take. That can be slow, so it must not run
/// under the lock.
pub fn admit(state: &mut HostState, uids: &BTreeSet<u32>) {
    let mut by_holder: BTreeMap<Who, Vec<u32>> = BTreeMap::new();
    for reserved in state.reserved.values_mut() {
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

pub fn add(data_dir: &Path, uuid: &str, holder: &Who, until: u64) -> Result<()> {
    let record = Record {
        version: VERSION,
        holder: holder.clone(),
        until,
    };
    let folder = folder(data_dir);
    write(&folder, uuid, &record).map_err(|error| cordons::unwritable(&folder, &error))
}

fn write(folder: &Path, uuid: &str, record: &Record) -> io::Result<()> {
    files::publish(&folder.join(uuid), &serde_json::to_vec(record)?)
}

pub fn remove(data_dir: &Path, uuid: &str) -> Result<()> {
    let folder = folder(data_dir);
    match files::remove_if_exists(&folder.join(uuid)) {
        Ok(_) => Ok(()),
        Err(error) => Err(cordons::unwritable(&folder, &error)),
    }
}
