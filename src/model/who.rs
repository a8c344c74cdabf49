//! A user or a Unix group, as the admin names one.

use super::units::{Invalid, Parsed};
use crate::text::excerpt;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Each holds a name, or a numeric ID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Who {
    User(String),
    Group(String),
}

impl Who {
    /// Reads `alice` or `@vision`.
    pub fn parse(text: &str) -> Parsed<Self> {
        let text = text.trim();
        match text.strip_prefix('@') {
            _ if text.is_empty() || text == "@" => Err(Invalid::new(
                "names nobody",
                "write a user's name, or @ and a group's",
            )),
            Some(group) => Ok(Self::Group(group.into())),
            None => Ok(Self::User(text.into())),
        }
    }
}

/// As it is typed, and safe to print.
impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => f.write_str(&excerpt(name)),
            Self::Group(name) => write!(f, "@{}", excerpt(name)),
        }
    }
}
