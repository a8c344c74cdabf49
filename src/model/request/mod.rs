//! What a container or job asks for, read from its `tfgpu.*` annotations.

mod selector;
#[cfg(test)]
mod tests;

pub use crate::commands::flags::Flags;
pub use selector::Selector;

use super::units;
use super::units::{Bytes, Parsed, Ratio};
use crate::error::{Error, Result};
use crate::text;
use crate::text::excerpt;
use std::{cmp::Ordering, collections::BTreeMap};

pub const PREFIX: &str = "tfgpu.";
pub const MAX_VALUE_BYTES: usize = 4096;
pub const MAX_GPUS: usize = 256;

/// The first `ASKING_KEYS` ask for a GPU; the others only say how.
pub const KEYS: [&str; 13] = [
    "fraction",
    "memory",
    "count",
    "min-free",
    "devices",
    "model",
    "policy",
    "allow-growth",
    "autoload",
    "fallback",
    "containers",
    "lease",
    "assigned",
];
pub const ASKING_KEYS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Share {
    #[default]
    Whole,
    Fraction(Ratio),
    Memory(Bytes),
}

impl Share {
    pub fn on(self, capacity: Bytes) -> Bytes {
        match self {
            Self::Whole => capacity,
            Self::Fraction(fraction) => fraction.of(capacity).floor_mib(),
            Self::Memory(bytes) => bytes.floor_mib(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    Spread,
    Pack,
}

impl Policy {
    pub fn parse(text: &str) -> Parsed<Self> {
        units::choice(text, &[("spread", Self::Spread), ("pack", Self::Pack)])
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub share: Share,
    pub count: usize,
    pub min_free: Option<Bytes>,
    /// Empty means every GPU.
    pub devices: Vec<Selector>,
    /// In lower case.
    pub model: Option<String>,
    pub policy: Option<Policy>,
    pub allow_growth: bool,
    pub autoload: bool,
    pub cpu_fallback: bool,
    /// Empty means none was named.
    pub containers: Vec<String>,
    /// What was typed, by key without the prefix: for messages, and to pass the request on.
    pub typed: BTreeMap<String, String>,
}

/// The part of `key` after `tfgpu.`, if it is one of ours.
pub fn own_key(key: &str) -> Option<&str> {
    let (prefix, rest) = unquote(key).split_at_checked(PREFIX.len())?;
    prefix.eq_ignore_ascii_case(PREFIX).then_some(rest)
}

impl Request {
    /// Reads all of a container's annotations. `None` if none of them is ours.
    pub fn from_annotations<K: AsRef<str>, V: AsRef<str>>(
        annotations: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Option<Self>> {
        let mut typed = BTreeMap::new();
        for (key, value) in annotations {
            if let Some(key) = own_key(key.as_ref()) {
                note(&mut typed, key, value.as_ref())?;
            }
        }
        if typed.is_empty() {
            Ok(None)
        } else {
            Self::from_typed(typed).map(Some)
        }
    }

    pub fn from_typed(typed: BTreeMap<String, String>) -> Result<Self> {
        let mut request = Self {
            count: 1,
            allow_growth: true,
            autoload: true,
            ..Self::default()
        };
        for (key, value) in &typed {
            let refuse = |why| Error::request(format!("{PREFIX}{key}={} {why}", excerpt(value)));
            request.set(key, value).map_err(refuse)?;
        }
        if typed.contains_key("fraction") && typed.contains_key("memory") {
            return Err(Error::request(
                "tfgpu.fraction and tfgpu.memory both set the share: keep one",
            ));
        }
        if !KEYS[..ASKING_KEYS]
            .iter()
            .any(|key| typed.contains_key(*key))
        {
            return Err(Error::request(format!(
                "tfgpu.{} asks for no GPU: add tfgpu.fraction=0.25 for a share, or tfgpu.count=1 for a whole GPU",
                text::join(typed.keys(), " with tfgpu.")
            )));
        }
        Ok(Self { typed, ..request })
    }

    fn set(&mut self, key: &str, value: &str) -> Parsed<()> {
        if value.is_empty() {
            return Err("has no value: give it one, or leave it out".into());
        }
        match key {
            "fraction" => self.share = fraction(value)?,
            "memory" => self.share = Share::Memory(Bytes::parse(value)?),
            "count" => {
                let count = value
                    .parse()
                    .ok()
                    .filter(|count| (1..=MAX_GPUS).contains(count));
                self.count =
                    count.ok_or_else(|| format!("is not a whole number from 1 to {MAX_GPUS}"))?;
            }
            "min-free" => self.min_free = Some(Bytes::parse(value)?),
            "devices" if value.eq_ignore_ascii_case("all") => {}
            "devices" => {
                self.devices = list(value)?
                    .into_iter()
                    .map(Selector::parse)
                    .collect::<Parsed<_>>()?
            }
            "model" => self.model = Some(value.to_lowercase()),
            "policy" => self.policy = Some(Policy::parse(value)?),
            "allow-growth" => self.allow_growth = units::boolean(value)?,
            "autoload" => self.autoload = units::boolean(value)?,
            "fallback" => {
                self.cpu_fallback = units::choice(value, &[("refuse", false), ("cpu", true)])?
            }
            "containers" => self.containers = list(value)?.into_iter().map(str::to_owned).collect(),
            // tfgpu writes these itself, and their readers take them from `typed`.
            "lease" | "assigned" => {}
            _ => return Err("is not a known setting".into()),
        }
        Ok(())
    }

    pub fn is_whole(&self) -> bool {
        self.share == Share::Whole
    }

    /// Whether the pod's container `name` gets the share. `default` is the pod's default container.
    pub fn covers(&self, name: &str, default: Option<&str>) -> bool {
        if self.containers.is_empty() {
            default.is_none_or(|default| default == name)
        } else {
            self.containers.iter().any(|listed| listed == name)
        }
    }

    /// The settings that decide what fits, as typed.
    pub fn asking(&self) -> impl Iterator<Item = (&'static str, &str)> {
        KEYS[..ASKING_KEYS]
            .iter()
            .filter_map(|key| Some((*key, self.typed.get(*key)?.as_str())))
    }

    /// `asking`, as a lease records it.
    pub fn record(&self) -> BTreeMap<String, String> {
        self.asking()
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect()
    }

    /// This request on GPUs that were chosen for it earlier.
    pub fn pinned<'a>(&self, uuids: impl IntoIterator<Item = &'a str>) -> Self {
        let devices: Vec<Selector> = uuids.into_iter().map(Selector::uuid).collect();
        if devices.is_empty() {
            self.clone()
        } else {
            Self {
                devices,
                ..self.clone()
            }
        }
    }

    /// The UUIDs that the scheduler chose for `container`: `tfgpu.assigned` reads `main=GPU-a,GPU-b side=GPU-c`.
    pub fn assigned(&self, container: &str) -> Option<Vec<&str>> {
        let mut parts = self
            .typed
            .get("assigned")?
            .split_whitespace()
            .filter_map(|part| part.split_once('='));
        parts
            .find(|(name, _)| *name == container)
            .map(|(_, uuids)| uuids.split_terminator(',').collect())
    }

    /// `fraction=0.25 count=2`
    pub fn summary(&self) -> String {
        text::join(
            self.asking()
                .map(|(key, value)| format!("{key}={}", excerpt(value))),
            " ",
        )
    }
}

/// Adds one setting under its proper name.
pub fn note(typed: &mut BTreeMap<String, String>, key: &str, value: &str) -> Result<()> {
    let name = key.trim().to_ascii_lowercase().replace('_', "-");
    if !KEYS.contains(&name.as_str()) {
        let nearest = text::nearest(&name, KEYS);
        return Err(Error::request(format!(
            "unknown annotation {PREFIX}{}: did you mean {PREFIX}{nearest}?",
            excerpt(key)
        )));
    }
    if value.len() > MAX_VALUE_BYTES {
        return Err(Error::request(format!(
            "{PREFIX}{name} is over {MAX_VALUE_BYTES} bytes long: shorten it"
        )));
    }
    let value = unquote(value);
    match typed.insert(name.clone(), value.to_owned()) {
        Some(other) if other != value => Err(Error::request(format!(
            "{PREFIX}{name} is given twice, as {} and {}: keep one",
            excerpt(&other),
            excerpt(value)
        ))),
        _ => Ok(()),
    }
}

fn unquote(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"'“”‘’\u{feff}".contains(c))
}

fn list(text: &str) -> Parsed<Vec<&str>> {
    let parts = text.split(|c: char| c.is_whitespace() || ",;[]".contains(c));
    let items: Vec<&str> = parts.map(unquote).filter(|item| !item.is_empty()).collect();
    if items.is_empty() {
        Err("is an empty list: name something, or leave it out".into())
    } else {
        Ok(items)
    }
}

fn fraction(text: &str) -> Parsed<Share> {
    let Some(ratio) = Ratio::parse(text) else {
        return Err(match Bytes::parse(text) {
            Ok(_) => format!("is a size: did you mean {PREFIX}memory={}?", excerpt(text)),
            Err(_) => "is not a fraction: write it like 0.25, 25% or 1/4".into(),
        });
    };
    match ratio.cmp_one() {
        Ordering::Less if ratio.is_zero() => {
            Err("must be above 0: for no GPU, leave it out".into())
        }
        Ordering::Less => Ok(Share::Fraction(ratio)),
        Ordering::Equal => Ok(Share::Whole),
        Ordering::Greater if ratio.to_f64() <= 100.0 && !text.contains(['%', '/']) => Err(format!(
            "is above 1: did you mean {}%? For several GPUs, use {PREFIX}count",
            excerpt(text)
        )),
        Ordering::Greater => Err(format!(
            "is more than one GPU: for several, use {PREFIX}count"
        )),
    }
}
