//! The Python loader, from `hooks/python`.

use super::{Edits, FrameworkLimits, Numbering};
use crate::model::lease::LimitKind;

/// The loader's place in the lease's directory.
const FOLDER: &str = "python";

/// Each file's name, with its content.
macro_rules! embedded {
    ($($name:literal),*) => {
        &[$(($name, include_bytes!(concat!("../../hooks/python/", $name)))),*]
    };
}

const FILES: &[(&str, &[u8])] = embedded!(
    "sitecustomize.py",
    "_tfgpu/frameworks.py",
    "_tfgpu/importing.py",
    "_tfgpu/numbering.py",
    "_tfgpu/nvml.py",
    "_tfgpu/pytorch.py",
    "_tfgpu/share.py",
    "_tfgpu/tensorflow.py"
);

/// Adds nothing where there is neither a limit to apply, nor another GPU to keep off. The workload sees its
/// directory at `seen_at`.
pub(super) fn add_loader(
    edits: &mut Edits,
    limits: &FrameworkLimits,
    numbering: Numbering,
    seen_at: &str,
) {
    let has_limit = !limits.gpus.is_empty() && limits.limit != LimitKind::Whole;
    if !limits.autoload || (!has_limit && numbering == Numbering::Confined) {
        return;
    }
    for &(name, bytes) in FILES {
        edits.folder.add_file(format!("{FOLDER}/{name}"), bytes);
    }
    edits
        .env
        .prepend
        .push(("PYTHONPATH".into(), format!("{seen_at}/{FOLDER}")));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::limits;
    use serde_json::json;

    #[test]
    fn the_loader_gets_the_fields_that_it_reads_and_comes_first_in_the_path() {
        let mut edits = Edits::default();
        add_loader(
            &mut edits,
            &limits("memory=2560M", &[8192]),
            Numbering::Confined,
            "/t",
        );
        assert_eq!(
            edits.env.prepend,
            [("PYTHONPATH".into(), "/t/python".into())]
        );
        let gpu = json!({"uuid": "GPU-0000aaaa", "capacity": 8u64 << 30, "share": 2560u64 << 20, "floor": 2560u64 << 20, "usable": 2u64 << 30, "fraction": 0.25});
        let expected = json!({"limit": "advisory", "allow_growth": true, "gpus": [gpu]});
        assert_eq!(json!(limits("memory=2560M", &[8192])), expected);
    }
}
