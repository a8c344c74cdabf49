//! Dates and times of day, in the host's time zone. All times here are in Unix seconds.

use super::clock;
use crate::model::units::{self, Invalid, Parsed};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

/// Which moment of its day a date with no time means.
#[derive(Clone, Copy)]
enum Edge {
    Start,
    End,
}

/// Reads the start of a period that has begun: `7d` ago, a date and time, or the start of a date.
pub fn since(text: &str) -> Parsed<u64> {
    past(text, Edge::Start)
}

/// Reads the end of such a period: `7d` ago, a date and time, or the end of a date.
pub fn up_to(text: &str) -> Parsed<u64> {
    past(text, Edge::End)
}

/// Reads the start of something to come: `3d` from now, a date and time, or the start of a date.
pub fn from(text: &str) -> Parsed<u64> {
    future(text, Edge::Start)
}

/// Reads a deadline: `3d` from now, a date and time, or the end of a date.
pub fn until(text: &str) -> Parsed<u64> {
    future(text, Edge::End)
}

fn past(text: &str, edge: Edge) -> Parsed<u64> {
    match units::long_duration(text) {
        Ok(ago) => units::check_unambiguous(text)
            .map(|()| clock::unix_seconds().saturating_sub(ago.as_secs())),
        Err(_) => moment(text, edge, &TimeZone::system()),
    }
}

fn future(text: &str, edge: Edge) -> Parsed<u64> {
    let now = clock::unix_seconds();
    let time = match units::long_duration(text) {
        Ok(left) => units::check_unambiguous(text).map(|()| now + left.as_secs())?,
        Err(_) => moment(text, edge, &TimeZone::system())?,
    };
    if time <= now {
        return Err(Invalid::new("has passed", "give a time in the future"));
    }
    Ok(time)
}

fn moment(text: &str, edge: Edge, zone: &TimeZone) -> Parsed<u64> {
    let text = text.trim();
    let timestamp = text.parse::<Timestamp>().ok().or_else(|| {
        let mut local: DateTime = text.parse().ok()?;
        if matches!(edge, Edge::End) && !text.contains([' ', 'T', 't']) {
            local = local.tomorrow().ok()?;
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

fn timestamp(time: u64) -> Timestamp {
    Timestamp::from_second(time.try_into().unwrap_or(i64::MAX)).unwrap_or(Timestamp::MAX)
}

fn local(time: u64) -> DateTime {
    TimeZone::system().to_datetime(timestamp(time))
}

/// Such as `2027-01-15T18:00:00Z`, which means the same on a host in another zone.
pub fn universal(time: u64) -> String {
    timestamp(time).to_string()
}

/// For two of what `date` gives.
pub fn days_between(first: &str, last: &str) -> Option<i32> {
    let days = first
        .parse::<Date>()
        .ok()?
        .until(last.parse::<Date>().ok()?);
    Some(days.ok()?.get_days())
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
            let found = moment(text, Edge::End, &zone);
            assert_eq!(found, Ok(hours * HOUR), "{text}");
        }
        for text in [
            "",
            "friday",
            "2027-02-30",
            "15/01/2027",
            "9999-12-31",
            "2M",
            "1y 2 M",
        ] {
            assert!(until(text).is_err(), "{text}");
        }
    }
}
