//! What `selftest --save` records: the GPU models on which the library has passed, with this driver.

use super::CapLibrary;
use crate::error::{Context, Result};
use crate::host::files::{self, Durability, PUBLIC_FILE};
use crate::host::logging::OrLog;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;

const FILE_NAME: &str = "proof.json";
const VERSION: u64 = 1;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Proof {
    version: u64,
    models: BTreeSet<String>,
}

impl CapLibrary {
    pub fn proved_models(&self) -> BTreeSet<String> {
        read(&self.folder).unwrap_or_default()
    }

    pub fn set_proved_models(&self, models: BTreeSet<String>) -> Result<()> {
        let path = self.folder.join(FILE_NAME);
        let proof = serde_json::json!(Proof {
            version: VERSION,
            models
        });
        files::replace(
            &path,
            proof.to_string().as_bytes(),
            Durability::Synced,
            PUBLIC_FILE,
        )
        .context(format_args!("write {}", path.display()))
    }

    /// Whether a proof was saved for another version of the driver or of the library.
    pub fn has_other_proof(&self) -> bool {
        let all = files::list(self.folder.parent().unwrap_or(&self.folder));
        all.iter()
            .filter(|entry| entry.path() != self.folder)
            .filter_map(|entry| read(&entry.path()))
            .any(|models| !models.is_empty())
    }
}

/// A proof that cannot be read is none, so the library stays off.
fn read(folder: &Path) -> Option<BTreeSet<String>> {
    let path = folder.join(FILE_NAME);
    let doing = format_args!("read {}", path.display());
    let bytes = files::if_exists(files::read_at_most(&path, MAX_BYTES));
    let bytes = bytes.or_log(doing).flatten()?;
    let proof: Proof = serde_json::from_slice(&bytes).or_log(doing)?;
    if proof.version != VERSION {
        return None;
    }
    Some(proof.models)
}
