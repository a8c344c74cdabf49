//! The period that `usage` and `report` cover.

use crate::error::{Error, Result};
use crate::host::{calendar, clock};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;

pub const HOUR: u64 = 3600;
const DEFAULT_LENGTH: u64 = 30 * 24 * HOUR;

#[derive(clap::Args)]
pub struct PeriodFlags {
    /// Go back this far, such as 90d, or to a date, such as 2027-01-01 [default: 30 days before the end]
    #[arg(long, value_name = "TIME", value_parser = calendar::since)]
    since: Option<u64>,
    /// Stop this long ago, or at the end of a date, such as 2027-01-31 [default: now]
    #[arg(long, value_name = "TIME", value_parser = calendar::up_to)]
    until: Option<u64>,
}

/// In Unix seconds. History is kept by the hour, so both ends are rounded down to one. Periods that follow
/// each other then count every hour once.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Period {
    pub since: u64,
    /// `None` for a period that is still going on.
    pub until: Option<u64>,
}

impl PeriodFlags {
    pub fn period(&self) -> Result<Period> {
        let end = self.until.unwrap_or_else(clock::unix_seconds);
        let since = self.since.unwrap_or(end.saturating_sub(DEFAULT_LENGTH));
        if self.until.is_some_and(|until| until / HOUR <= since / HOUR) {
            return Err(Error::request("the period has no whole hour in it")
                .with_remedy("give an --until that is later than --since"));
        }
        Ok(Period {
            since: since / HOUR * HOUR,
            until: self.until.map(|until| until / HOUR * HOUR),
        })
    }
}

impl Period {
    pub fn range(self) -> Range<u64> {
        self.since..self.until.unwrap_or(u64::MAX)
    }

    /// The flags that ask another host for the same.
    pub fn flags(self) -> String {
        let until = self
            .until
            .map(|until| format!(" --until {}", calendar::universal(until)));
        format!(
            "--since {}{}",
            calendar::universal(self.since),
            until.unwrap_or_default()
        )
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let since = calendar::date_and_time(self.since);
        match self.until {
            Some(until) => write!(f, "from {since} until {}", calendar::date_and_time(until)),
            None => write!(f, "since {since}"),
        }
    }
}
