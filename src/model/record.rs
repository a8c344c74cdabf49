//! Reads a lease from the bytes of its file, which any user or release may have written.
//!
//! Only this file reads the forms that earlier releases stored. Everything else sees today's `Lease`.

use super::gpu::{GpuUuid, MAX_GPUS};
use super::lease::{GpuShare, Lease, LeaseId, LimitKind, State, VERSION};
use super::time::Moment;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;

pub const MAX_BYTES: u64 = 128 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Valid(Lease),
    /// The record is of a newer format, or has a value that this program does not know. `guess` takes every
    /// GPU and MIG device that the record mentions, whole, so that none is given away while it may be in use.
    Unreadable {
        guess: Lease,
        why: String,
    },
    /// The file is not a lease at all.
    Damaged(String),
}

impl Record {
    /// `id` is the ID in the file's name.
    pub fn parse(id: &LeaseId, bytes: &[u8], now: Moment) -> Self {
        let why = match serde_json::from_slice::<Lease>(bytes) {
            Ok(lease) if lease.version == VERSION => {
                return Self::checked(id, upgraded(lease, bytes, now));
            }
            Ok(lease) => format!("its version is {}", lease.version),
            Err(error) => error.to_string(),
        };
        match guess(id, bytes) {
            Some(guess) => Self::Unreadable { guess, why },
            None => Self::Damaged(why),
        }
    }

    fn checked(id: &LeaseId, lease: Lease) -> Self {
        let why = if lease.id != *id {
            "it has another ID than its file"
        } else if lease.gpus.len() > MAX_GPUS {
            "it has too many GPUs"
        } else if !can_end(&lease) {
            "it names no process or deadline that would end it"
        } else {
            return Self::Valid(lease);
        };
        Self::Damaged(why.into())
    }
}

/// Turns what an earlier release stored into today's values. Its jobs have no mark, and those of the first
/// release have no lock, which needs no change here.
fn upgraded(mut lease: Lease, bytes: &[u8], now: Moment) -> Lease {
    // A waiter has neither a limit nor a grant yet, and a long queue must not be parsed twice.
    if lease.state == State::Waiting {
        return lease;
    }
    if lease.limit == LimitKind::Advisory && is_marked_as_capped(bytes) {
        lease.limit = LimitKind::Capped;
    }
    // The time of the grant was once stored only by the wall clock.
    if lease.granted.is_none() {
        lease.granted = Some(now.uptime_at(lease.created).max(lease.since));
    }
    lease
}

/// A capped lease was once stored as an advisory one, with a field that said otherwise.
fn is_marked_as_capped(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Mark {
        #[serde(default)]
        capped: bool,
    }
    serde_json::from_slice(bytes).is_ok_and(|mark: Mark| mark.capped)
}

fn can_end(lease: &Lease) -> bool {
    lease.process().is_some() || lease.expires.is_some()
}

fn guess(id: &LeaseId, bytes: &[u8]) -> Option<Lease> {
    let record: Value = serde_json::from_slice(bytes).ok()?;
    let version = record["version"].as_u64()?;
    // Every format keeps the fields that name its process.
    let mut lease = Lease {
        version,
        id: id.clone(),
        state: State::Bound,
        name: format!("(format {version})"),
        gpus: mentioned_gpus(bytes),
        limit: LimitKind::Whole,
        confined: true,
        boot_id: record["boot_id"].as_str().unwrap_or_default().to_owned(),
        pid_namespace: record["pid_namespace"].as_u64().unwrap_or_default(),
        pid: record["pid"].as_u64().and_then(|pid| pid.try_into().ok()),
        start_time: record["start_time"].as_u64(),
        ..Lease::default()
    };
    if version > VERSION {
        return Some(lease);
    }
    // In this program's own format, the other fields that end a lease are known too.
    lease.name = "(unreadable)".into();
    lease.expires = record["expires"].as_u64();
    lease.job = record["job"] == true;
    lease.locked = record["locked"] == true;
    lease.mark = record["mark"].as_u64();
    if version < VERSION || record["id"] != id.as_str() || !can_end(&lease) {
        return None;
    }
    Some(lease)
}

fn mentioned_gpus(bytes: &[u8]) -> Vec<GpuShare> {
    let text = String::from_utf8_lossy(bytes);
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let is_uuid = |word: &&str| word.starts_with("GPU-") || word.starts_with("MIG-");
    let uuids: BTreeSet<&str> = words.filter(is_uuid).collect();
    uuids
        .into_iter()
        .take(MAX_GPUS)
        .map(|uuid| GpuShare::guessed(GpuUuid(uuid.into())))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{LEASE_FORMAT_1, lease_id, seeded};
    use proptest::prelude::*;
    use serde_json::json;

    fn with(changes: Value) -> Record {
        let mut record: Value = serde_json::from_str(LEASE_FORMAT_1).unwrap();
        for (field, value) in changes.as_object().unwrap() {
            record[field] = value.clone();
        }
        Record::parse(
            &lease_id(),
            record.to_string().as_bytes(),
            Moment::default(),
        )
    }

    fn format_1() -> Lease {
        match with(json!({})) {
            Record::Valid(lease) => lease,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn format_1_reads_whole() {
        let mut stored: Value = serde_json::from_str(LEASE_FORMAT_1).unwrap();
        stored["granted"] = stored["since"].clone();
        assert_eq!(json!(format_1()), stored);
    }

    #[test]
    fn every_field_of_every_stored_record_is_read() {
        let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/stored");
        let paths = Vec::from_iter(glob::glob(&format!("{stored}/*/*/state/*.lease")).unwrap());
        assert!(!paths.is_empty());
        for path in paths {
            let bytes = std::fs::read(path.unwrap()).unwrap();
            let mut fields: serde_json::Map<String, Value> =
                serde_json::from_slice(&bytes).unwrap();
            if fields.remove("capped").is_some() {
                fields["limit"] = json!("capped");
            }
            let id = LeaseId::parse(fields["id"].as_str().unwrap()).unwrap();
            let Record::Valid(lease) = Record::parse(&id, &bytes, Moment::default()) else {
                panic!("{id} is not valid");
            };
            for (field, value) in fields {
                assert_eq!(json!(lease)[&field], value, "{field} of {id}");
            }
        }
    }

    #[test]
    fn a_lease_that_was_stored_as_advisory_and_capped_is_capped() {
        let Record::Valid(lease) = with(json!({"limit": "advisory", "capped": true})) else {
            panic!("it is not valid");
        };
        assert_eq!(lease.limit, LimitKind::Capped);
        assert_eq!(json!(lease)["limit"], "capped");
    }

    #[test]
    fn a_grant_that_was_stored_only_by_the_wall_clock_gets_its_time_after_boot() {
        const MINUTE_MS: u64 = 60_000;
        let stored = format_1();
        let granted = stored.since + 5_000_000;
        let a_minute_later = Moment {
            uptime: granted + MINUTE_MS * 1000,
            unix_ms: stored.created * 1000 + MINUTE_MS,
        };
        let record = Record::parse(&lease_id(), LEASE_FORMAT_1.as_bytes(), a_minute_later);
        let granted = Some(granted);
        assert_eq!(record, Record::Valid(Lease { granted, ..stored }));
    }

    #[test]
    fn a_record_with_an_unknown_value_takes_its_gpus_whole() {
        let readable = format_1();
        for change in [
            json!({"limit": "elastic"}),
            json!({"state": "paused"}),
            json!({"quota": {"gpus": 2}}),
            json!({"request": {"count": 1}}),
            json!({"version": 2}),
        ] {
            let Record::Unreadable { guess, .. } = with(change.clone()) else {
                panic!("{change}");
            };
            assert_eq!(guess.limit, LimitKind::Whole);
            assert_eq!(guess.process(), readable.process());
            assert!(guess.share_of(&readable.gpus[0].uuid).is_some());
        }
    }

    #[test]
    fn a_record_that_nothing_ends_or_that_is_a_copy_is_damaged() {
        for change in [
            json!({"pid": null, "expires": null}),
            json!({"pid": null, "expires": null, "limit": "elastic"}),
            json!({"id": "fedcba9876543210"}),
            json!({"id": "fedcba9876543210", "limit": "elastic"}),
            json!({"version": 0}),
        ] {
            assert!(
                matches!(with(change.clone()), Record::Damaged(_)),
                "{change}"
            );
        }
    }

    proptest! {
        #![proptest_config(seeded(3000))]

        #[test]
        fn a_record_cut_short_is_never_a_lease(length in 0..LEASE_FORMAT_1.trim_end().len()) {
            let record = Record::parse(&lease_id(), &LEASE_FORMAT_1.as_bytes()[..length], Moment::default());
            prop_assert!(matches!(record, Record::Damaged(_)));
        }
    }
}
