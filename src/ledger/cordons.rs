//! The GPUs that the admin has taken out of service. Each has a file, which outlasts a reboot.

use crate::error::{Error, Result};
use crate::host::logging::OrLog;
use crate::host::{calendar, clock, files};
use crate::model::closure::{Cordons, Maintenance};
use crate::text::excerpt;
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 64 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    version: u64,
    reason: String,
    /// When it comes into force, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<u64>,
}

fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("cordons")
}

pub fn read(data_dir: &Path) -> Result<Cordons> {
    let folder = folder(data_dir);
    read_folder(&folder).map_err(|error| {
        Error::host(format!(
            "cannot read the cordons in {} ({error})",
            folder.display()
        ))
        .with_remedy("every user of tfgpu must be able to read them")
    })
}

fn read_folder(folder: &Path) -> io::Result<Cordons> {
    let mut cordons = Cordons::default();
    let Some(listing) = files::if_exists(fs::read_dir(folder))? else {
        return Ok(cordons);
    };
    for file in listing {
        let file = file?;
        // A GPU is cordoned if its file exists, even if the file cannot be parsed.
        let record =
            read_record(&file.path()).or_log(format_args!("read {}", file.path().display()));
        let Record { reason, at, .. } = record.unwrap_or_default();
        let name = file.file_name().to_string_lossy().into_owned();
        if let Some(at) = at
            && at > clock::unix_seconds()
        {
            cordons.announced.insert(name, maintenance(at, reason));
        } else {
            cordons.in_force.insert(name, reason);
        }
    }
    Ok(cordons)
}

fn read_record(path: &Path) -> io::Result<Record> {
    Ok(serde_json::from_slice(&files::read_at_most(
        path, MAX_BYTES,
    )?)?)
}

fn maintenance(at: u64, reason: String) -> Maintenance {
    let mut description = format!("from {}", calendar::date_and_time(at));
    if !reason.is_empty() {
        description += &format!(" ({})", excerpt(&reason));
    }
    Maintenance {
        at,
        reason,
        description,
        left: Duration::from_secs(at.saturating_sub(clock::unix_seconds())),
        ..Maintenance::default()
    }
}

/// `name` is a UUID, or `Cordons::ALL`.
pub fn add(data_dir: &Path, name: &str, reason: &str, at: Option<u64>) -> Result<()> {
    let folder = folder(data_dir);
    write(&folder, name, reason, at).map_err(|error| unwritable(&folder, &error))
}

fn write(folder: &Path, name: &str, reason: &str, at: Option<u64>) -> io::Result<()> {
    let record = serde_json::to_vec(&Record {
        version: VERSION,
        reason: reason.into(),
        at,
    })?;
    files::publish(&folder.join(name), &record)
}

pub fn remove(data_dir: &Path, name: &str) -> Result<()> {
    let folder = folder(data_dir);
    fs::remove_file(folder.join(name)).map_err(|error| unwritable(&folder, &error))
}

/// For a `folder` in `data_dir`.
pub(super) fn unwritable(folder: &Path, error: &io::Error) -> Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "run this as root",
        _ => "check data_dir in the config file",
    };
    Error::host(format!("cannot write {} ({error})", folder.display())).with_remedy(remedy)
}
