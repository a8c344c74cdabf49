//! The name that a person gave a container.
//!
//! No spec has it, so it is read from the engine's own files. A failure costs only the name.

use crate::host::files;
use crate::host::logging::OrLog;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::path::Path;

const MAX_BYTES: u64 = 4 << 20;
const DOCKER_ID_LENGTH: usize = 64;

/// `hostname` is the source of the container's `/etc/hostname`, as `…/containers/ID/hostname`.
pub fn docker(hostname: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Container {
        #[serde(rename = "Name")]
        name: String,
    }
    let folder = Path::new(hostname.strip_suffix("/hostname")?);
    if !folder.parent()?.ends_with("containers") || folder.file_name()?.len() != DOCKER_ID_LENGTH {
        return None;
    }
    let container: Container = read(&folder.join("config.v2.json"))?;
    Some(container.name.trim_start_matches('/').to_owned())
}

/// `bundle` is `…/DRIVER-containers/ID/userdata`.
pub fn podman(bundle: &Path, id: &str) -> Option<String> {
    if !bundle.ends_with(format!("{id}/userdata")) {
        return None;
    }
    let store = bundle.ancestors().nth(2)?;
    name_in_list(&store.join("volatile-containers.json"), id)
        .or_else(|| name_in_list(&store.join("containers.json"), id))
}

fn name_in_list(list: &Path, id: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Container {
        id: String,
        #[serde(default)]
        names: Vec<String>,
    }
    let containers: Vec<Container> = read(list)?;
    let container = containers
        .into_iter()
        .find(|container| container.id == id)?;
    container.names.into_iter().next()
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let doing = format_args!("read a container's name in {}", path.display());
    // The path comes from the spec, so it could be a link or a FIFO.
    if !path.symlink_metadata().or_log(doing)?.is_file() {
        return None;
    }
    let bytes = files::read_at_most(path, MAX_BYTES).or_log(doing)?;
    serde_json::from_slice(&bytes).or_log(doing)
}
