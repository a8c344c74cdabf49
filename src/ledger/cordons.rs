//! Cards that the admin has taken out of service: one file each, kept across reboots.

use crate::error::{Context, Error, Result};
use crate::host::files;
use crate::host::files::Durability;
use crate::model::gpu::GpuUuid;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::{collections::BTreeMap, fs, io::ErrorKind};

/// The name of the file that cordons every card, present or not.
pub const ALL: &str = "all";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    version: u64,
    reason: String,
}

/// Reasons, by UUID or `ALL`.
#[derive(Clone, Debug, Default)]
pub struct Cordons(pub BTreeMap<String, String>);

fn folder(data_dir: &Path) -> PathBuf {
    data_dir.join("cordons")
}

impl Cordons {
    pub fn read(data_dir: &Path) -> Result<Self> {
        let folder = folder(data_dir);
        let doing = &format!(
            "read the cordons in {}, which every user must be able to",
            folder.display()
        );
        let mut cordons = Self::default();
        let listing = match fs::read_dir(&folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(cordons),
            listing => listing.context(doing)?,
        };
        for file in listing {
            let file = file.context(doing)?;
            // The name alone cordons, so a damaged file loses only its reason.
            let bytes = files::read_at_most(&file.path(), 64 << 10).unwrap_or_default();
            let record: Record = serde_json::from_slice(&bytes).unwrap_or_default();
            cordons.0.insert(
                file.file_name().to_string_lossy().into_owned(),
                record.reason,
            );
        }
        Ok(cordons)
    }

    pub fn reason(&self, uuid: &GpuUuid) -> Option<&String> {
        self.0.get(&uuid.0).or(self.0.get(ALL))
    }
}

/// `name` is a UUID or `ALL`.
pub fn add(data_dir: &Path, name: &str, reason: &str) -> Result<()> {
    let write = || {
        files::make_folders(&folder(data_dir))?;
        let record = serde_json::to_vec(&Record {
            version: 1,
            reason: reason.into(),
        })?;
        files::replace(
            &folder(data_dir).join(name),
            &record,
            Durability::Synced,
            0o644,
        )
    };
    write().map_err(|error| unwritable(data_dir, &error))
}

pub fn remove(data_dir: &Path, name: &str) -> Result<()> {
    fs::remove_file(folder(data_dir).join(name)).map_err(|error| unwritable(data_dir, &error))
}

fn unwritable(data_dir: &Path, error: &std::io::Error) -> Error {
    let remedy = if error.kind() == ErrorKind::PermissionDenied {
        "run this as root"
    } else {
        "check data_dir in the config file"
    };
    Error::host(format!(
        "cannot write {} ({error}): {remedy}",
        folder(data_dir).display()
    ))
}
