//! A request's keys, as people spell them.

use std::fmt;
use strum::{EnumString, IntoStaticStr, VariantArray};

pub const PREFIX: &str = "tfgpu.";

/// In the order of `docs/reference.md`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Key {
    Fraction,
    Memory,
    UpTo,
    Count,
    MinFree,
    Devices,
    Model,
    Policy,
    AllowGrowth,
    Autoload,
    Cap,
    Compat,
    Committable,
    Fallback,
    Time,
    Grace,
    Containers,
    User,
    Lease,
    Assigned,
}

impl Key {
    /// The annotation's name after `tfgpu.`. Its flag, if it has one, has the same name.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it asks for a GPU, and so decides what fits. The other keys only say how to use one.
    pub fn asks_for_gpu(self) -> bool {
        matches!(
            self,
            Self::Fraction
                | Self::Memory
                | Self::UpTo
                | Self::Count
                | Self::MinFree
                | Self::Devices
                | Self::Model
        )
    }

    /// Takes any letter case, and `_` for `-`.
    pub fn parse(typed: &str) -> Option<Self> {
        normal_name(typed).parse().ok()
    }
}

pub(super) fn normal_name(typed: &str) -> String {
    typed.trim().to_ascii_lowercase().replace('_', "-")
}

/// The annotation's whole name.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.name())
    }
}

/// The part of an annotation's name after `tfgpu.`. `None` if the annotation is not tfgpu's.
pub fn own_key(name: &str) -> Option<&str> {
    match unquote(name).split_at_checked(PREFIX.len()) {
        Some((prefix, rest)) if prefix.eq_ignore_ascii_case(PREFIX) => Some(rest),
        _ => None,
    }
}

/// Drops the spaces and quotes that shells, YAML and word processors leave around a value.
pub fn unquote(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"'“”‘’\u{feff}".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_read_from_its_own_name() {
        for &key in Key::VARIANTS {
            let typed = key.name().to_uppercase().replace('-', "_");
            assert_eq!(Key::parse(&typed), Some(key));
        }
    }
}
