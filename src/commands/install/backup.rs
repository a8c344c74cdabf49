//! What `install` keeps so that `uninstall` can put back the very same bytes.

use crate::engines::{Engine, Root};
use crate::error::{Context, Result};
use crate::host::logging::OrLog;
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;

/// An engine's file as `install` found it, and as it left it.
#[derive(Serialize, Deserialize)]
pub struct Backup {
    version: u64,
    /// `None` if there was no file.
    before: Option<String>,
    after: String,
}

impl Backup {
    pub fn new(before: Option<String>, after: String) -> Self {
        Self {
            version: VERSION,
            before,
            after,
        }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).context("write a backup")
    }

    fn read(root: &Root, engine: Engine) -> Option<Self> {
        let text = root.read_if_possible(&path(engine))?;
        serde_json::from_str(&text).or_log("parse a backup")
    }
}

pub fn path(engine: Engine) -> String {
    format!("/var/lib/tfgpu/installed/{}.json", engine.name())
}

/// The engine's file without tfgpu, or `None` for no file. Changes made since `install` are kept.
pub fn original(root: &Root, engine: Engine) -> Result<Option<String>> {
    let Some(current) = root.read(&engine.file(root))? else {
        return Ok(None);
    };
    match Backup::read(root, engine) {
        Some(backup) if backup.after == current => Ok(backup.before),
        _ => engine.unwired(root, &current),
    }
}
