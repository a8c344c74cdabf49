//! What holds a lease, which decides how its work is found and whether tfgpu can stop it.

use crate::text::clip;
use serde::{Deserialize, Serialize};
use std::path::Path;

/// systemd allows no longer name.
const MAX_UNIT_NAME: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder<'a> {
    /// A command that `tfgpu run` has started, or will once it leaves the queue.
    Job,
    /// `tfgpu run` as it becomes `podman run` or `docker run`, until its container takes the room over.
    EngineClient,
    Container(Manager),
    /// A container that systemd runs, as under Quadlet.
    Service(Unit<'a>),
    /// A container of a Kubernetes pod.
    Pod,
}

impl Holder<'_> {
    /// Whether `tfgpu run` holds the lease, and no container does.
    pub fn is_run(self) -> bool {
        matches!(self, Self::Job | Self::EngineClient)
    }

    /// systemd and Kubernetes would start their containers again, so nothing may count on stopping those.
    pub fn can_be_stopped(self) -> bool {
        !matches!(self, Self::Service(_) | Self::Pod)
    }
}

/// The engine that must be asked to stop a container, so that a restart policy leaves it stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Podman,
    Docker,
    Unknown,
}

impl Manager {
    /// `root` is the `--root` that the container's runtime was given.
    pub fn of_runtime_root(root: Option<&Path>) -> Self {
        // Podman leaves the runtime its default root, and its hook is told of none.
        let Some(root) = root else {
            return Self::Podman;
        };
        // The last part is a namespace, which is `moby` only until `userns-remap` changes it.
        match root.parent() {
            Some(above) if above.ends_with("runtime-runc") => Self::Docker,
            _ => Self::Unknown,
        }
    }
}

/// A service of systemd's. Its name is anyone's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit<'a> {
    pub name: &'a str,
    /// Whether a user's own systemd runs it.
    pub is_users: bool,
}

impl<'a> Unit<'a> {
    /// `None` unless this is a service's own cgroup.
    pub fn at(cgroup: &'a str) -> Option<Self> {
        let (above, name) = cgroup.rsplit_once('/')?;
        if !name.ends_with(".service") {
            return None;
        }
        let is_users = above.contains("/user@");
        Some(Self { name, is_users })
    }

    /// By default, Quadlet runs a container in a cgroup just below its unit's.
    pub fn around(cgroup: &'a str) -> Option<Self> {
        Self::at(cgroup.split_once("/libpod-payload-")?.0)
    }
}

/// A `Unit` as a record holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub is_users: bool,
}

impl Service {
    pub fn unit(&self) -> Unit<'_> {
        Unit {
            name: &self.name,
            is_users: self.is_users,
        }
    }
}

impl From<Unit<'_>> for Service {
    fn from(unit: Unit) -> Self {
        Self {
            name: clip(unit.name, MAX_UNIT_NAME),
            is_users: unit.is_users,
        }
    }
}
