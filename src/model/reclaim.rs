//! The rules by which the monitor stops work, and its warnings.

use super::episode::Ending;
use super::lease::{Lease, LeaseId};
use super::request::{DEFAULT_GRACE, Key, Request};
use super::time::micros;
use super::who::Who;
use crate::error::{Error, Result};
use crate::text::span;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use strum::{IntoStaticStr, VariantArray};

#[derive(Clone, Debug, PartialEq)]
pub struct ReclaimRules {
    pub max_time: Option<Duration>,
    pub max_grace: Duration,
    pub idle_after: Option<Duration>,
    pub idle_when: IdleWhen,
    pub over_share: OverShare,
    pub outside: Outside,
    pub notice: Duration,
    /// Whether warnings are written to their owner's terminals.
    pub terminals: bool,
    pub notify: Option<PathBuf>,
    pub exempt: Vec<Who>,
}

impl Default for ReclaimRules {
    fn default() -> Self {
        Self {
            max_time: None,
            max_grace: Duration::from_secs(600),
            idle_after: None,
            idle_when: IdleWhen::Needed,
            over_share: OverShare::Warn,
            outside: Outside::Count,
            notice: Duration::from_secs(600),
            terminals: true,
            notify: None,
            exempt: Vec::new(),
        }
    }
}

impl ReclaimRules {
    pub fn need_monitor(&self) -> bool {
        self.max_time.is_some()
            || self.idle_after.is_some()
            || self.over_share == OverShare::Stop
            || self.outside != Outside::Count
            || self.notify.is_some()
    }

    pub fn check_grace(&self, request: &Request) -> Result<()> {
        if request.grace.is_none_or(|grace| grace <= self.max_grace) {
            return Ok(());
        }
        let key = request.spelling.key(Key::Grace);
        let most = span(self.max_grace);
        Err(
            Error::request(format!("{key} is over this host's limit of {most}"))
                .with_remedy("ask for less, or ask the admin to raise reclaim.max_grace"),
        )
    }

    /// The host's limit applies here too, because a record can say anything.
    pub fn grace_of(&self, lease: &Lease) -> Duration {
        lease.grace().unwrap_or(DEFAULT_GRACE).min(self.max_grace)
    }

    /// The lease's own limit, unless the host's is shorter and applies to it.
    pub fn time_limit(&self, lease: &Lease, latitude: Latitude) -> Option<TimeLimit> {
        if !lease.can_be_reclaimed() || latitude == Latitude::ExemptLease {
            return None;
        }
        let own = lease.time_limit();
        if let Some(length) = self.longest(latitude)
            && !lease.gpus.is_empty()
            && own.is_none_or(|own| own > length)
        {
            return Some(TimeLimit {
                length,
                is_own: false,
            });
        }
        own.map(|length| TimeLimit {
            length,
            is_own: true,
        })
    }

    pub fn longest(&self, latitude: Latitude) -> Option<Duration> {
        match latitude {
            Latitude::Usual => self.max_time,
            Latitude::UpTo { seconds } => Some(self.max_time?.max(Duration::from_secs(seconds))),
            Latitude::ExemptUser | Latitude::ExemptLease => None,
        }
    }
}

/// How far the host's rules hold for one lease.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Latitude {
    Usual,
    /// Root has let it last this long, in spite of `max_time`.
    UpTo {
        seconds: u64,
    },
    /// No rule stops it, but its own time limit does.
    ExemptUser,
    /// Root has lifted that too.
    ExemptLease,
}

impl Latitude {
    pub fn of(
        lease: &Lease,
        allowances: &BTreeMap<LeaseId, Allowance>,
        is_user_exempt: bool,
    ) -> Self {
        match allowances.get(Allowance::key_of(lease)) {
            Some(Allowance { uid, latitude })
                if *uid == lease.uid && (latitude.is_exempt() || !is_user_exempt) =>
            {
                *latitude
            }
            _ if is_user_exempt => Self::ExemptUser,
            _ => Self::Usual,
        }
    }

    pub fn is_exempt(self) -> bool {
        matches!(self, Self::ExemptUser | Self::ExemptLease)
    }
}

/// What root has allowed one lease. It names the user, because any record can claim another's first ID.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub uid: u32,
    pub latitude: Latitude,
}

impl Allowance {
    /// It outlasts a container's restart. A job's next attempt may ask for anything, so that has none.
    pub fn key_of(lease: &Lease) -> &LeaseId {
        match &lease.first_id {
            Some(first) if lease.submitted.is_none() => first,
            _ => &lease.id,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeLimit {
    pub length: Duration,
    /// Whether the request asked for it. Otherwise it is `max_time`.
    pub is_own: bool,
}

impl TimeLimit {
    /// In microseconds after boot.
    pub fn end(self, lease: &Lease) -> u64 {
        lease.first_grant_time().saturating_add(micros(self.length))
    }
}

/// When an idle lease is stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum IdleWhen {
    /// Only if that lets a waiter start.
    Needed,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum OverShare {
    Warn,
    Stop,
}

/// What is done about work that has no lease. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Outside {
    Count,
    Warn,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Outside,
    TimeLimit,
    Idle,
    OverShare,
}

impl From<Cause> for Ending {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::TimeLimit => Self::TimeLimit,
            Cause::Outside => Self::Outside,
            Cause::Idle => Self::Idle,
            Cause::OverShare => Self::OverShare,
        }
    }
}

/// A warning stands for as long as its cause does. The times are in microseconds after boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub cause: Cause,
    /// A clause that can follow "because".
    pub reason: String,
    pub given: u64,
    /// `None` if nothing follows the warning.
    pub stop_at: Option<u64>,
}

impl Warning {
    /// The time is rounded up to a second.
    pub fn time_left(&self, now: u64) -> Option<Duration> {
        let left = self.stop_at?.saturating_sub(now);
        Some(Duration::from_secs(left.div_ceil(1_000_000)))
    }
}
