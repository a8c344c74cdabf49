//! What `selftest --save` records: the GPU models on which the library has passed, with this driver.

use super::CapLibrary;
use crate::error::{Context, Result};
use crate::host::files;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;

const FILE_NAME: &str = "proof.json";
const VERSION: u64 = 1;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Proof {
    pub models: BTreeSet<String>,
    /// The models on which the library did not pass. Only a person has it run there again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub failed: BTreeSet<String>,
    /// The models on which a share has also grown and shrunk.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub resized: BTreeSet<String>,
    /// The models on which a bare program has also got a lease by itself.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub sessions: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u64,
    #[serde(flatten)]
    proof: Proof,
}

impl CapLibrary {
    pub fn proof(&self) -> Proof {
        read(&self.folder).unwrap_or_default()
    }

    pub fn save_proof(&self, proof: Proof) -> Result<()> {
        let path = self.folder.join(FILE_NAME);
        let doing = &format!("write {}", path.display());
        let record = serde_json::to_vec(&Record {
            version: VERSION,
            proof,
        })
        .context(doing)?;
        files::publish(&path, &record).context(doing)
    }
}

pub(super) fn is_in(folder: &Path) -> bool {
    folder.join(FILE_NAME).exists()
}

/// A proof that cannot be read is none, so the library stays off.
fn read(folder: &Path) -> Option<Proof> {
    let record: Record = files::read_json(&folder.join(FILE_NAME), MAX_BYTES)?;
    (record.version == VERSION).then_some(record.proof)
}
