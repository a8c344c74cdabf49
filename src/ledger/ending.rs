//! Tells syslog and history that a lease has ended. Whoever removes its record does that, so it is
//! told once.

use super::journal::Journal;
use super::{Ledger, liveness};
use crate::error::Result;
use crate::host::{clock, logging, users};
use crate::model::episode::{Ending, Episode};
use crate::model::lease::{Lease, State};
use crate::text::span;
use std::time::Duration;

/// How a lease's end came to be known.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// The work has ended at this moment.
    Seen,
    /// The work was found to have ended some time ago.
    Found,
    Released,
}

impl Ledger {
    /// Ends a lease, and tells of that. Like `end`, it takes no lock.
    pub fn finish(&self, lease: &Lease, end: End) -> Result<()> {
        // A waiter may have started since its record was read.
        let latest = match lease.state {
            State::Waiting => self.entry(&lease.id),
            State::Pending | State::Bound => None,
        };
        if self.remove_record(&lease.id)? {
            self.tell_of_end(latest.as_ref().map_or(lease, |entry| &entry.lease), end);
        }
        self.remove_companions(&lease.id);
        Ok(())
    }

    pub(super) fn tell_of_end(&self, lease: &Lease, end: End) {
        if lease.state == State::Waiting {
            return self.tell_of_waiter(lease, end);
        }
        let episode = self.last_episode(lease, end);
        let mut line = format!("ended {}", lease.in_syslog());
        if end != End::Found {
            line += &format!(
                " after {}",
                span(Duration::from_millis(episode.duration_ms))
            );
        }
        logging::syslog(self.syslog.as_deref(), &line);
        Journal::of(&self.dir).add(&episode);
    }

    /// The waiter cannot be left to tell of this, because it may be suspended or killed.
    fn tell_of_waiter(&self, waiter: &Lease, end: End) {
        if liveness::is_from_earlier_boot(waiter, self.me) {
            return;
        }
        let why = match end {
            End::Released => "this job was cancelled while it waited in the queue",
            End::Seen | End::Found => "this job's process ended while it waited in the queue",
        };
        let now = clock::now();
        Journal::of(&self.dir).add(&Episode {
            gpus: Vec::new(),
            queued_ms: now.millis_since(waiter.since),
            started_ms: now.unix_ms,
            duration_ms: 0,
            ending: Some(Ending::Refused),
            detail: Some(why.into()),
            ..Episode::of(waiter, now)
        });
    }

    fn last_episode(&self, lease: &Lease, end: End) -> Episode {
        let now = clock::now();
        let mut episode = Episode::of(lease, now);
        episode.measures = self.counted_by_library(lease);
        episode.is_upper_bound = end == End::Found;
        episode.ending = Some(match end {
            End::Released => Ending::Released,
            _ if lease.state == State::Pending => Ending::NotStarted,
            End::Seen | End::Found => Ending::Finished,
        });
        if end == End::Released {
            episode.detail = Some(self.by_this_user());
        }
        // Its times after boot mean nothing now.
        if liveness::is_from_earlier_boot(lease, self.me) {
            episode.started_ms = lease.created.saturating_mul(1000);
            episode.duration_ms = 0;
            episode.ending = Some(Ending::Reboot);
        }
        episode
    }

    /// For a lease whose work this process has just ended. Its hook or keeper could not know why.
    pub fn tell_of_stop(&self, lease: &Lease) {
        let episode = Episode {
            ending: Some(Ending::Stopped),
            detail: Some(self.by_this_user()),
            ..Episode::of(lease, clock::now())
        };
        Journal::of(&self.dir).add(&episode);
    }

    fn by_this_user(&self) -> String {
        format!("by {}", users::name(self.me.uid()))
    }
}
