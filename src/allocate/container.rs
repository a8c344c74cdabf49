//! From a spec that asks for a GPU to a spec that has one.

use super::outcome::{self, Refused};
use super::workload::Bundle;
use super::{Allocator, Applicant, Reservation, Started, owner};
use crate::engines::containers::{self, DockerFolder, DockerSettings, PodmanRecord};
use crate::engines::image_env;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::model::lease::{Lease, Restart, State};
use crate::state::reader::Reader;
use crate::workload::oci::{self, GpuContainer, Spec};
use log::debug;
use serde_json::Value;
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
}

/// Gives a container its GPUs, and has `deliver` hand the edited spec on. If that fails, the room
/// is given back. `container` is an error if the spec's request is invalid, which is logged too.
pub fn serve(
    config: &Config,
    input: &[u8],
    container: Result<GpuContainer>,
    origin: Origin,
    deliver: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let served = match &container {
        Ok(container) => try_serve(config, input, container, origin.clone(), deliver),
        Err(error) => Err(error.clone()),
    };
    served.inspect_err(|error| {
        let refused = refused(input, container.as_ref().ok(), &origin);
        outcome::log_refusal(config, &refused, error);
    })
}

/// `container` is `None` if its request could not be read.
fn refused<'a>(input: &[u8], container: Option<&'a GpuContainer>, origin: &Origin) -> Refused<'a> {
    let owner = container.and_then(|container| owner::of_container(container).ok()?);
    let name = oci::pod_path(input)
        .or_else(|| Some(engines_name(&Spec::parse(input).ok()?, origin)))
        .or_else(|| origin.container.clone());
    Refused {
        uid: owner.unwrap_or(Identity::current().uid()),
        request: container.map(|container| &container.request),
        ..Refused::new(&name.unwrap_or_default())
    }
}

fn try_serve(
    config: &Config,
    input: &[u8],
    container: &GpuContainer,
    origin: Origin,
    deliver: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let allocator = Allocator::new(Reader::new(config)?)?;
    if allocator.has_just_served(container) {
        debug!("the spec was served on its way here, and passes unchanged");
        return deliver(input);
    }
    let (spec, reservation) = allocator.start_container(input, container, origin)?;
    deliver(&spec.to_bytes())?;
    outcome::log_grant(config, &reservation);
    reservation.keep();
    Ok(())
}

impl Allocator<'_> {
    /// Serves a spec that tfgpu has written itself, and that no engine will start.
    pub fn start_own_container(&self, spec: &Value, origin: Origin) -> Result<(Spec, Reservation)> {
        let input = spec.to_string().into_bytes();
        let container = GpuContainer::of(&input)?;
        let container =
            container.ok_or_else(|| Error::host("tfgpu's own spec asks for nothing"))?;
        let origin = Origin {
            is_own: true,
            ..origin
        };
        self.start_container(&input, &container, origin)
    }

    fn start_container(
        &self,
        input: &[u8],
        container: &GpuContainer,
        origin: Origin,
    ) -> Result<(Spec, Reservation)> {
        let mut spec = Spec::parse(input)?;
        spec.undo_edits();
        spec.remove_cdis_driver()?;
        let root = origin.bundle.join(spec.root());
        owner::check_was_typed(container, || images_env(&spec, &origin))?;
        let particulars = Particulars::read(container, &spec, origin, self.config());
        let handed_over = self.handed_over(container);
        let bundle = Bundle {
            spec: &spec,
            root: &root,
        };
        let applicant =
            Applicant::container(self.config(), container, bundle, particulars, handed_over)?;
        let Started { reservation, edits } = self.start(&applicant)?;
        spec.apply(&edits)?;
        Ok((spec, reservation))
    }

    /// Under Podman, a spec can pass through both the hook and the wrapper.
    fn has_just_served(&self, container: &GpuContainer) -> bool {
        let lease = container
            .lease
            .as_ref()
            .and_then(|id| self.reader.ledger.own(id));
        lease.is_some_and(|lease| lease.state == State::Pending)
    }

    /// The room that `tfgpu run` took for this very request. When the container restarts, it is gone.
    fn handed_over(&self, container: &GpuContainer) -> Option<Lease> {
        // A pod's author is not a user of the node, and must not take over anyone's room there.
        if container.pod_uid.is_some() {
            return None;
        }
        let entry = self
            .reader
            .ledger
            .living(container.request.handover.as_ref()?)?;
        // Whoever can have root start a container, as under Docker, could do anything else too.
        let may_take = entry.own || Identity::current().is_root();
        let is_same_request = entry.lease.request == container.request.lease_record();
        if !may_take || !entry.lease.awaits_handover() || !is_same_request {
            return None;
        }
        Some(entry.lease)
    }
}

/// Which container this is, as far as can be told before it is created.
pub(super) struct Particulars {
    pub name: String,
    pub origin: Origin,
    pub restart: Option<Restart>,
}

impl Particulars {
    fn read(container: &GpuContainer, spec: &Spec, mut origin: Origin, config: &Config) -> Self {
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
            restart: restart_of(container, &settings.unwrap_or_default(), config),
        }
    }
}

fn docker_folder(spec: &Spec, origin: &Origin) -> Option<DockerFolder> {
    DockerFolder::find(
        spec.source_of("/etc/hostname")?,
        origin.container.as_deref(),
    )
}

/// What the container's engine calls it, or else its host name.
fn engines_name(spec: &Spec, origin: &Origin) -> String {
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

fn images_env(spec: &Spec, origin: &Origin) -> Option<Vec<String>> {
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
