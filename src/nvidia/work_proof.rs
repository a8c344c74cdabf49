//! Whether a process that computes shows as busy, as the self-test found it for each model of GPU. Where it
//! does not, running work would look idle, so the idle rule stops nothing there.

use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::files;
use crate::model::gpu::Gpu;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const FILE_NAME: &str = "work-proof.json";
const VERSION: u64 = 1;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct WorkProof {
    version: u64,
    driver: String,
    /// Each model that was tested, and whether it passed.
    pub models: BTreeMap<String, bool>,
}

impl WorkProof {
    /// One that cannot be read, or that is another driver's, proves nothing.
    pub fn read(config: &Config, driver_version: &str) -> Self {
        let is_current = |proof: &Self| proof.version == VERSION && proof.driver == driver_version;
        let stored = files::read_json(&config.data_dir.join(FILE_NAME), MAX_BYTES);
        stored.filter(is_current).unwrap_or(Self {
            version: VERSION,
            driver: driver_version.to_owned(),
            models: BTreeMap::new(),
        })
    }

    pub fn covers(&self, gpu: &Gpu) -> bool {
        self.models.get(&gpu.name) == Some(&true)
    }

    pub fn save(&self, config: &Config) -> Result<()> {
        let path = config.data_dir.join(FILE_NAME);
        let doing = &format!("write {}", path.display());
        let record = serde_json::to_vec(self).context(doing)?;
        files::publish(&path, &record).context(doing)
    }
}
