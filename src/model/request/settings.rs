//! A request's keys, and its values as they were typed.

use super::suggestions;
use crate::error::{Error, Result};
use crate::text::excerpt;
use std::collections::BTreeMap;
use std::fmt;

pub const PREFIX: &str = "tfgpu.";
const MAX_VALUE_BYTES: usize = 4096;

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
    pub fn parse(typed: &str) -> Result<Self> {
        Self::named(&normal_name(typed))
            .ok_or_else(|| unknown(&format!("{PREFIX}{typed}"), suggestions::key_meant(typed)))
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|key| key.name() == name)
    }
}

pub(super) fn normal_name(typed: &str) -> String {
    typed.trim().to_ascii_lowercase().replace('_', "-")
}

fn unknown(annotation: &str, meant: Option<Key>) -> Error {
    let remedy = match meant {
        Some(key) => format!("did you mean {key}?"),
        None if annotation.ends_with(".wait") => {
            "a container cannot queue by itself, so start it with tfgpu run --wait TIME".into()
        }
        None => "remove it. tfgpu run --help lists the annotations under Request".into(),
    };
    Error::request(format!("unknown annotation {}", excerpt(annotation))).with_remedy(remedy)
}

/// Whether the annotation is tfgpu's, or is plainly meant to be.
pub fn is_meant_for_tfgpu(name: &str) -> bool {
    own_key(name).is_some() || suggestions::key_with_wrong_prefix(name).is_some()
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

/// How a request was written. Advice about it is written in the same way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Annotations,
    Variable,
    Flags,
}

impl Spelling {
    /// Such as `tfgpu.memory`, `memory` or `--memory`.
    pub fn key(self, key: Key) -> String {
        match self {
            Self::Annotations => key.to_string(),
            Self::Variable => key.name().into(),
            Self::Flags => format!("--{}", key.name()),
        }
    }

    pub fn setting(self, key: Key, value: impl fmt::Display) -> String {
        match self {
            Self::Annotations | Self::Variable => format!("{}={value}", self.key(key)),
            Self::Flags => format!("{} {value}", self.key(key)),
        }
    }
}

/// The values as they were typed. Messages repeat them, and `tfgpu run` passes them on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(BTreeMap<Key, String>);

impl Settings {
    /// Skips the annotations that are not tfgpu's.
    pub fn from_annotations<K: AsRef<str>, V: AsRef<str>>(
        annotations: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in annotations {
            settings.add_annotation(name.as_ref(), value.as_ref())?;
        }
        Ok(settings)
    }

    pub fn add(&mut self, key: Key, value: &str) -> Result<()> {
        if value.len() > MAX_VALUE_BYTES {
            let summary = format!("{key} is over {MAX_VALUE_BYTES} bytes long");
            return Err(Error::request(summary).with_remedy("shorten it"));
        }
        let value = unquote(value);
        match self.0.insert(key, value.to_owned()) {
            Some(earlier) if earlier != value => {
                let both = format!("{} and {}", excerpt(&earlier), excerpt(value));
                let summary = format!("{key} is given twice, as {both}");
                Err(Error::request(summary).with_remedy("keep one"))
            }
            _ => Ok(()),
        }
    }

    /// Adds an annotation if it is tfgpu's.
    pub fn add_annotation(&mut self, name: &str, value: &str) -> Result<()> {
        if let Some(meant) = suggestions::key_with_wrong_prefix(name) {
            return Err(unknown(name, Some(meant)));
        }
        match own_key(name) {
            Some(key) => self.add(Key::parse(key)?, value),
            None => Ok(()),
        }
    }

    /// Takes from `weaker` what is not set here. A fraction and a size are one setting.
    pub fn fill_from(&mut self, weaker: &Self) {
        const SHARE: [Key; 2] = [Key::Fraction, Key::Memory];
        let has_share = SHARE.iter().any(|key| self.0.contains_key(key));
        for (key, value) in &weaker.0 {
            if !(has_share && SHARE.contains(key)) {
                self.0.entry(*key).or_insert_with(|| value.clone());
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: Key) -> Option<&str> {
        self.0.get(&key).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &str)> {
        self.0.iter().map(|(key, value)| (*key, value.as_str()))
    }

    /// Those that ask for a GPU.
    pub fn asking(&self) -> impl Iterator<Item = (Key, &str)> {
        self.iter().filter(|(key, _)| key.asks_for_gpu())
    }

    pub fn asks_for_gpu(&self) -> bool {
        self.asking().next().is_some()
    }

    /// Respells a valid value without commas, and with the same meaning.
    pub fn remove_commas(&mut self, key: Key) {
        let replacement = match key {
            Key::Devices => " ",
            Key::Model => "|",
            Key::Fraction | Key::Memory | Key::MinFree => ".",
            _ => return,
        };
        if let Some(value) = self.0.get_mut(&key) {
            *value = value.replace(',', replacement);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_read_from_its_own_name() {
        for key in Key::ALL {
            assert_eq!(
                Key::parse(&key.name().to_uppercase().replace('-', "_")),
                Ok(key)
            );
        }
    }

    #[test]
    fn commas_are_removed_only_where_that_keeps_the_meaning() {
        for (key, before, after) in [
            (Key::Devices, "0,2", "0 2"),
            (Key::Fraction, "0,25", "0.25"),
            (Key::Model, "a,b", "a|b"),
            (Key::User, "a,b", "a,b"),
        ] {
            let mut settings = Settings::default();
            settings.add(key, before).unwrap();
            settings.remove_commas(key);
            assert_eq!(settings.get(key), Some(after));
        }
    }
}
