//! The Python loader, from `hooks/python`.

use super::{Edits, FrameworkLimits};
use crate::model::lease::LimitKind;

/// Its place in the lease's directory.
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

/// Adds nothing where there is no limit to apply. The workload sees its directory at `seen_at`.
pub(super) fn add_loader(edits: &mut Edits, limits: &FrameworkLimits, seen_at: &str) {
    if !limits.autoload || limits.gpus.is_empty() || limits.limit == LimitKind::Whole {
        return;
    }
    for (name, bytes) in FILES {
        edits.folder.add_file(format!("{FOLDER}/{name}"), bytes);
    }
    edits
        .folder
        .add_json(format!("{FOLDER}/_tfgpu/limits.json"), limits);
    edits
        .env
        .prepend
        .push(("PYTHONPATH".into(), format!("{seen_at}/{FOLDER}")));
}
