//! The name that a person gave a container. No spec has it, so it is read from the engine's own
//! files, as a courtesy: a failure costs only the name.

use serde::{Deserialize, de::DeserializeOwned};
use std::path::Path;

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let regular = path.symlink_metadata().ok()?.is_file();
    serde_json::from_slice(
        &regular
            .then(|| crate::host::files::read_at_most(path, 4 << 20))?
            .ok()?,
    )
    .ok()
}

/// `hostname` is the source of the container's `/etc/hostname`: `…/containers/ID/hostname`.
pub fn docker(hostname: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Container {
        #[serde(rename = "Name")]
        name: String,
    }
    let folder = Path::new(hostname.strip_suffix("/hostname")?);
    let is_dockers = folder.parent()?.ends_with("containers") && folder.file_name()?.len() == 64;
    let container: Container = is_dockers.then(|| read(&folder.join("config.v2.json")))??;
    Some(container.name.trim_start_matches('/').to_owned())
}

/// `bundle` is `…/DRIVER-containers/ID/userdata`.
pub fn podman(bundle: &Path, id: &str) -> Option<String> {
    #[derive(Deserialize)]
    struct Container {
        id: String,
        #[serde(default)]
        names: Vec<String>,
    }
    let store = bundle
        .ancestors()
        .nth(2)
        .filter(|_| bundle.ends_with(format!("{id}/userdata")))?;
    ["volatile-containers.json", "containers.json"]
        .iter()
        .find_map(|list| {
            let containers: Vec<Container> = read(&store.join(list))?;
            containers
                .into_iter()
                .find(|container| container.id == id)?
                .names
                .into_iter()
                .next()
        })
}
