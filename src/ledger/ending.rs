//! Tells history and syslog that a lease has ended.
//!
//! History is told before the record goes, so that neither a kill nor a full disk loses the news, and
//! takes the same news twice with no effect. Syslog is told once, by whoever removes the record.

use super::journal::Journal;
use super::scan::Peeked;
use super::{FileKind, Ledger, liveness};
use crate::error::Result;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::host::{clock, logging, users};
use crate::model::episode::{Container, Ending, Episode};
use crate::model::holder::Holder;
use crate::model::lease::{Lease, State};
use crate::model::outcome::Exit;
use crate::text::span;
use std::io;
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
    pub fn finish(&self, lease: &Lease, mut end: End) -> Result<()> {
        let mut latest = self.peek(&lease.id);
        if lease.state == State::Waiting && latest.is_none() {
            latest = self.peek_in(&lease.id, FileKind::Resting);
            // A waiter is set aside only if it was cancelled while there was no space to tell of that.
            if latest
                .as_ref()
                .is_some_and(|found| found.lease.state == State::Waiting)
            {
                end = End::Released;
            }
        }
        // A container may have taken the lease over since it was found dead.
        let is_taken_over = |latest: &Peeked| latest.lease.process() != lease.process();
        if end == End::Found && latest.as_ref().is_some_and(is_taken_over) {
            return Ok(());
        }
        let lease = match &latest {
            // A waiter may have started since its record was read, and a share may have changed size.
            Some(latest) if lease.state == State::Waiting || latest.lease.gpus != lease.gpus => {
                &latest.lease
            }
            _ => lease,
        };
        if let Some(latest) = &latest
            && (latest.own || self.me.is_root())
            && self.tell_history(lease, end).is_err()
            && self.living(&lease.id).is_none()
        {
            // The record holds no room, and a later sweep tries again.
            return Ok(());
        }
        if self.remove_record(&lease.id)? {
            self.tell_syslog(lease, end);
        }
        self.remove_companions(&lease.id);
        Ok(())
    }

    /// Fails only for want of space, which the lease's own directory is first given up for.
    pub(super) fn tell_history(&self, lease: &Lease, end: End) -> io::Result<()> {
        let episode = match lease.state {
            State::Waiting if liveness::is_from_earlier_boot(lease, self.me) => return Ok(()),
            // The job goes on waiting, for another runner.
            State::Waiting if lease.submitted.is_some() && end != End::Released => return Ok(()),
            State::Waiting => waiters_episode(lease, end),
            State::Pending | State::Bound => self.last_episode(lease, end),
        };
        if lease.state != State::Waiting {
            self.tell_keeper(lease, &episode);
        }
        let journal = Journal::of(&self.dir);
        journal.add(&episode).or_else(|_| {
            self.remove_folder(&lease.id);
            journal.add(&episode)
        })
    }

    pub(super) fn tell_syslog(&self, lease: &Lease, end: End) {
        if lease.state == State::Waiting {
            return;
        }
        let mut line = format!("ended {}", lease.in_syslog());
        if end != End::Found {
            let length = Episode::of(lease, clock::now()).duration_ms;
            line += &format!(" after {}", span(Duration::from_millis(length)));
        }
        logging::syslog(self.syslog.as_deref(), &line);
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
        episode.container = self.container_of(lease);
        if end == End::Released {
            episode.detail = Some(by_this_user());
        }
        // Its times after boot mean nothing now.
        if liveness::is_from_earlier_boot(lease, self.me) {
            episode.started_ms = lease.created.saturating_mul(1000);
            episode.duration_ms = 0;
            episode.ending = Some(Ending::Reboot);
        }
        episode
    }

    fn container_of(&self, lease: &Lease) -> Option<Container> {
        let Holder::Container(manager) = lease.holder() else {
            return None;
        };
        // Whoever runs the engine has written the record.
        let is_anothers = self.peek(&lease.id).is_some_and(|record| !record.own);
        Some(Container {
            manager,
            id: lease.container.clone()?,
            is_rootless: is_anothers || !self.me.is_root(),
        })
    }

    /// For a lease whose work this process is about to end.
    pub fn announce_stop(&self, lease: &Lease, why: &Why) {
        self.tell_keeper(lease, &why.episode(lease));
    }

    /// For a lease whose work this process has just ended. Its hook or keeper could not know why.
    pub fn tell_of_stop(&self, lease: &Lease, why: &Why) {
        let added = Journal::of(&self.dir).add(&why.episode(lease));
        added.or_log("tell history of a stop");
    }

    /// For a lease whose end has been told, by whoever then learns how its command exited.
    pub fn tell_of_exit(&self, mut episode: Episode, exit: Exit) {
        episode.exit = Some(exit);
        Journal::of(&self.dir).add_exit(&episode);
    }
}

/// Why work is stopped.
#[derive(Clone, Debug)]
pub struct Why {
    pub ending: Ending,
    pub detail: String,
}

impl Why {
    pub fn asked_by_this_user(reason: Option<&str>) -> Self {
        let mut detail = by_this_user();
        if let Some(reason) = reason {
            detail += &format!(": {reason}");
        }
        Self {
            ending: Ending::Stopped,
            detail,
        }
    }

    fn episode(&self, lease: &Lease) -> Episode {
        let now = clock::now();
        let episode = Episode {
            ending: Some(self.ending),
            detail: Some(self.detail.clone()),
            ..Episode::of(lease, now)
        };
        episode.within_reason(now)
    }
}

fn by_this_user() -> String {
    format!("by {}", users::name(Identity::current().uid()))
}

/// The waiter cannot be left to tell of its own end, because it may be suspended or killed.
fn waiters_episode(waiter: &Lease, end: End) -> Episode {
    let why = match end {
        End::Released => "this job was cancelled while it waited in the queue",
        End::Seen | End::Found => "this job's process ended while it waited in the queue",
    };
    let now = clock::now();
    Episode {
        gpus: Vec::new(),
        queued_ms: now.millis_since(waiter.since),
        started_ms: now.unix_ms,
        duration_ms: 0,
        ending: Some(Ending::Refused),
        detail: Some(why.into()),
        ..Episode::of(waiter, now)
    }
}
