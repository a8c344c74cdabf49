//! The host's settings.

mod changes;
mod parse;
#[cfg(test)]
mod tests;

pub use changes::ConfigChanges;

use super::logging::{LogLevel, OrLog};
use super::{cgroups, files, users};
use crate::error::{Error, Result};
use crate::model::gpu::DRIVER_MEMORY;
use crate::model::reclaim::ReclaimRules;
use crate::model::request::{Policy, Settings};
use crate::model::rules::{ContextReserve, Enforce, QueueRules, Quotas, Rules, Unannotated};
use crate::model::units::{Bytes, DAY};
use crate::model::who::Who;
use crate::text;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const DEFAULT_PATH: &str = "/etc/tfgpu/config.toml";
pub const DEFAULT_DATA_DIR: &str = "/var/lib/tfgpu";
const DEFAULT_SYSLOG: &str = "/dev/log";
/// Half of what the driver remembers, so that a late sample loses nothing.
const GAPLESS_INTERVAL: Duration = Duration::from_secs(DRIVER_MEMORY.as_secs() / 2);
const PATH_VARIABLE: &str = "TFGPU_CONFIG";
const MAX_BYTES: u64 = 1 << 20;

/// In the order of `docs/reference.md`.
pub const KEYS: [&str; 39] = [
    "state_dir",
    "data_dir",
    "driver_root",
    "cgroup_root",
    "runtime",
    "policy",
    "keep_whole",
    "min_free",
    "idle_below",
    "context_reserve",
    "enforce",
    "nvml_timeout",
    "pending_timeout",
    "lock_timeout",
    "restart_grace",
    "require_user",
    "unannotated",
    "syslog",
    "log",
    "hosts",
    "logins.request",
    "queue.order",
    "queue.priority_after",
    "queue.backfill",
    "queue.limit",
    "queue.limit_per_user",
    "monitor.interval",
    "history.keep",
    "reclaim.max_time",
    "reclaim.max_grace",
    "reclaim.idle_after",
    "reclaim.idle_when",
    "reclaim.over_share",
    "reclaim.outside",
    "reclaim.notice",
    "reclaim.terminals",
    "reclaim.notify",
    "reclaim.exempt",
    "quota",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub state_dir: PathBuf,
    pub data_dir: PathBuf,
    pub driver_root: PathBuf,
    pub cgroup_root: PathBuf,
    pub runtime: Option<PathBuf>,
    pub policy: Policy,
    pub keep_whole: usize,
    pub min_free: Bytes,
    pub idle_below: Bytes,
    pub context_reserve: ContextReserve,
    pub enforce: Enforce,
    pub nvml_timeout: Duration,
    pub pending_timeout: Duration,
    pub lock_timeout: Duration,
    pub restart_grace: Duration,
    pub require_user: bool,
    pub unannotated: Unannotated,
    pub syslog: Option<PathBuf>,
    pub log: LogLevel,
    /// The servers that `--hosts` means if it has no list.
    pub hosts: Vec<String>,
    /// What a bare program asks for, unless its `TFGPU_REQUEST` names a GPU or a share.
    pub login_request: Settings,
    pub queue: QueueRules,
    pub monitor_interval: Duration,
    pub history_keep: Duration,
    pub reclaim: ReclaimRules,
    pub quota: Quotas,
    /// This setting has no key. The self-test sets it, so that a run that saves nothing leaves `data_dir` alone.
    pub cap_dir: Option<PathBuf>,
    /// This setting has no key. Root's self-test sets it, so that a server can be proved before it is opened. The
    /// queue, reservations and a cordon of all the GPUs then do not count.
    pub admits_selftest: bool,
    /// This setting has no key. It is the file that was named, for a process that must follow changes to it.
    pub file: Option<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        let rules = Rules::default();
        Self {
            state_dir: "/run/tfgpu".into(),
            data_dir: DEFAULT_DATA_DIR.into(),
            driver_root: "/".into(),
            cgroup_root: cgroups::DEFAULT_ROOT.into(),
            runtime: None,
            policy: rules.policy,
            keep_whole: rules.keep_whole,
            min_free: rules.min_free,
            idle_below: rules.idle_below,
            context_reserve: rules.context_reserve,
            enforce: Enforce::Auto,
            nvml_timeout: Duration::from_secs(30),
            pending_timeout: Duration::from_secs(120),
            lock_timeout: Duration::from_secs(20),
            restart_grace: Duration::from_secs(10),
            require_user: false,
            unannotated: Unannotated::Allow,
            syslog: Some(DEFAULT_SYSLOG.into()),
            log: LogLevel::Off,
            hosts: Vec::new(),
            login_request: Settings::growing(),
            queue: QueueRules::default(),
            monitor_interval: GAPLESS_INTERVAL,
            history_keep: 400 * DAY,
            reclaim: ReclaimRules::default(),
            quota: Quotas::default(),
            cap_dir: None,
            admits_selftest: false,
            file: None,
        }
    }
}

impl Config {
    /// Reads the named file, or else the default one. Only the default file may be missing.
    pub fn load(named: Option<&Path>) -> Result<Self> {
        Self::parse(named, &read(named)?)
    }

    /// `content` is that of the named file.
    fn parse(named: Option<&Path>, content: &str) -> Result<Self> {
        let mut config = Self {
            file: named.and_then(|path| std::path::absolute(path).or_log("find the config file")),
            ..Self::default()
        };
        if let Err(mistake) = parse::apply(&mut config, content) {
            let path = path_or_default(named).display();
            let line = text::line_at(content, mistake.offset);
            let summary = format!("{path} line {line}: {}", mistake.error.summary);
            return Err(Error {
                remedy: mistake.error.remedy,
                ..Error::host(summary)
            });
        }
        Ok(config)
    }

    /// Keeps the lines of a broken file that can still be read, so that running containers can be
    /// found and stopped.
    pub fn salvage(named: Option<&Path>) -> Self {
        if let Some(config) = Self::load(named).or_log("load the whole config file") {
            return config;
        }
        let mut config = Self::default();
        for line in read(named).unwrap_or_default().lines() {
            let applied = parse::apply(&mut config, line).map_err(|mistake| mistake.error);
            let is_unreadable = applied.or_log("use a line of the config file").is_none();
            // A slip in this line must not hand out the GPUs that it was written to protect.
            if is_unreadable && key_meant_by(line) == Some("unannotated") {
                config.unannotated = Unannotated::Refuse;
            }
        }
        config
    }

    pub fn rules(&self) -> Rules {
        Rules {
            policy: self.policy,
            keep_whole: self.keep_whole,
            always_tight: false,
            min_free: self.min_free,
            idle_below: self.idle_below,
            context_reserve: self.context_reserve,
            must_enforce: self.enforce == Enforce::Require,
        }
    }

    /// The idle rule needs samples that leave no gap, whatever `monitor.interval` is.
    pub fn sample_interval(&self) -> Duration {
        match self.reclaim.idle_after {
            Some(_) => self.monitor_interval.min(GAPLESS_INTERVAL),
            None => self.monitor_interval,
        }
    }

    /// A change of a share's size reads the driver, and then takes the ledger's lock.
    pub fn longest_resize(&self) -> Duration {
        self.nvml_timeout + self.lock_timeout
    }

    /// If two samples are further apart than this, the monitor was down between them.
    pub fn longest_gap(&self) -> Duration {
        2 * self.monitor_interval + Duration::from_secs(2)
    }

    /// How many GPUs' worth the user may hold at once. `None` is no limit.
    pub fn quota_of(&self, uid: u32) -> Option<f64> {
        let named = &self.quota.users;
        if let Some(quota) = named.get(&uid.to_string()) {
            return *quota;
        }
        // Looking a name up can be slow, so it is skipped when no user is listed.
        if !named.is_empty()
            && let Some(quota) = named.get(&users::name(uid))
        {
            return *quota;
        }
        // Root is left out unless it is named, because pods and unowned containers count against it.
        if uid == 0 {
            return None;
        }
        self.quota_by_group(uid).unwrap_or(self.quota.default)
    }

    /// The largest quota that the user's groups give. `None` if none of them is listed.
    fn quota_by_group(&self, uid: u32) -> Option<Option<f64>> {
        let size = |quota: &Option<f64>| quota.unwrap_or(f64::INFINITY);
        self.quota
            .groups
            .iter()
            .filter(|(group, _)| users::includes(&Who::Group((*group).clone()), uid))
            .map(|(_, quota)| *quota)
            .max_by(|a, b| size(a).total_cmp(&size(b)))
    }

    /// Whether the host's rules never stop this user's work.
    pub fn is_exempt(&self, uid: u32) -> bool {
        let mut exempt = self.reclaim.exempt.iter();
        exempt.any(|who| users::includes(who, uid))
    }

    pub fn max_time_of(&self, uid: u32) -> Option<Duration> {
        let most = self.reclaim.max_time?;
        if self.is_exempt(uid) {
            return None;
        }
        Some(most)
    }

    /// The time limit that this user's work gets if it asks for `own`.
    pub fn time_limit_for(&self, own: Option<Duration>, uid: u32) -> Option<Duration> {
        own.into_iter().chain(self.max_time_of(uid)).min()
    }

    /// Every user and group that the file names.
    pub fn people(&self) -> Vec<Who> {
        let users = self.quota.users.keys().cloned().map(Who::User);
        let groups = self.quota.groups.keys().cloned().map(Who::Group);
        let exempt = self.reclaim.exempt.iter().cloned();
        users.chain(groups).chain(exempt).collect()
    }

    /// The syslog socket that gets the debug log, if the file switches that on.
    pub fn debug_socket(&self) -> Option<&Path> {
        match self.log {
            LogLevel::Off => None,
            LogLevel::Debug => Some(self.syslog.as_deref().unwrap_or(DEFAULT_SYSLOG.as_ref())),
        }
    }
}

fn key_meant_by(line: &str) -> Option<&'static str> {
    let typed = line.split(['=', ':']).next()?.trim().to_lowercase();
    text::nearest(&typed, KEYS)
}

pub fn path_from_env() -> Option<PathBuf> {
    let path = std::env::var_os(PATH_VARIABLE)?;
    if path.is_empty() {
        return None;
    }
    Some(path.into())
}

fn path_or_default(named: Option<&Path>) -> &Path {
    named.unwrap_or(DEFAULT_PATH.as_ref())
}

fn read(named: Option<&Path>) -> Result<String> {
    let path = path_or_default(named);
    match files::read_at_most(path, MAX_BYTES) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(error) if named.is_none() && error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => {
            let summary = format!("cannot read the config file {} ({error})", path.display());
            Err(Error::host(summary).with_remedy("every user of tfgpu must be able to read it"))
        }
    }
}
