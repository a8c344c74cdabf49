//! The Python loader, from `hooks/python`.

use super::limits::Limits;
use super::{Content, Edits};
use crate::ledger::Limit;

pub const FOLDER: &str = "python";

const FILES: [(&str, &[u8]); 7] = [
    (
        "sitecustomize.py",
        include_bytes!("../../hooks/python/sitecustomize.py"),
    ),
    (
        "_tfgpu/frameworks.py",
        include_bytes!("../../hooks/python/_tfgpu/frameworks.py"),
    ),
    (
        "_tfgpu/importing.py",
        include_bytes!("../../hooks/python/_tfgpu/importing.py"),
    ),
    (
        "_tfgpu/nvml.py",
        include_bytes!("../../hooks/python/_tfgpu/nvml.py"),
    ),
    (
        "_tfgpu/pytorch.py",
        include_bytes!("../../hooks/python/_tfgpu/pytorch.py"),
    ),
    (
        "_tfgpu/share.py",
        include_bytes!("../../hooks/python/_tfgpu/share.py"),
    ),
    (
        "_tfgpu/tensorflow.py",
        include_bytes!("../../hooks/python/_tfgpu/tensorflow.py"),
    ),
];

impl Edits {
    /// Adds nothing where there is no limit to apply. The workload finds its files at `folder`.
    pub(super) fn add_loader(&mut self, limits: &Limits, folder: &str) {
        if limits.gpus.is_empty() || limits.limit == Limit::Whole {
            return;
        }
        for (name, bytes) in FILES {
            self.folder
                .add(format!("{FOLDER}/{name}"), Content::Bytes(bytes.into()));
        }
        let record = serde_json::to_vec(limits).unwrap_or_default();
        self.folder.add(
            format!("{FOLDER}/_tfgpu/limits.json"),
            Content::Bytes(record.into()),
        );
        self.env
            .prepend
            .push(("PYTHONPATH".into(), format!("{folder}/{FOLDER}")));
    }
}
