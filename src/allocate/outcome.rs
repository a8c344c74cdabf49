//! Keeps a trace of each decision.

use super::Reservation;
use super::applicant::MAX_NAME;
use crate::error::Error;
use crate::host::config::Config;
use crate::host::logging;
use crate::host::users::Identity;
use crate::text::clip;

/// Whoever was refused, as far as that is known.
pub struct Refused {
    pub uid: u32,
    /// What `status` would have called it.
    pub name: String,
}

impl Refused {
    /// A job of this user's.
    pub fn job(name: &str) -> Self {
        Self {
            uid: Identity::current().uid(),
            name: clip(name, MAX_NAME),
        }
    }
}

pub fn log_grant(config: &Config, reservation: &Reservation) {
    logging::syslog(config.syslog.as_deref(), &reservation.to_string());
}

pub fn log_refusal(config: &Config, refused: &Refused, error: &Error) {
    let Refused { uid, name } = refused;
    let line = format!("refused uid {uid}: {name}: {}", error.first_line());
    logging::syslog(config.syslog.as_deref(), &line);
}
