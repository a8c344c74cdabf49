//! The engines that come as snaps. `install` cannot configure them, so tfgpu only says what to do.

use super::{Engine, Root};
use crate::error::Error;

const DOCKERS_SETTINGS: &str = "/var/snap/docker/current/config/daemon.json";
const MICROK8S_ARGUMENTS: &str = "/var/snap/microk8s/current/args";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Snap {
    Docker,
    MicroK8s,
}

impl Snap {
    pub fn found(root: &Root) -> Vec<Self> {
        let all = [Self::Docker, Self::MicroK8s].into_iter();
        all.filter(|snap| snap.is_found(root)).collect()
    }

    pub fn is_found(self, root: &Root) -> bool {
        match self {
            Self::Docker => root.path(DOCKERS_SETTINGS).exists(),
            Self::MicroK8s => root.path(MICROK8S_ARGUMENTS).exists(),
        }
    }

    /// The engine that is inside it.
    pub fn engine(self) -> Engine {
        match self {
            Self::Docker => Engine::Docker,
            Self::MicroK8s => Engine::Containerd,
        }
    }

    /// The name of its check in `doctor`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "snap-docker",
            Self::MicroK8s => "microk8s",
        }
    }

    /// What is left for the admin to do. `None` if nothing is.
    pub fn obstacle(self, root: &Root) -> Option<Error> {
        match self {
            Self::Docker => Some(
                Error::host("the Docker snap does not read /etc/docker, and its confinement keeps it from the host's programs")
                    .with_remedy("replace it with your distribution's or Docker's own package, and run tfgpu install docker"),
            ),
            Self::MicroK8s => microk8s_obstacle(root),
        }
    }
}

fn microk8s_obstacle(root: &Root) -> Option<Error> {
    let template = format!("{MICROK8S_ARGUMENTS}/containerd-template.toml");
    let text = match root.read(&template) {
        Ok(text) => text.unwrap_or_default(),
        Err(error) => return Some(error),
    };
    let mut settings = text.lines().filter(|line| !line.trim().starts_with('#'));
    if settings.any(|line| line.contains("tfgpu-runtime")) {
        return None;
    }
    Some(
        Error::host("MicroK8s has a containerd of its own, which lacks tfgpu's runtime").with_remedy(format!(
            "add the two tfgpu tables of packaging/containerd/config-v2.toml to {template}, and run snap restart microk8s"
        )),
    )
}
