//! The variables that a container's image sets. A spec does not tell those from the ones that were typed.
//!
//! The variables are read from the engine's files, because a daemon that is restarting its containers
//! answers no request. Each function gives `None` if the image's settings are not where they usually
//! are.

use super::containers::{DockerFolder, PodmanRecord, read};
use super::{Root, containerd, toml};
use crate::host::files;
use serde_json::Value;
use std::path::{Path, PathBuf};

const CONTAINERD_DATA: &str = "/var/lib/containerd";
const CONTAINERD_BLOBS: &str = "io.containerd.content.v1.content/blobs";

pub fn under_docker(folder: &DockerFolder) -> Option<Vec<String>> {
    let container: Value = read(&folder.0.join("config.v2.json"))?;
    let data = folder.0.ancestors().nth(2)?;
    let Some(manifest) = container["ImageManifest"]["digest"].as_str() else {
        let store = format!("image/{}/imagedb/content", container["Driver"].as_str()?);
        return env_in(&blob(&data.join(store), container["Image"].as_str()?)?);
    };
    // The image is in containerd's store, as is the default from Docker 29.
    let places = [data.join("containerd/daemon"), containerd_data()];
    places
        .iter()
        .find_map(|data| under_containerd(data, manifest))
}

fn under_containerd(data: &Path, manifest_digest: &str) -> Option<Vec<String>> {
    let store = data.join(CONTAINERD_BLOBS);
    let manifest = blob(&store, manifest_digest)?;
    env_in(&blob(&store, manifest["config"]["digest"].as_str()?)?)
}

pub fn under_podman(record: &PodmanRecord) -> Option<Vec<String>> {
    if record.image.is_empty() {
        return Some(Vec::new());
    }
    let driver = record.store.to_str()?.strip_suffix("-containers")?;
    let folder = Path::new(&format!("{driver}-images")).join(&record.image);
    // The settings are beside the manifests, under an encoded name.
    let mut documents = files::list(&folder)
        .into_iter()
        .filter_map(|file| read(&file.path()));
    documents.find_map(|document| env_in(&document))
}

fn containerd_data() -> PathBuf {
    let settings = Root::at("/".as_ref()).and_then(|root| root.toml(containerd::FILE));
    let configured = toml::string(toml::lookup(&settings.unwrap_or_default(), &["root"]));
    configured.unwrap_or(CONTAINERD_DATA.into()).into()
}

/// `digest` is like `sha256:HEX`.
fn blob(store: &Path, digest: &str) -> Option<Value> {
    read(&store.join(digest.replace(':', "/")))
}

/// `None` for a document that is not an image's settings.
fn env_in(image: &Value) -> Option<Vec<String>> {
    image.get("rootfs")?;
    let entries = image["config"]["Env"].as_array().into_iter().flatten();
    let entries = entries.filter_map(Value::as_str);
    Some(entries.map(String::from).collect())
}
