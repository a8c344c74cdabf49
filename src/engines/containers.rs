//! What an engine's own files say about a container, which its spec does not.
//!
//! A failure to read them never stops a container.

use super::{docker, wrapped};
use crate::host::files;
use crate::host::logging::OrLog;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 4 << 20;
const ID_LENGTH: usize = 64;

/// Whether `id` has the form of Docker's and Podman's IDs.
pub fn is_engines_id(id: &str) -> bool {
    id.len() == ID_LENGTH && id.bytes().all(|c| c.is_ascii_hexdigit())
}

/// The containers that have their state in this directory.
pub fn ids_in(folder: &str) -> Vec<String> {
    let entries = files::list(folder.as_ref()).into_iter();
    let names = entries.flat_map(|entry| entry.file_name().into_string());
    // crun keeps a cache there too.
    names.filter(|name| !name.starts_with('.')).collect()
}

/// A container that containerd runs.
pub struct Task {
    pub id: String,
    /// The `--root` that its runtime is given. It is only the namespace where containerd has the default.
    pub runtime_root: PathBuf,
}

/// The tasks whose shim has noted the wrapper as their runtime. `state` is containerd's own directory.
pub fn wrapped_tasks(state: &str) -> Vec<Task> {
    let all = format!("{state}/io.containerd.runtime.v2.task");
    let mut tasks = Vec::new();
    for namespace in ids_in(&all) {
        for id in ids_in(&format!("{all}/{namespace}")) {
            let file = format!("{all}/{namespace}/{id}/options.json");
            let options: serde_json::Value = read(file.as_ref()).unwrap_or_default();
            let program = options["binary_name"].as_str().unwrap_or_default();
            if wrapped::is_wrapper(program) || docker::is_wrappers_script(program) {
                let above = Path::new(options["root"].as_str().unwrap_or_default());
                let runtime_root = above.join(&namespace);
                tasks.push(Task { id, runtime_root });
            }
        }
    }
    tasks
}

/// The directory in which Docker keeps a container's settings.
pub struct DockerFolder(pub(super) PathBuf);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct DockerSettings {
    pub auto_remove: bool,
    restart_policy: RestartPolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct RestartPolicy {
    name: String,
}

impl DockerSettings {
    pub fn has_restart_policy(&self) -> bool {
        !["", "no"].contains(&self.restart_policy.name.as_str())
    }
}

impl DockerFolder {
    /// `hostname` is the source of the container's `/etc/hostname`, as `…/containers/ID/hostname`.
    /// That is another container's if the two share a network, so `id` is used where it is known.
    pub fn find(hostname: &str, id: Option<&str>) -> Option<Self> {
        let folder = Path::new(hostname.strip_suffix("/hostname")?);
        if !folder.parent()?.ends_with("containers") || folder.file_name()?.len() != ID_LENGTH {
            return None;
        }
        match id {
            Some(id) if is_engines_id(id) => Some(Self(folder.with_file_name(id))),
            _ => Some(Self(folder.to_owned())),
        }
    }

    pub fn name(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Container {
            #[serde(rename = "Name")]
            name: String,
        }
        let container: Container = read(&self.0.join("config.v2.json"))?;
        Some(container.name.trim_start_matches('/').to_owned())
    }

    pub fn settings(&self) -> Option<DockerSettings> {
        read(&self.0.join("hostconfig.json"))
    }
}

/// Podman's hook is not told the container's ID. `marker` is the source of its `/run/.containerenv`,
/// as `…/ID/userdata/.containerenv`.
pub fn podman_id(marker: &str) -> Option<&str> {
    let (_, id) = marker
        .strip_suffix("/userdata/.containerenv")?
        .rsplit_once('/')?;
    Some(id)
}

/// What Podman's storage says about a container.
#[derive(Deserialize)]
pub struct PodmanRecord {
    id: String,
    #[serde(default)]
    names: Vec<String>,
    /// The image's ID. It is empty under `--rootfs`.
    #[serde(default)]
    pub(super) image: String,
    /// The directory `…/DRIVER-containers`.
    #[serde(skip)]
    pub(super) store: PathBuf,
}

impl PodmanRecord {
    /// `bundle` is `…/DRIVER-containers/ID/userdata`.
    pub fn of_bundle(bundle: &Path, id: &str) -> Option<Self> {
        if !bundle.ends_with(format!("{id}/userdata")) {
            return None;
        }
        let store = bundle.ancestors().nth(2)?.to_owned();
        let lists = ["volatile-containers.json", "containers.json"].into_iter();
        let mut records = lists
            .filter_map(|list| read::<Vec<Self>>(&store.join(list)))
            .flatten();
        let record = records.find(|record| record.id == id)?;
        Some(Self { store, ..record })
    }

    /// Finds the record before the bundle is known. `path` is anywhere in Podman's storage, and
    /// `marker` is as for `podman_id`.
    pub fn near(path: &Path, marker: &str) -> Option<Self> {
        let id = podman_id(marker)?;
        let store_name = Path::new(marker).ancestors().nth(3)?.file_name()?;
        let bundle = path
            .ancestors()
            .map(|folder| folder.join(store_name).join(id).join("userdata"))
            .find(|bundle| bundle.is_dir())?;
        Self::of_bundle(&bundle, id)
    }

    pub fn name(self) -> Option<String> {
        self.names.into_iter().next()
    }
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let doing = &format!("read a container's settings in {}", path.display());
    // The path comes from the spec, so it could be a link or a FIFO.
    if !path.symlink_metadata().or_log(doing)?.is_file() {
        return None;
    }
    let bytes = files::read_at_most(path, MAX_BYTES).or_log(doing)?;
    serde_json::from_slice(&bytes).or_log(doing)
}
