//! Dates and times of day, in the host's time zone. All times here are in Unix seconds.

use super::clock;
use crate::model::units::{self, Invalid, Parsed};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

/// Reads the start of a period: `7d` ago, a date and time, or the start of a date.
pub fn since(text: &str) -> Parsed<u64> {
    match units::long_duration(text) {
        Ok(ago) => Ok(clock::unix_seconds().saturating_sub(ago.as_secs())),
        Err(_) => moment(text, Some, &TimeZone::system()),
    }
}

/// Reads a deadline: `3d` from now, a date and time, or the end of a date.
pub fn until(text: &str) -> Parsed<u64> {
    let now = clock::unix_seconds();
    let deadline = match units::long_duration(text) {
        Ok(left) => now + left.as_secs(),
        Err(_) => moment(text, |date| date.tomorrow().ok(), &TimeZone::system())?,
    };
    if deadline <= now {
        return Err(Invalid::new("has passed", "give a time in the future"));
    }
    Ok(deadline)
}

/// A date with no time means the start of the day that `day_meant` gives for it.
fn moment(text: &str, day_meant: fn(Date) -> Option<Date>, zone: &TimeZone) -> Parsed<u64> {
    let text = text.trim();
    let timestamp = text.parse::<Timestamp>().ok().or_else(|| {
        let mut local: DateTime = text.parse().ok()?;
        if !text.contains([' ', 'T', 't']) {
            local = day_meant(local.date())?.into();
        }
        zone.to_timestamp(local).ok()
    });
    match timestamp {
        Some(timestamp) => Ok(timestamp.as_second().try_into().unwrap_or(0)),
        None => Err(Invalid::new(
            "is not a duration or a date",
            "write it like 3d, 2027-01-15 or '2027-01-15 18:00'",
        )),
    }
}

fn local(time: u64) -> DateTime {
    let timestamp = Timestamp::from_second(time.try_into().unwrap_or(i64::MAX));
    TimeZone::system().to_datetime(timestamp.unwrap_or(Timestamp::MAX))
}

/// Such as `2027-01-15`.
pub fn date(time: u64) -> String {
    local(time).date().to_string()
}

/// Such as `2027-01-15 18:00`.
pub fn date_and_time(time: u64) -> String {
    local(time).strftime("%Y-%m-%d %H:%M").to_string()
}

/// Such as `01-15 18:00`, for a table.
pub fn without_year(time: u64) -> String {
    let whole = date_and_time(time);
    whole.split_once('-').unwrap_or_default().1.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_local_unless_it_names_its_offset() {
        const HOUR: u64 = 3600;
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        for (text, hours) in [
            ("1970-01-02", 46),
            ("1970-01-02 18:00", 40),
            (" 1970-01-02T18:00:00 ", 40),
            ("1970-01-02T18:00Z", 42),
            ("1970-01-02 18:00-05:00", 47),
        ] {
            let found = moment(text, |date| date.tomorrow().ok(), &zone);
            assert_eq!(found, Ok(hours * HOUR), "{text}");
        }
        for text in ["", "friday", "2027-02-30", "15/01/2027", "9999-12-31"] {
            assert!(until(text).is_err(), "{text}");
        }
    }
}
