//! Which key someone meant by an annotation that tfgpu does not know.

use super::key::{Key, normal_name, unquote};
use crate::text;
use strum::VariantArray;

/// What Docker, Slurm, HAMi and Run:ai call the same things. These are written without hyphens.
const OTHER_TOOLS_NAMES: [(Key, &[&str]); 6] = [
    (
        Key::Count,
        &["gpu", "gpus", "ngpus", "numgpus", "gpucount", "gres"],
    ),
    (
        Key::Memory,
        &["mem", "gpumem", "gpumemory", "vram", "mempergpu"],
    ),
    (
        Key::Fraction,
        &[
            "share",
            "gpufraction",
            "gpushare",
            "percent",
            "gpumempercentage",
        ],
    ),
    (
        Key::Devices,
        &[
            "visibledevices",
            "uuid",
            "gpuuuid",
            "usegpuuuid",
            "index",
            "gpuid",
            "gpuids",
        ],
    ),
    (
        Key::Model,
        &["type", "gputype", "usegputype", "gpumodel", "product"],
    ),
    (Key::Time, &["timeout", "walltime", "timelimit", "duration"]),
];

/// `typed` is what follows the prefix. `None` if nothing is near it.
pub fn key_meant(typed: &str) -> Option<Key> {
    let name = normal_name(typed);
    let joined = name.replace(['-', '.'], "");
    for (key, names) in OTHER_TOOLS_NAMES {
        if names.contains(&joined.as_str()) {
            return Some(key);
        }
    }
    Key::parse(text::nearest(
        &name,
        Key::VARIANTS.iter().map(|key| key.name()),
    )?)
}

/// For a name such as `tfgpu/fraction`, `tfgpu-fraction` or `tfgpu.io/fraction`. Any other that starts
/// in the same way may be someone else's.
pub fn key_with_wrong_prefix(annotation: &str) -> Option<Key> {
    let (start, rest) = unquote(annotation).split_at_checked("tfgpu".len())?;
    if !start.eq_ignore_ascii_case("tfgpu") {
        return None;
    }
    let typed = match rest.split_once('/') {
        Some((domain, typed)) if domain.is_empty() || domain.starts_with('.') => typed,
        _ => rest.strip_prefix(['-', '_', ':'])?,
    };
    key_meant(typed).filter(|key| key.asks_for_gpu())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_suggested_only_if_it_is_near_or_another_tools_name() {
        for (typed, expected) in [
            ("fracton", Some(Key::Fraction)),
            ("GPUs", Some(Key::Count)),
            ("gpumem", Some(Key::Memory)),
            ("gpu_memory", Some(Key::Memory)),
            ("minfree", Some(Key::MinFree)),
            ("device", Some(Key::Devices)),
            ("priority", None),
            ("gpucores", None),
            ("", None),
        ] {
            assert_eq!(key_meant(typed), expected, "{typed}");
        }
    }

    #[test]
    fn a_request_with_the_wrong_separator_is_recognised() {
        for (annotation, expected) in [
            ("tfgpu/fraction", Some(Key::Fraction)),
            ("TFGPU_MEMORY", Some(Key::Memory)),
            ("tfgpu.io/gpus", Some(Key::Count)),
            ("tfgpu.fraction", None),
            ("tfgpu/owner", None),
            ("tfgpu-dashboard/count", None),
            ("tfgpus", None),
        ] {
            assert_eq!(key_with_wrong_prefix(annotation), expected, "{annotation}");
        }
    }
}
