//! A request's keys, as people spell them.

use std::fmt;

pub const PREFIX: &str = "tfgpu.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Fraction,
    Memory,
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
    Containers,
    User,
    Lease,
    Assigned,
}

impl Key {
    /// In the order of `docs/reference.md`.
    pub const ALL: [Self; 18] = [
        Self::Fraction,
        Self::Memory,
        Self::Count,
        Self::MinFree,
        Self::Devices,
        Self::Model,
        Self::Policy,
        Self::AllowGrowth,
        Self::Autoload,
        Self::Cap,
        Self::Compat,
        Self::Committable,
        Self::Fallback,
        Self::Time,
        Self::Containers,
        Self::User,
        Self::Lease,
        Self::Assigned,
    ];

    /// The annotation's name after `tfgpu.`. Its flag, if it has one, has the same name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fraction => "fraction",
            Self::Memory => "memory",
            Self::Count => "count",
            Self::MinFree => "min-free",
            Self::Devices => "devices",
            Self::Model => "model",
            Self::Policy => "policy",
            Self::AllowGrowth => "allow-growth",
            Self::Autoload => "autoload",
            Self::Cap => "cap",
            Self::Compat => "compat",
            Self::Committable => "committable",
            Self::Fallback => "fallback",
            Self::Time => "time",
            Self::Containers => "containers",
            Self::User => "user",
            Self::Lease => "lease",
            Self::Assigned => "assigned",
        }
    }

    /// Whether it asks for a GPU, and so decides what fits. The other keys only say how to use one.
    pub fn asks_for_gpu(self) -> bool {
        matches!(
            self,
            Self::Fraction
                | Self::Memory
                | Self::Count
                | Self::MinFree
                | Self::Devices
                | Self::Model
        )
    }

    /// Takes any letter case, and `_` for `-`.
    pub fn parse(typed: &str) -> Option<Self> {
        let name = normal_name(typed);
        Self::ALL.into_iter().find(|key| key.name() == name)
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
        for key in Key::ALL {
            let typed = key.name().to_uppercase().replace('-', "_");
            assert_eq!(Key::parse(&typed), Some(key));
        }
    }
}
