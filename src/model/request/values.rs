//! The values that a request's settings can take.

use super::key::{Key, unquote};
use super::{Selector, Spelling};
use crate::model::gpu::MAX_GPUS;
use crate::model::units::{self, Bytes, Invalid, Parsed, Ratio};
use crate::text::excerpt;
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Share {
    Whole,
    Fraction(Ratio),
    Memory(Bytes),
}

impl Share {
    /// The share's size on a GPU with this capacity.
    pub fn on(self, capacity: Bytes) -> Bytes {
        match self {
            Self::Whole => capacity,
            Self::Fraction(fraction) => fraction.of(capacity).floor_mib(),
            Self::Memory(bytes) => bytes.floor_mib(),
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Policy {
    /// Gives a share a GPU to itself while the host is quiet, and keeps GPUs whole as it fills.
    Auto,
    /// Prefers the GPU with the most room.
    Spread,
    /// Prefers the GPU with the least room that fits.
    Pack,
}

/// What happens when there is no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Fallback {
    Refuse,
    Cpu,
}

/// Whether to use the forward-compatible libcuda that a CUDA image brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Compat {
    /// The image's env decides.
    Auto,
    #[strum(serialize = "true")]
    Always,
    #[strum(serialize = "false")]
    Never,
}

impl Compat {
    pub fn parse(text: &str) -> Parsed<Self> {
        match units::boolean(text) {
            Ok(true) => Ok(Self::Always),
            Ok(false) => Ok(Self::Never),
            Err(_) => units::choice(text),
        }
    }
}

pub fn fraction(text: &str, spelling: Spelling) -> Parsed<Share> {
    let Some(ratio) = Ratio::parse(text) else {
        if Bytes::parse(text).is_ok() {
            return Err(Invalid::new(
                "is a size",
                format!(
                    "did you mean {}?",
                    spelling.setting(Key::Memory, excerpt(text))
                ),
            ));
        }
        return Err(Invalid::new(
            "is not a fraction",
            "write it like 0.25, 25% or 1/4",
        ));
    };
    if ratio.is_zero() {
        return Err(Invalid::new("must be above 0", "for no GPU, leave it out"));
    }
    let may_mean_percent = ratio.to_f64() <= 100.0 && !text.contains(['%', '/']);
    match ratio.cmp_one() {
        Ordering::Less => Ok(Share::Fraction(ratio)),
        Ordering::Equal => Ok(Share::Whole),
        Ordering::Greater if may_mean_percent => Err(Invalid::new(
            "is above 1",
            format!(
                "did you mean {}%? For several GPUs, use {}",
                excerpt(text),
                spelling.key(Key::Count)
            ),
        )),
        Ordering::Greater => Err(Invalid::new(
            "is more than one GPU",
            format!("for several, use {}", spelling.key(Key::Count)),
        )),
    }
}

/// The most that a share may grow to.
pub fn ceiling(text: &str) -> Parsed<Share> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Share::Whole);
    }
    Bytes::parse(text).map(Share::Memory)
}

pub fn count(text: &str) -> Parsed<usize> {
    match text.parse() {
        Ok(count @ 1..=MAX_GPUS) => Ok(count),
        _ => Err(Invalid::new(
            format!("is not a whole number from 1 to {MAX_GPUS}"),
            "write it like 2",
        )),
    }
}

/// Empty means every GPU.
pub fn devices(text: &str) -> Parsed<Vec<Selector>> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Vec::new());
    }
    list(text)?
        .iter()
        .map(|item| Selector::parse(item))
        .collect()
}

/// Reads items between spaces, commas or semicolons, with or without JSON's brackets and quotes.
pub fn list(text: &str) -> Parsed<Vec<String>> {
    let items: Vec<String> = text
        .split(|c: char| c.is_whitespace() || ",;[]".contains(c))
        .map(|item| unquote(item).to_owned())
        .filter(|item| !item.is_empty())
        .collect();
    if items.is_empty() {
        return Err(Invalid::new(
            "is an empty list",
            "name something, or leave it out",
        ));
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_rounded_down_to_a_mib_unless_it_is_whole() {
        let capacity = Bytes(Bytes::mib(1000).0 + 1);
        for (text, expected) in [
            ("1/3", Bytes::mib(333)),
            ("50%", Bytes::mib(500)),
            ("1", capacity),
        ] {
            assert_eq!(
                fraction(text, Spelling::Flags).unwrap().on(capacity),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_list_reads_the_same_in_every_spelling() {
        for text in ["a b", "a,b", "a; b", r#"["a", "b"]"#] {
            assert_eq!(list(text).unwrap(), ["a", "b"], "{text}");
        }
    }
}
