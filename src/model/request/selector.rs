//! Names a GPU the way that `nvidia-smi` shows it.

use crate::model::gpu::{Gpu, GpuUuid};
use crate::model::units::{Invalid, Parsed};
use crate::text::excerpt;
use std::fmt;

/// A longer run of digits is the start of a UUID.
const MAX_INDEX_DIGITS: usize = 3;
/// How a MIG device's UUID starts, in lower case.
const MIG: &str = "mig-";
/// Without its `GPU-` or `MIG-`.
const UUID_LENGTH: usize = 36;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// The first and the last, inclusive.
    Indices(u32, u32),
    /// A GPU's index, and that of one of its MIG devices.
    MigDevice(u32, u32),
    /// The start of a UUID, in lower case. It keeps a `mig-`, but not a `GPU-`.
    Uuid(String),
}

impl Selector {
    pub fn parse(text: &str) -> Parsed<Self> {
        if let Some((gpu, device)) = text.split_once(':')
            && let (Some(gpu), Some(device)) = (index(gpu), index(device))
        {
            return Ok(Self::MigDevice(gpu, device));
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let hex = bare_uuid(text);
        match (index(first), index(last)) {
            (Some(first), Some(last)) if first <= last => Ok(Self::Indices(first, last)),
            (None, _) if is_start_of_uuid(without_mig(&hex)) => Ok(Self::Uuid(hex)),
            _ => Err(Invalid::new(
                format!("has {}, which is not a GPU's index or UUID", excerpt(text)),
                "see nvidia-smi -L",
            )),
        }
    }

    pub fn exactly(uuid: &GpuUuid) -> Self {
        Self::Uuid(bare_uuid(&uuid.0))
    }

    /// How many GPUs it names.
    pub fn count(&self) -> u32 {
        match self {
            Self::Indices(first, last) => last - first + 1,
            Self::MigDevice(..) | Self::Uuid(_) => 1,
        }
    }

    pub fn is_by_index(&self) -> bool {
        matches!(self, Self::Indices(..) | Self::MigDevice(..))
    }

    pub fn is_of_mig_device(&self) -> bool {
        match self {
            Self::Indices(..) => false,
            Self::MigDevice(..) => true,
            Self::Uuid(start) => start.starts_with(MIG),
        }
    }

    /// The UUID as NVML spells it, if all of it was given.
    pub fn whole_uuid(&self) -> Option<GpuUuid> {
        match self {
            Self::Uuid(hex) if without_mig(hex).len() == UUID_LENGTH => {
                Some(GpuUuid(self.to_string()))
            }
            _ => None,
        }
    }

    /// Whether the GPU at `index` could match, as far as can be said without its UUID.
    pub fn may_match(&self, index: u32) -> bool {
        match self {
            Self::Indices(first, last) => (*first..=*last).contains(&index),
            Self::MigDevice(gpu, _) => *gpu == index,
            Self::Uuid(_) => true,
        }
    }

    /// A cordoned GPU is not opened, so a MIG device with any UUID may be in it.
    pub fn may_name(&self, gpu: &Gpu) -> bool {
        self.names(gpu) || (gpu.unopened && self.is_of_mig_device() && self.may_match(gpu.index))
    }

    /// A GPU's own index or UUID names all its MIG devices.
    pub fn names(&self, gpu: &Gpu) -> bool {
        match (self, &gpu.mig) {
            (Self::MigDevice(_, device), Some(mig)) => {
                self.may_match(gpu.index) && mig.index == *device
            }
            // A GPU that was not read stands for whatever MIG devices it has.
            (Self::MigDevice(..), None) => self.may_match(gpu.index) && !gpu.was_read(),
            _ => gpu
                .own_and_parents_uuid()
                .any(|uuid| self.matches(gpu.index, uuid)),
        }
    }

    /// For a GPU that is not a MIG device.
    pub fn matches(&self, index: u32, uuid: &GpuUuid) -> bool {
        match self {
            Self::Indices(..) => self.may_match(index),
            Self::MigDevice(..) => false,
            Self::Uuid(start) => bare_uuid(&uuid.0).starts_with(start),
        }
    }
}

fn index(digits: &str) -> Option<u32> {
    if digits.len() > MAX_INDEX_DIGITS {
        return None;
    }
    digits.parse().ok()
}

fn is_start_of_uuid(hex: &str) -> bool {
    hex.starts_with(|c: char| c.is_ascii_hexdigit())
        && hex.bytes().all(|c| c.is_ascii_hexdigit() || c == b'-')
}

fn without_mig(uuid: &str) -> &str {
    uuid.strip_prefix(MIG).unwrap_or(uuid)
}

fn bare_uuid(text: &str) -> String {
    let lower = text.to_ascii_lowercase();
    lower.strip_prefix("gpu-").unwrap_or(&lower).to_owned()
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Indices(first, last) if first == last => write!(f, "{first}"),
            Self::Indices(first, last) => write!(f, "{first}-{last}"),
            Self::MigDevice(gpu, device) => write!(f, "{gpu}:{device}"),
            Self::Uuid(start) if self.is_of_mig_device() => {
                write!(f, "MIG-{}", excerpt(without_mig(start)))
            }
            Self::Uuid(start) => write!(f, "GPU-{}", excerpt(start)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::gpu::Mig;

    #[test]
    fn a_mig_device_is_named_by_its_own_names_and_by_its_gpus() {
        let device = Gpu {
            index: 2,
            uuid: GpuUuid("MIG-abcd".into()),
            mig: Some(Mig {
                parent: GpuUuid("GPU-1234".into()),
                index: 1,
                ..Mig::default()
            }),
            ..Gpu::default()
        };
        for (text, expected) in [
            ("2:1", true),
            ("2", true),
            ("MIG-ab", true),
            ("GPU-1234", true),
            ("2:0", false),
            ("1:1", false),
            ("GPU-abcd", false),
            ("MIG-1234", false),
        ] {
            let selector = Selector::parse(text).unwrap();
            assert_eq!(selector.names(&device), expected, "{text}");
            assert_eq!(selector.to_string(), text);
        }
    }

    #[test]
    fn a_selector_matches_by_index_or_by_the_start_of_a_uuid() {
        let uuid = GpuUuid("GPU-1234abcd-0000".into());
        for (text, expected) in [
            ("2", true),
            ("0-3", true),
            ("3", false),
            ("123", false),
            ("1234", true),
            ("gpu-1234AB", true),
            ("GPU-abcd", false),
        ] {
            assert_eq!(
                Selector::parse(text).unwrap().matches(2, &uuid),
                expected,
                "{text}"
            );
        }
    }
}
