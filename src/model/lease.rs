//! One record of the ledger, and whether it still counts. `docs/ledger.md` gives the format.

use super::gpu::GpuUuid;
use super::request::MAX_GPUS;
use super::units::Bytes;
use crate::host::process::{self, Sighting};
use crate::host::users::Identity as Me;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

pub const VERSION: u64 = 1;
pub const MAX_RECORD_BYTES: u64 = 128 << 10;
/// Names the lease in the environment of its processes.
pub const ID_VARIABLE: &str = "TFGPU_LEASE";

/// Sixteen hex digits, so it is safe in a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaseId(String);

impl LeaseId {
    pub fn random() -> std::io::Result<Self> {
        let number = getrandom::u64().map_err(|error| std::io::Error::other(error.to_string()))?;
        Ok(Self(format!("{number:016x}")))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let valid = text.len() == 16
            && text
                .bytes()
                .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        valid.then(|| Self(text.to_owned()))
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// In the queue, with no GPU yet.
    Waiting,
    /// Placed, and waiting for its container's process.
    #[default]
    Pending,
    Bound,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    #[default]
    Advisory,
    Hard,
    Whole,
}

impl Limit {
    pub fn name(self) -> &'static str {
        ["advisory", "hard", "whole"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub uuid: GpuUuid,
    pub share: Bytes,
    pub capacity: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub version: u64,
    pub id: LeaseId,
    pub state: State,
    pub uid: u32,
    pub name: String,
    pub gpus: Vec<Holding>,
    pub limit: Limit,
    /// Whether other GPUs are out of its reach.
    pub confined: bool,
    /// A bare process rather than a container.
    pub job: bool,
    pub container: Option<String>,
    pub pod: Option<String>,
    pub boot_id: String,
    pub pid_namespace: u64,
    /// The process that it ends with. While pending, that is whoever is creating the container.
    pub pid: Option<u32>,
    pub start_time: Option<u64>,
    pub cgroup: Option<String>,
    /// Unix seconds, for people.
    pub created: u64,
    /// Microseconds after boot, as is `expires`. It orders the queue.
    pub since: u64,
    pub expires: Option<u64>,
    pub request: BTreeMap<String, String>,
    pub quota: Option<f64>,
    /// The runtime's `--root`: a container's ID is unique only within it.
    pub runtime_root: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Running,
    /// Suspended, as by Ctrl-Z.
    Stopped,
    /// Its processes cannot be seen from here, so it counts as alive.
    Unseen,
    Dead,
}

/// The fields that every format version keeps.
#[derive(Deserialize)]
struct Core {
    version: u64,
    boot_id: Option<String>,
    pid_namespace: Option<u64>,
    pid: Option<u32>,
    start_time: Option<u64>,
}

impl Lease {
    pub fn new(id: LeaseId, me: &Me) -> Self {
        Self {
            version: VERSION,
            id,
            uid: me.uid(),
            boot_id: me.boot_id.clone(),
            pid_namespace: me.pid_namespace,
            created: crate::host::clock::unix_seconds(),
            since: crate::host::clock::uptime_micros(),
            ..Self::default()
        }
    }

    /// Reads the record in the file that is named for `id`.
    pub fn parse(id: &LeaseId, bytes: &[u8]) -> Result<Self, String> {
        let lease = match serde_json::from_slice::<Self>(bytes) {
            Ok(lease) if lease.version == VERSION => lease,
            other => match serde_json::from_slice::<Core>(bytes) {
                Ok(core) if core.version > VERSION => return Ok(Self::from_newer(id, core, bytes)),
                _ => {
                    return Err(
                        other.map_or_else(|error| error.to_string(), |_| "its version is 0".into())
                    );
                }
            },
        };
        let ends = lease.pid.zip(lease.start_time).is_some() || lease.expires.is_some();
        if lease.id != *id || !ends || lease.gpus.len() > MAX_GPUS {
            return Err(
                "it has another ID than its file, too many GPUs, or nothing that ends it".into(),
            );
        }
        Ok(lease)
    }

    /// A record that we cannot fully read takes every GPU that it mentions, whole.
    fn from_newer(id: &LeaseId, core: Core, bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let uuids: std::collections::BTreeSet<&str> =
            words.filter(|word| word.starts_with("GPU-")).collect();
        let holding = |uuid: &str| Holding {
            uuid: GpuUuid(uuid.into()),
            share: Bytes::ZERO,
            capacity: Bytes::ZERO,
        };
        Self {
            version: core.version,
            id: id.clone(),
            state: State::Bound,
            name: format!("(format {})", core.version),
            gpus: uuids.into_iter().take(MAX_GPUS).map(holding).collect(),
            limit: Limit::Whole,
            confined: true,
            boot_id: core.boot_id.unwrap_or_default(),
            pid_namespace: core.pid_namespace.unwrap_or_default(),
            pid: core.pid,
            start_time: core.start_time,
            created: crate::host::clock::unix_seconds(),
            ..Self::default()
        }
    }

    /// Makes the lease end when `pid` does. `false` if that process cannot be seen.
    pub fn follow(&mut self, pid: u32) -> bool {
        let Some(stat) = process::stat(pid) else {
            return false;
        };
        (self.pid, self.start_time) = (Some(pid), Some(stat.start_time));
        true
    }

    pub fn expire_in(&mut self, time: std::time::Duration) {
        self.expires = Some(
            crate::host::clock::uptime_micros()
                .saturating_add(time.as_micros().try_into().unwrap_or(u64::MAX)),
        );
    }

    pub fn life(&self, me: &Me) -> Life {
        let rebooted =
            self.boot_id != me.boot_id && !self.boot_id.is_empty() && !me.boot_id.is_empty();
        if rebooted
            || self
                .expires
                .is_some_and(|end| crate::host::clock::uptime_micros() >= end)
        {
            return Life::Dead;
        }
        let Some((pid, start_time)) = self.pid.zip(self.start_time) else {
            return Life::Unseen;
        };
        if self.pid_namespace != me.pid_namespace {
            return Life::Unseen;
        }
        match process::sight(pid) {
            Sighting::Hidden => Life::Unseen,
            Sighting::Seen(stat) if stat.start_time != start_time => Life::Dead,
            Sighting::Seen(stat) if stat.state == process::RunState::Stopped => Life::Stopped,
            Sighting::Seen(stat) if stat.state != process::RunState::Ended => Life::Running,
            // A job lasts while what it left in the background does.
            _ if self.job && process::group_has_env(pid, ID_VARIABLE, &self.id.0) => Life::Running,
            _ => Life::Dead,
        }
    }

    /// How many GPUs it amounts to.
    pub fn worth(&self) -> f64 {
        self.gpus
            .iter()
            .map(|holding| holding.share.over(holding.capacity))
            .sum()
    }

    pub fn age(&self) -> u64 {
        crate::host::clock::unix_seconds().saturating_sub(self.created)
    }

    /// `alice/jupyter`, safe to print.
    pub fn label(&self) -> String {
        crate::text::excerpt(&format!(
            "{}/{}",
            crate::host::users::name(self.uid),
            self.name
        ))
    }
}
