//! Keeps a trace of each decision, in syslog and for history.

use super::Reservation;
use crate::error::Error;
use crate::host::clock;
use crate::host::config::Config;
use crate::host::logging::{self, OrLog};
use crate::host::users::Identity;
use crate::ledger::{self, journal::Journal};
use crate::model::episode::{Ending, Episode, describe_request};
use crate::model::lease::{LeaseId, MAX_NAME};
use crate::model::request::Request;
use crate::text::clip;

/// Whoever was refused, as far as that is known.
pub struct Refused<'a> {
    /// A job has one before it asks.
    pub id: Option<LeaseId>,
    pub uid: u32,
    /// What `status` would have called it.
    pub name: String,
    /// `None` if it could not be read.
    pub request: Option<&'a Request>,
    /// When it asked, in microseconds after boot.
    pub since: u64,
}

impl Refused<'_> {
    /// For something of this user's that asks now.
    pub fn new(name: &str) -> Self {
        Self {
            id: None,
            uid: Identity::current().uid(),
            name: clip(name, MAX_NAME),
            request: None,
            since: clock::uptime_micros(),
        }
    }

    fn episode(&self, error: &Error) -> Option<Episode> {
        let now = clock::now();
        let settings = self.request.map(Request::lease_record);
        let episode = Episode {
            id: match &self.id {
                Some(id) => id.clone(),
                None => ledger::random_id().or_log("give a refusal an ID")?,
            },
            uid: self.uid,
            name: self.name.clone(),
            request: describe_request(&settings.unwrap_or_default()),
            queued_ms: now.millis_since(self.since),
            started_ms: now.unix_ms,
            ending: Some(Ending::Refused),
            detail: Some(error.first_line()),
            ..Episode::default()
        };
        Some(episode.within_reason(now))
    }
}

pub fn log_grant(config: &Config, reservation: &Reservation) {
    logging::syslog(config.syslog.as_deref(), &reservation.to_string());
}

pub fn log_refusal(config: &Config, refused: &Refused, error: &Error) {
    let Refused { uid, name, .. } = refused;
    let line = format!("refused uid {uid}: {name}: {}", error.first_line());
    logging::syslog(config.syslog.as_deref(), &line);
    if let Some(episode) = refused.episode(error) {
        Journal::of(&config.state_dir).add_refusal(&episode);
    }
}
