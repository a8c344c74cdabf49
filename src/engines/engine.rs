//! The engines that tfgpu serves. Each has a module that reads and edits its settings.

use super::{RUNTIME_NAME, Root, containerd, cri_o, docker, podman};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Podman,
    Docker,
    CriO,
    Containerd,
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Podman, Self::Docker, Self::CriO, Self::Containerd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Docker => "docker",
            Self::CriO => "cri-o",
            Self::Containerd => "containerd",
        }
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Docker => "dockerd",
            Self::CriO => "crio",
            Self::Containerd => "containerd",
        }
    }

    /// The oldest version that tfgpu works with.
    pub fn least_version(self) -> &'static [u32] {
        match self {
            Self::Podman => &[4],
            Self::Docker => &[24],
            Self::CriO => &[1],
            Self::Containerd => &[1, 6],
        }
    }

    /// The file that `install` edits.
    pub fn file(self) -> &'static str {
        match self {
            Self::Podman => podman::FILE,
            Self::Docker => docker::FILE,
            Self::CriO => cri_o::FILE,
            Self::Containerd => containerd::FILE,
        }
    }

    /// The command that makes it read that file again.
    pub fn restart(self) -> Option<&'static str> {
        match self {
            Self::Podman => None,
            Self::Docker => Some("systemctl reload docker"),
            Self::CriO => Some("systemctl restart crio"),
            Self::Containerd => Some("systemctl restart containerd"),
        }
    }

    /// The other files that it takes settings from.
    pub fn other_files(self, root: &Root) -> Vec<String> {
        let mut files = match self {
            Self::Podman => podman::files(root),
            Self::Docker => Vec::new(),
            Self::CriO => cri_o::files(root),
            Self::Containerd => containerd::imported_files(root),
        };
        files.retain(|file| file != self.file());
        files
    }

    pub fn is_found(self, root: &Root) -> bool {
        // A containerd that belongs to Docker runs no pods.
        if self == Self::Containerd && containerd::has_cri_off(root) {
            return false;
        }
        root.program(self.program()).is_some() || root.path(self.file()).exists()
    }

    /// Its file, changed from `current` so that it uses the programs in `folder`.
    pub fn wired(self, root: &Root, current: &str, folder: &str) -> Result<String> {
        match self {
            Self::Podman => podman::wired(root),
            Self::Docker => docker::wired(root, current, folder),
            Self::CriO => cri_o::wired(root, current, folder),
            Self::Containerd => containerd::wired(root, current, folder),
        }
    }

    /// Its file without tfgpu. `None` if nothing else is in it.
    pub fn unwired(self, root: &Root, current: &str) -> Result<Option<String>> {
        match self {
            Self::Podman => Ok(None),
            Self::CriO => cri_o::unwired(root),
            // A file that does not name tfgpu is left as it is, even if it cannot be parsed.
            Self::Docker | Self::Containerd if !current.contains(RUNTIME_NAME) => {
                Ok(Some(current.to_owned()))
            }
            Self::Docker => docker::unwired(root, current).map(Some),
            Self::Containerd => containerd::unwired(root, current).map(Some),
        }
    }

    /// The tfgpu program that its settings have it run, whoever wrote them.
    pub fn wiring(self, root: &Root) -> Result<Option<String>> {
        match self {
            Self::Podman => podman::wiring(root),
            Self::Docker => docker::wiring(root),
            Self::CriO => cri_o::wiring(root),
            Self::Containerd => containerd::wiring(root),
        }
    }

    /// The name of the runtime that it uses unless told otherwise, where tfgpu reads that.
    pub fn default_runtime(self, root: &Root) -> Result<Option<String>> {
        match self {
            Self::Podman => Ok(None),
            Self::Docker => docker::default_runtime(root),
            Self::CriO => cri_o::default_runtime(root),
            Self::Containerd => containerd::default_runtime(root),
        }
    }
}
