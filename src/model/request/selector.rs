//! Names a GPU the way `nvidia-smi` shows it.

use crate::model::units::Parsed;
use crate::text::excerpt;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// First and last, inclusive.
    Indices(u32, u32),
    /// The start of a UUID, in lower case and without `GPU-`.
    Uuid(String),
}

impl Selector {
    pub fn parse(text: &str) -> Parsed<Self> {
        // A longer run of digits is the start of a UUID.
        let index = |digits: &str| digits.parse::<u32>().ok().filter(|_| digits.len() <= 3);
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let hex = bare_uuid(text);
        match (index(first), index(last)) {
            (Some(first), Some(last)) if first <= last => Ok(Self::Indices(first, last)),
            (None, _)
                if hex.starts_with(|c: char| c.is_ascii_hexdigit())
                    && hex.bytes().all(|c| c.is_ascii_hexdigit() || c == b'-') =>
            {
                Ok(Self::Uuid(hex))
            }
            _ => Err(format!(
                "has {}, which is not a GPU's index or UUID: see nvidia-smi -L",
                excerpt(text)
            )),
        }
    }

    pub fn uuid(text: &str) -> Self {
        Self::Uuid(bare_uuid(text))
    }

    /// As NVML spells it.
    pub fn whole_uuid(&self) -> Option<String> {
        matches!(self, Self::Uuid(hex) if hex.len() == 36).then(|| self.to_string())
    }

    /// Whether the GPU at `index` can match, judged without attaching it.
    pub fn may_match(&self, index: u32) -> bool {
        match self {
            Self::Indices(first, last) => (*first..=*last).contains(&index),
            Self::Uuid(_) => true,
        }
    }

    pub fn matches(&self, index: u32, uuid: &str) -> bool {
        match self {
            Self::Indices(..) => self.may_match(index),
            Self::Uuid(start) => bare_uuid(uuid).starts_with(start),
        }
    }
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
            Self::Uuid(start) => write!(f, "GPU-{}", excerpt(start)),
        }
    }
}
