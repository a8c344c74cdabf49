//! The engines that come as snaps. `install` cannot configure them, so tfgpu only says what to do.

use super::containerd::Written;
use super::{Engine, Root, docker};
use crate::error::Error;
use strum::IntoStaticStr;

const MICROK8S_ARGUMENTS: &str = "/var/snap/microk8s/current/args";

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
pub enum Snap {
    #[strum(serialize = "snap-docker")]
    Docker,
    #[strum(serialize = "microk8s")]
    MicroK8s,
}

impl Snap {
    pub fn found(root: &Root) -> Vec<Self> {
        let all = [Self::Docker, Self::MicroK8s].into_iter();
        all.filter(|snap| snap.is_found(root)).collect()
    }

    pub fn is_found(self, root: &Root) -> bool {
        match self {
            Self::Docker => docker::has_snap(root),
            Self::MicroK8s => root.path(MICROK8S_ARGUMENTS).exists(),
        }
    }

    /// The engine that is inside the snap.
    pub fn engine(self) -> Engine {
        match self {
            Self::Docker => Engine::Docker,
            Self::MicroK8s => Engine::Containerd,
        }
    }

    /// The name of the snap's check in `doctor`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// What is left for the admin to do. `None` if nothing is.
    pub fn obstacle(self, root: &Root) -> Option<Error> {
        match self {
            Self::Docker => Some(
                Error::host("the Docker snap does not read /etc/docker, and its confinement does not let it run the host's programs")
                    .with_remedy("replace it with your distribution's or Docker's own package, and run tfgpu install docker"),
            ),
            Self::MicroK8s => microk8s_obstacle(root),
        }
    }
}

fn microk8s_obstacle(root: &Root) -> Option<Error> {
    let template = format!("{MICROK8S_ARGUMENTS}/containerd-template.toml");
    match Written::read_file(root, &template).map(|written| written.wiring()) {
        Ok(Some(program)) if root.program(&program).is_some() => return None,
        Ok(_) => {}
        Err(error) => return Some(error),
    }
    let summary = "MicroK8s has a containerd of its own, which lacks a working runtime tfgpu";
    let Some(wrapper) = root.find_program("tfgpu-runtime") else {
        return Some(Error::host(summary).with_remedy("run tfgpu install, and name no engine"));
    };
    Some(Error::host(summary).with_remedy(format!(
        "in {template}, copy the runtime runc as tfgpu, and give it pod_annotations = [\"tfgpu.*\"] and \
         options.BinaryName = \"{wrapper}\". Then run snap restart microk8s"
    )))
}
