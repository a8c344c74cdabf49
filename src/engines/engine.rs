//! The engines that tfgpu serves. Each has a module that reads and edits its settings.

use super::containerd::{Rancher, Written};
use super::{RUNTIME_NAME, Root, Wired, containerd, containers, cri_o, docker, podman};
use crate::error::Result;
use crate::model::holder::{Holder, Manager};
use crate::model::lease::Lease;
use std::path::Path;
use strum::IntoStaticStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    Podman,
    Docker,
    CriO,
    Containerd,
    #[strum(transparent)]
    Rancher(Rancher),
}

impl Engine {
    pub const ALL: [Self; 6] = [
        Self::Podman,
        Self::Docker,
        Self::CriO,
        Self::Containerd,
        Self::Rancher(Rancher::K3s),
        Self::Rancher(Rancher::Rke2),
    ];

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Docker => "dockerd",
            Self::CriO => "crio",
            Self::Podman | Self::Containerd | Self::Rancher(_) => self.name(),
        }
    }

    #[cfg(feature = "cluster")]
    pub fn runs_pods(self) -> bool {
        matches!(self, Self::CriO | Self::Containerd | Self::Rancher(_))
    }

    /// The oldest version that tfgpu works with.
    pub fn least_version(self) -> &'static [u32] {
        match self {
            Self::Podman => &[4],
            Self::Docker => &[24],
            Self::CriO => &[1],
            Self::Containerd => &[1, 6],
            // From this version on, a template can extend the built-in one.
            Self::Rancher(_) => &[1, 28, 1],
        }
    }

    /// The file that `install` edits.
    pub fn file(self, root: &Root) -> String {
        match self {
            Self::Podman => podman::FILE.into(),
            Self::Docker => docker::FILE.into(),
            Self::CriO => cri_o::FILE.into(),
            Self::Containerd => containerd::FILE.into(),
            Self::Rancher(rancher) => rancher.file(root),
        }
    }

    /// The command that makes the engine read its file again.
    pub fn restart(self) -> Option<&'static str> {
        match self {
            Self::Podman => None,
            Self::Docker => Some("systemctl reload docker"),
            Self::CriO => Some("systemctl restart crio"),
            Self::Containerd => Some("systemctl restart containerd"),
            // Servers and agents have different units.
            Self::Rancher(Rancher::K3s) => Some("systemctl try-restart 'k3s*.service'"),
            Self::Rancher(Rancher::Rke2) => Some("systemctl try-restart 'rke2-*.service'"),
        }
    }

    /// The other files that the engine takes settings from.
    pub fn other_files(self, root: &Root) -> Vec<String> {
        let mut files = match self {
            Self::Podman => podman::files(root),
            Self::Docker => Vec::new(),
            Self::CriO => cri_o::files(root),
            Self::Containerd => containerd::imported_files(root),
            Self::Rancher(rancher) => rancher.drop_ins(root),
        };
        let own = self.file(root);
        files.retain(|file| *file != own);
        files
    }

    pub fn is_found(self, root: &Root) -> bool {
        let has_program = root.program(self.program()).is_some();
        match self {
            Self::Rancher(rancher) => rancher.is_found(root),
            // A containerd that belongs to Docker runs no pods.
            Self::Containerd if containerd::has_cri_off(root) => false,
            // The snap does not read the file.
            Self::Docker if docker::has_snap(root) => has_program,
            _ => has_program || root.path(self.file(root)).exists(),
        }
    }

    /// Whether the engine is a containerd that could run pods, but is here only for Docker.
    pub fn serves_only_docker(self, root: &Root) -> bool {
        let has_kubelet =
            root.program("kubelet").is_some() || root.path("/etc/kubernetes").exists();
        self == Self::Containerd
            && Self::Docker.is_found(root)
            && !has_kubelet
            && !matches!(self.wiring(root), Ok(Some(_)))
    }

    /// The engine's file, changed from `current` so that it uses the programs in `folder`.
    pub fn wired(self, root: &Root, current: &str, folder: &str) -> Result<Wired> {
        match self {
            Self::Podman => podman::wired(root),
            Self::Docker => docker::wired(root, current, folder),
            Self::CriO => cri_o::wired(root, current, folder),
            Self::Containerd => containerd::wired(root, current, folder),
            Self::Rancher(rancher) => rancher.wired(root, current, folder),
        }
    }

    /// The engine's file without tfgpu. `None` if nothing else is in it.
    pub fn unwired(self, root: &Root, current: &str) -> Result<Option<String>> {
        match self {
            Self::Podman => Ok(None),
            Self::CriO => cri_o::unwired(root),
            // A file that does not name tfgpu is left as it is, even if it cannot be parsed.
            _ if !current.contains(RUNTIME_NAME) => Ok(Some(current.to_owned())),
            Self::Docker => docker::unwired(root, current).map(Some),
            Self::Containerd => containerd::unwired(root, current).map(Some),
            Self::Rancher(_) => Ok(Rancher::unwired(current)),
        }
    }

    /// One of `other_files` without its choice of tfgpu as the default runtime, which would keep the
    /// engine from starting once tfgpu is gone. `None` if it makes no such choice.
    pub fn without_default(self, root: &Root, file: &str) -> Result<Option<String>> {
        match self {
            Self::Podman => podman::without_default(root, file),
            Self::Docker => Ok(None),
            Self::CriO => cri_o::without_default(root, file),
            Self::Containerd => containerd::without_default(root, file, &Written::read(root)?),
            Self::Rancher(rancher) => {
                containerd::without_default(root, file, &rancher.written(root)?)
            }
        }
    }

    /// The tfgpu program that the engine's settings name, whoever wrote them.
    pub fn wiring(self, root: &Root) -> Result<Option<String>> {
        match self {
            Self::Podman => podman::wiring(root),
            Self::Docker => docker::wiring(root),
            Self::CriO => cri_o::wiring(root),
            Self::Containerd => Ok(Written::read(root)?.wiring()),
            Self::Rancher(rancher) => Ok(rancher.written(root)?.wiring()),
        }
    }

    /// The default runtime's settings that tfgpu's runtime lacks or contradicts.
    pub fn differences(self, root: &Root) -> Result<Vec<String>> {
        match self {
            Self::Podman | Self::Docker => Ok(Vec::new()),
            Self::CriO => cri_o::differences(root),
            Self::Containerd => Ok(Written::read(root)?.differences(root)),
            Self::Rancher(rancher) => Ok(rancher.written(root)?.differences(root)),
        }
    }

    /// The program, or else the name, of the runtime that the engine uses unless told otherwise.
    pub fn default_runtime(self, root: &Root) -> Result<String> {
        match self {
            Self::Podman => podman::default_runtime(root),
            Self::Docker => docker::default_runtime(root),
            Self::CriO => cri_o::default_runtime(root),
            Self::Containerd => Ok(Written::read(root)?.default_runtime()),
            Self::Rancher(rancher) => Ok(rancher.written(root)?.default_runtime()),
        }
    }

    /// The IDs of the engine's running containers that were created through the wrapper, with a lease
    /// or without. Podman's are left out, because they carry on with the real runtime.
    pub fn wrapped_containers(self) -> Vec<String> {
        let states: &[&str] = match self {
            Self::Podman => return Vec::new(),
            Self::CriO => return containers::ids_in(cri_o::STATE),
            Self::Docker => &["/run/containerd", "/run/docker/containerd/daemon"],
            Self::Containerd => &["/run/containerd"],
            Self::Rancher(_) => &["/run/k3s/containerd"],
        };
        let tasks = states
            .iter()
            .flat_map(|state| containers::wrapped_tasks(state));
        let own = tasks.filter(|task| self.uses_runtime_root(&task.runtime_root));
        own.map(|task| task.id).collect()
    }

    /// Whether the engine gives its runtimes this `--root`, which under containerd ends in a namespace.
    fn uses_runtime_root(self, root: &Path) -> bool {
        match self {
            Self::Docker => Manager::of_runtime_root(Some(root)) == Manager::Docker,
            Self::Containerd | Self::Rancher(_) => root.ends_with("k8s.io"),
            Self::Podman | Self::CriO => false,
        }
    }

    /// Whether the lease could be that of one of its containers.
    pub fn may_have_started(self, lease: &Lease) -> bool {
        let state = lease.runtime_root.as_deref();
        match self {
            Self::Podman => matches!(
                lease.holder(),
                Holder::Container(Manager::Podman) | Holder::Service(_)
            ),
            Self::CriO => {
                lease.holder() == Holder::Pod && !Self::Containerd.may_have_started(lease)
            }
            Self::Docker | Self::Containerd | Self::Rancher(_) => {
                state.is_some_and(|root| self.uses_runtime_root(root.as_ref()))
            }
        }
    }
}
