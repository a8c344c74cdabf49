//! Finds the record that a person means by the start of an ID, and says whose it is.

use crate::error::{Error, Result};
use crate::host::users::{self, Identity};
use crate::ledger::detached;
use crate::model::lease::LeaseId;
use crate::model::snapshot::{Entry, Snapshot};
use crate::text::excerpt;
use std::collections::BTreeSet;

/// With fewer, a place in the queue or a GPU's index would pass for the start of someone's ID.
const LEAST_CHARACTERS: usize = 4;

pub fn find_id<'a>(typed: &str, known: impl IntoIterator<Item = &'a LeaseId>) -> Result<LeaseId> {
    let start = typed.trim().to_ascii_lowercase();
    if start.len() < LEAST_CHARACTERS {
        return Err(
            Error::request(format!("{} is too short to be an ID", excerpt(typed))).with_remedy(
                format!(
                    "give at least {LEAST_CHARACTERS} characters of the ID that tfgpu status shows"
                ),
            ),
        );
    }
    let matching: BTreeSet<&LeaseId> = known
        .into_iter()
        .filter(|id| id.as_str().starts_with(&start))
        .collect();
    let problem = match Vec::from_iter(matching)[..] {
        [id] => return Ok(id.clone()),
        [] => "no lease's ID starts",
        _ => "several leases' IDs start",
    };
    Err(Error::request(format!("{problem} with {}", excerpt(typed)))
        .with_remedy("give the ID from the first column of tfgpu status, and not a name"))
}

/// Among the ledger's records, and this user's detached jobs, which outlast theirs.
pub fn find_job(typed: &str, snapshot: &Snapshot) -> Result<LeaseId> {
    find_id(typed, snapshot.known_ids().chain(&detached::ids()))
}

/// As `find_job`, for several. A job that is named twice is listed once.
pub fn find_jobs(typed: &[String], snapshot: &Snapshot) -> Result<Vec<LeaseId>> {
    let detached = detached::ids();
    let mut ids = Vec::new();
    for typed in typed {
        let id = find_id(typed, snapshot.known_ids().chain(&detached))?;
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    Ok(ids)
}

/// Such as `215f2141c0ffee00 (alice/jupyter)`, and safe to print.
pub fn describe(entry: &Entry) -> String {
    let lease = &entry.lease;
    format!("{} ({})", lease.id, lease.label(&users::name(lease.uid)))
}

/// A container that Docker runs for a user counts as theirs, although root wrote its record.
pub fn is_this_users(entry: &Entry) -> bool {
    entry.lease.uid == Identity::current().uid()
}

pub fn not_yours(entry: &Entry) -> Error {
    Error::host(format!("lease {} is not yours", describe(entry)))
        .with_remedy("ask its owner, or root")
}
