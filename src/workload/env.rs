//! The environment that a workload gets.

use super::limits::Limits;
use crate::ledger::{ID_VARIABLE, LeaseId};
use crate::text::{join, shell_quote};
use serde::{Deserialize, Serialize};

/// It overrides TensorFlow's fraction.
const OVERRIDING: &str = "TF_DEVICE_MIN_SYS_MEMORY_IN_MB";

/// Stored in the lease's folder for `exec`, so its format is kept from release to release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Env {
    pub set: Vec<(String, String)>,
    pub unset: Vec<String>,
    /// A folder to put first in a search path.
    pub prepend: Vec<(String, String)>,
    pub append: Vec<(String, String)>,
}

impl Env {
    /// `folder` is where the workload finds its lease's files. `confined` says that it can open no
    /// other GPU, so that CUDA numbers its own from 0.
    pub fn new(id: &LeaseId, limits: &Limits, confined: bool, folder: &str) -> Self {
        let gpus = &limits.gpus;
        let uuids = join(gpus.iter().map(|gpu| &gpu.uuid), ",");
        // On unlike cards, the smallest is the number that is safe on all.
        let share = gpus
            .iter()
            .map(|gpu| gpu.share.whole_mib())
            .min()
            .unwrap_or(0);
        let fraction = gpus
            .iter()
            .map(|gpu| gpu.fraction)
            .reduce(f64::min)
            .unwrap_or(0.0);
        let set = [
            (
                "CUDA_VISIBLE_DEVICES",
                if confined {
                    join(0..gpus.len(), ",")
                } else {
                    uuids.clone()
                },
            ),
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
            ("NVIDIA_VISIBLE_DEVICES", "void".into()),
            ("TF_FORCE_GPU_ALLOW_GROWTH", limits.allow_growth.to_string()),
            ("TFGPU_GPUS", uuids),
            ("TFGPU_MEMORY_MIB", share.to_string()),
            ("TFGPU_FRACTION", fraction.to_string()),
            (
                super::CONFIG_PROTO_VARIABLE,
                format!("{folder}/{}", super::CONFIG_PROTO),
            ),
            (ID_VARIABLE, id.to_string()),
        ];
        let set = set
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        Self {
            set,
            unset: vec![OVERRIDING.into()],
            ..Self::default()
        }
    }

    /// Each variable's new value, or `None` to remove it. Applying them twice changes nothing.
    pub fn changes(&self, current: impl Fn(&str) -> Option<String>) -> Vec<(&str, Option<String>)> {
        let extended = |key: &str, folder: &str, first: bool| {
            let old = current(key).unwrap_or_default();
            // An empty variable has no entries, but an empty entry is the working directory.
            let mut entries: Vec<&str> = old
                .split(':')
                .filter(|entry| *entry != folder && !old.is_empty())
                .collect();
            entries.insert(if first { 0 } else { entries.len() }, folder);
            Some(entries.join(":"))
        };
        let set = self
            .set
            .iter()
            .map(|(key, value)| (key.as_str(), Some(value.clone())));
        set.chain(self.unset.iter().map(|key| (key.as_str(), None)))
            .chain(
                self.prepend
                    .iter()
                    .map(|(key, folder)| (key.as_str(), extended(key, folder, true))),
            )
            .chain(
                self.append
                    .iter()
                    .map(|(key, folder)| (key.as_str(), extended(key, folder, false))),
            )
            .collect()
    }

    /// The same changes, for a POSIX shell to source.
    pub fn script(&self) -> String {
        let set = self
            .set
            .iter()
            .map(|(key, value)| format!("export {key}={}\n", shell_quote(value)));
        set.chain(self.unset.iter().map(|key| format!("unset {key}\n")))
            .chain(
                self.prepend.iter().map(|(k, dir)| {
                    format!("export {k}={}\"${{{k}:+:${k}}}\"\n", shell_quote(dir))
                }),
            )
            .chain(
                self.append.iter().map(|(k, dir)| {
                    format!("export {k}=\"${{{k}:+${k}:}}\"{}\n", shell_quote(dir))
                }),
            )
            .collect()
    }
}
