//! What is known of a container before it is created, from its spec and from its engine's own files.

use crate::engines::containers::{self, DockerFolder, DockerSettings, PodmanRecord};
use crate::engines::{image_env, services};
use crate::host::config::Config;
use crate::model::holder::{Service, Unit};
use crate::model::lease::Restart;
use crate::workload::oci::{GpuContainer, Spec};
use std::path::{Path, PathBuf};

/// A file that Podman mounts in every container.
const PODMAN_MARKER: &str = "/run/.containerenv";

/// What the hook or the wrapper knows, and the spec does not say.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// A process that outlives the container's creation. If it ends first, the creation has failed.
    pub creator: Option<u32>,
    pub runtime_root: Option<String>,
    /// The container's ID.
    pub container: Option<String>,
    /// The directory that a relative root starts from.
    pub bundle: PathBuf,
    /// Whether tfgpu has written the spec itself, and no engine will start it.
    pub is_own: bool,
    /// Whether the caller binds the lease and releases it itself.
    pub needs_no_hooks: bool,
}

/// Which container this is, as far as can be told before it is created.
pub struct Particulars {
    pub name: String,
    pub origin: Origin,
    pub restart: Option<Restart>,
    /// The systemd service that runs it.
    pub service: Option<Service>,
}

impl Particulars {
    pub fn read(
        container: &GpuContainer,
        spec: &Spec,
        mut origin: Origin,
        config: &Config,
    ) -> Self {
        if origin.container.is_none() {
            let marker = spec.source_of(PODMAN_MARKER);
            origin.container = marker.and_then(containers::podman_id).map(String::from);
        }
        let name = match &container.pod_path {
            Some(path) => path.clone(),
            None => engines_name(spec, &origin),
        };
        let settings = docker_folder(spec, &origin).and_then(|folder| folder.settings());
        Self {
            name,
            origin,
            service: service_of(spec),
            restart: restart_of(container, &settings.unwrap_or_default(), config),
        }
    }
}

fn service_of(spec: &Spec) -> Option<Service> {
    if let Some(unit) = Unit::around(spec.cgroups_path()) {
        return Some(unit.into());
    }
    spec.source_of(PODMAN_MARKER)?;
    services::around_podman()
}

fn docker_folder(spec: &Spec, origin: &Origin) -> Option<DockerFolder> {
    DockerFolder::find(
        spec.source_of("/etc/hostname")?,
        origin.container.as_deref(),
    )
}

/// What the container's engine calls it, or else its host name.
pub fn engines_name(spec: &Spec, origin: &Origin) -> String {
    docker_folder(spec, origin)
        .and_then(|folder| folder.name())
        .or_else(|| podman_record(spec, origin)?.name())
        .unwrap_or_else(|| spec.hostname().to_owned())
}

fn podman_record(spec: &Spec, origin: &Origin) -> Option<PodmanRecord> {
    let marker = spec.source_of(PODMAN_MARKER)?;
    // The hook knows no bundle. With `--rootfs` the root is outside Podman's storage, and with `--ipc host`
    // the last is.
    let in_storage = [
        origin.bundle.to_str(),
        Some(spec.root()),
        spec.source_of("/dev/shm"),
    ];
    let mut paths = in_storage.into_iter().flatten();
    paths.find_map(|path| PodmanRecord::near(Path::new(path), marker))
}

pub fn images_env(spec: &Spec, origin: &Origin) -> Option<Vec<String>> {
    match docker_folder(spec, origin) {
        Some(folder) => image_env::under_docker(&folder),
        None => image_env::under_podman(&podman_record(spec, origin)?),
    }
}

/// `None` for a container whose room is free for everyone as soon as it stops.
fn restart_of(
    container: &GpuContainer,
    docker: &DockerSettings,
    config: &Config,
) -> Option<Restart> {
    if container.podman_removes_it || docker.auto_remove || config.restart_grace.is_zero() {
        return None;
    }
    Some(Restart {
        grace_ms: config.restart_grace.as_millis().try_into().ok()?,
        backs_off: docker.has_restart_policy(),
    })
}
