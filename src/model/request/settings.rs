//! A request's values as they were typed.

use super::key::{Key, PREFIX, own_key, unquote};
use super::suggestions;
use crate::error::{Error, Result};
use crate::model::units::Bytes;
use crate::text::excerpt;
use std::collections::BTreeMap;
use std::fmt;

pub(super) const VARIABLE: &str = "TFGPU_REQUEST";
const MAX_VALUE_BYTES: usize = 4096;

fn known_key(typed: &str) -> Result<Key> {
    Key::parse(typed)
        .ok_or_else(|| unknown(&format!("{PREFIX}{typed}"), suggestions::key_meant(typed)))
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

/// How a request was written. Advice about it is written in the same way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Annotations,
    Variable,
    /// A bare program has the variable too, but its user may never have heard of that.
    Session,
    Flags,
}

impl Spelling {
    /// Such as `tfgpu.memory`, `memory` or `--memory`.
    pub fn key(self, key: Key) -> String {
        match self {
            Self::Annotations => key.to_string(),
            Self::Variable | Self::Session => key.name().into(),
            Self::Flags => format!("--{}", key.name()),
        }
    }

    pub fn setting(self, key: Key, value: impl fmt::Display) -> String {
        match self {
            Self::Annotations | Self::Variable => format!("{}={value}", self.key(key)),
            Self::Session => format!("{}={}={value}", VARIABLE, key.name()),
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

    /// `name` is a key without its prefix.
    pub fn add_named(&mut self, name: &str, value: &str) -> Result<()> {
        self.add(known_key(name)?, value)
    }

    /// Adds an annotation if it is tfgpu's.
    pub fn add_annotation(&mut self, name: &str, value: &str) -> Result<()> {
        if let Some(meant) = suggestions::key_with_wrong_prefix(name) {
            return Err(unknown(name, Some(meant)));
        }
        match own_key(name) {
            Some(key) => self.add_named(key, value),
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

    /// These settings in place of those of an earlier request. A share that outgrows its ceiling loses it.
    pub fn replacing(&self, earlier: &Self) -> Self {
        let mut settings = self.clone();
        settings.fill_from(earlier);
        if self.get(Key::UpTo).is_none() && settings.is_over_ceiling() {
            settings.0.remove(&Key::UpTo);
        }
        settings
    }

    pub(super) fn is_over_ceiling(&self) -> bool {
        let size = |key| Bytes::parse(self.get(key)?).ok();
        size(Key::UpTo).is_some_and(|ceiling| size(Key::Memory) > Some(ceiling))
    }

    /// Reads what anyone may have stored, so it skips any name that it does not know.
    pub fn from_record(record: &BTreeMap<String, String>) -> Self {
        let known = record
            .iter()
            .filter_map(|(name, value)| Some((Key::parse(name)?, value.clone())));
        Self(known.collect())
    }

    pub fn to_record(&self) -> BTreeMap<String, String> {
        self.iter()
            .map(|(key, value)| (key.name().into(), value.into()))
            .collect()
    }

    pub fn of_sizes<const N: usize>(sizes: [(Key, Bytes); N]) -> Self {
        Self(sizes.map(|(key, size)| (key, size.in_full())).into())
    }

    /// A small share that may grow to the whole GPU.
    pub fn growing() -> Self {
        Self([(Key::UpTo, "all".into())].into())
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
            Key::Fraction | Key::Memory | Key::UpTo | Key::MinFree => ".",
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
