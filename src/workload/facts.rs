//! What the edits must know about the host, and about a container as its engine made it.

use super::{MOUNT_POINT, Numbering, SPARE_MOUNT_POINT};
use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

/// The host that a job runs on.
#[derive(Clone, Debug)]
pub struct JobFacts {
    pub numbering: Numbering,
    /// This program, which answers to `nvidia-smi` in a job. `None` if there is no such command.
    pub smi: Option<PathBuf>,
}

/// What the host says about the GPUs' nodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceFacts {
    pub gpu_major: Option<i64>,
    /// The major number of the nodes which admit a process to a MIG device.
    pub capability_major: Option<i64>,
    /// Whether the engine runs without root, and so has no device cgroup.
    pub rootless: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ContainerFacts {
    /// Whether the container will be unable to open any GPU but its own.
    pub confined: bool,
    pub is_pod: bool,
    pub has_user_namespace: bool,
    /// Whether a mount at `MOUNT_POINT` would appear on the host too.
    pub shares_mount_point: bool,
    /// Whether the container may mount file systems. An init then covers `/run` with one of its own.
    pub can_mount: bool,
    /// The destinations of the container's own mounts.
    pub mounted: Vec<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub selinux_label: Option<String>,
}

impl ContainerFacts {
    /// Where the container's variables say that its lease's directory is.
    pub fn mount_point(&self) -> &'static str {
        if self.shares_mount_point || self.can_mount {
            return SPARE_MOUNT_POINT;
        }
        MOUNT_POINT
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str)
    }

    pub(super) fn is_inside_a_mount(&self, path: &str) -> bool {
        let mut mounts = self.mounted.iter();
        mounts.any(|mount| mount != Path::new("/") && Path::new(path).starts_with(mount))
    }
}

/// A path in a container, from its root and without `..`. Nearly every image links `/var/run` to `/run`.
pub(super) fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    match normal.strip_prefix("/var/run") {
        Ok(rest) => Path::new("/run").join(rest),
        Err(_) => normal,
    }
}
