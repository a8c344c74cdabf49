//! Forgets jobs that ended long ago. Only what the log names is deleted, so an earlier release's jobs stay.

use super::queue::LOG;
use super::{LockedQueue, PRIVATE_FILE, failure};
use crate::error::Result;
use crate::host::files::{self, Durability};
use crate::model::job::{Batch, Event, Jobs};
use crate::model::lease::LeaseId;
use crate::model::time::millis;
use crate::model::units::DAY;
use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

pub const KEPT_DAYS: u32 = 90;

impl LockedQueue<'_> {
    pub fn forget_old(&mut self, now_ms: u64) -> Result<()> {
        let old = expired(self.jobs(), now_ms);
        if old.is_empty() {
            return Ok(());
        }
        // The files go first, or a crash would leave them to nobody.
        for batch in &old {
            self.queue.remove_files(&batch.submission);
        }
        let ids = HashSet::from_iter(old.iter().flat_map(|batch| &batch.submission.ids));
        let path = self.queue.dir.join(LOG);
        let rewritten = rewrite_without(&path, self.jobs().events, &ids);
        rewritten.map_err(|error| failure("write", &path, &error))?;
        self.queue.refresh()
    }
}

/// A submission goes as a whole, and stays while one that stays waits for it.
fn expired(jobs: &Jobs, now_ms: u64) -> Vec<&Batch> {
    // Age counts up to a submission on an earlier day, so a clock that is wrong today deletes nothing.
    let times = jobs.batches.iter().map(|batch| batch.submission.at.unix_ms);
    let trusted = times
        .filter(|time| time.saturating_add(millis(DAY)) < now_ms)
        .max();
    let cutoff = trusted.unwrap_or(0).saturating_sub(millis(DAY * KEPT_DAYS));

    let mut awaited = HashSet::new();
    let mut expired = Vec::new();
    for batch in jobs.batches.iter().rev() {
        let is_old = jobs.of(batch).iter().all(|job| {
            job.end().is_some_and(|end| end.at.unix_ms < cutoff) && !awaited.contains(&job.id)
        });
        if is_old {
            expired.push(batch);
        } else {
            awaited.extend(batch.submission.awaited());
        }
    }
    expired
}

fn rewrite_without(log: &Path, events: usize, ids: &HashSet<&LeaseId>) -> io::Result<()> {
    let mut kept = Vec::new();
    for line in fs::read(log)?
        .split_inclusive(|byte| *byte == b'\n')
        .take(events)
    {
        let event: Event = serde_json::from_slice(line)?;
        if event.job().is_none_or(|id| !ids.contains(id)) {
            kept.extend(line);
        }
    }
    files::replace(log, &kept, Durability::Synced, PRIVATE_FILE)
}
