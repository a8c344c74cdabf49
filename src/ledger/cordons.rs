//! The GPUs that the admin has taken out of service. Each has a file, which outlasts a reboot.

use crate::error::{Error, Result};
use crate::host::files;
use crate::host::logging::OrLog;
use crate::model::state::Cordons;
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 64 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    version: u64,
    reason: String,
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
        let reason =
            read_reason(&file.path()).or_log(format_args!("read {}", file.path().display()));
        let name = file.file_name().to_string_lossy().into_owned();
        cordons.0.insert(name, reason.unwrap_or_default());
    }
    Ok(cordons)
}

fn read_reason(path: &Path) -> io::Result<String> {
    let record: Record = serde_json::from_slice(&files::read_at_most(path, MAX_BYTES)?)?;
    Ok(record.reason)
}

/// `name` is a UUID, or `Cordons::ALL`.
pub fn add(data_dir: &Path, name: &str, reason: &str) -> Result<()> {
    let folder = folder(data_dir);
    write(&folder, name, reason).map_err(|error| unwritable(&folder, &error))
}

fn write(folder: &Path, name: &str, reason: &str) -> io::Result<()> {
    let record = serde_json::to_vec(&Record {
        version: VERSION,
        reason: reason.into(),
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
