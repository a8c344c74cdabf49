//! Forgets what is older than `history.keep`, without trusting the clock.
//!
//! Only the days on which the monitor has run count towards a record's age. A clock that jumps by two
//! years thus costs one day of the oldest history, and what is written under a wrong date is kept for
//! as long as anything else.

use super::{History, failure};
use crate::error::Result;
use crate::model::time::millis;
use rusqlite::Connection;
use std::time::Duration;

const DAY_MS: u64 = 86_400_000;

#[derive(Debug, Default, PartialEq)]
pub struct Forgotten {
    /// How many leases and refusals were dropped.
    pub rows: usize,
    /// They had ended before this time, which is in Unix seconds.
    pub before: u64,
    /// The start of the monitor's last day in Unix seconds, if that was neither today nor yesterday.
    pub jumped_from: Option<u64>,
}

impl History {
    /// Writes nothing unless the day or `keep` has changed.
    pub fn forget_old(&mut self, now_ms: u64, keep: Duration) -> Result<Forgotten> {
        let keep_days = millis(keep).div_ceil(DAY_MS);
        forget_old(&mut self.connection, now_ms / DAY_MS, keep_days)
            .map_err(|error| failure("write", &self.path, &error))
    }
}

fn forget_old(
    connection: &mut Connection,
    today: u64,
    keep_days: u64,
) -> rusqlite::Result<Forgotten> {
    let transaction = connection.transaction()?;
    let day_of = |query: &str| transaction.query_row(query, [], |row| row.get::<_, Option<u64>>(0));
    let mut forgotten = Forgotten::default();

    let last = day_of("SELECT (SELECT day FROM days ORDER BY turn DESC)")?;
    if last != Some(today) {
        transaction.execute("REPLACE INTO days (day) VALUES (?)", [today])?;
        let jumped_from = last.filter(|last| last + 1 != today);
        forgotten.jumped_from = jumped_from.map(start_in_seconds);
    }

    // Today is not over, so it comes on top of the days to keep.
    let expire =
        "DELETE FROM days WHERE turn NOT IN (SELECT turn FROM days ORDER BY turn DESC LIMIT ?)";
    if transaction.execute(expire, [keep_days + 1])? > 0 {
        let first = day_of("SELECT (SELECT day FROM days ORDER BY turn)")?;
        let limit = today.saturating_sub(keep_days).min(first.unwrap_or(0));
        forgotten.rows = forget_before(&transaction, limit)?;
        forgotten.before = start_in_seconds(limit);
    }
    transaction.commit()?;
    Ok(forgotten)
}

/// A day that is still listed is spared, because the clock may have been behind.
fn forget_before(connection: &Connection, day: u64) -> rusqlite::Result<usize> {
    connection.execute(
        "DELETE FROM hours WHERE hour < ? * 24 AND hour / 24 NOT IN (SELECT day FROM days)",
        [day],
    )?;
    connection.execute(
        "DELETE FROM leases WHERE started_ms + duration_ms < ?1 * ?2 AND ending IS NOT NULL
         AND (started_ms + duration_ms) / ?2 NOT IN (SELECT day FROM days)",
        [day, DAY_MS],
    )
}

fn start_in_seconds(day: u64) -> u64 {
    day.saturating_mul(DAY_MS) / 1000
}
