//! The driver's files and nodes for Vulkan, EGL and OptiX.

use super::{Driver, resolve};
use crate::host::files::{self, under};
use crate::host::logging::OrLog;
use crate::model::driver::{DeviceNode, GraphicsFiles, HostFile, MANIFEST_FOLDERS, Manifest};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Where a host may keep manifests. Of two with one name, the first is used.
const HOST_PREFIXES: [&str; 4] = [
    "/etc",
    "/usr/local/share",
    "/usr/share",
    "/run/opengl-driver/share",
];
const MAX_MANIFEST_BYTES: u64 = 64 << 10;
const OPTIX_WEIGHTS: &str = "/usr/share/nvidia/nvoptix.bin";
const MODESET: &str = "/dev/nvidia-modeset";

impl Driver {
    /// A headless driver has none of them.
    pub fn graphics_files(&self) -> GraphicsFiles {
        let mut manifests: Vec<Manifest> = Vec::new();
        for (folder, prefix) in MANIFEST_FOLDERS {
            let mut seen = BTreeSet::new();
            for (name, source) in self.manifests_in(folder) {
                if seen.insert(name.clone())
                    && let Some(text) = read_manifest(&source)
                {
                    let path = format!("{prefix}/{folder}/{name}");
                    manifests.push(Manifest { path, text });
                }
            }
        }
        GraphicsFiles {
            manifests,
            optix: self.optix_weights(),
        }
    }

    /// Each of NVIDIA's manifests, with the name that it gets in a container.
    fn manifests_in(&self, folder: &str) -> Vec<(String, PathBuf)> {
        let mut found = Vec::new();
        for prefix in HOST_PREFIXES {
            for entry in files::list(&under(&self.root, format!("{prefix}/{folder}"))) {
                let name = entry.file_name().to_string_lossy().into_owned();
                if let Some(given_name) = manifest_name(&name)
                    && let Some(source) = resolve(&self.root, &format!("{prefix}/{folder}/{name}"))
                {
                    found.push((given_name, source));
                }
            }
        }
        found
    }

    fn optix_weights(&self) -> Option<HostFile> {
        let beside_libraries = self.library_folder().join("nvoptix.bin");
        let source = match resolve(&self.root, OPTIX_WEIGHTS) {
            Some(source) => source,
            None if beside_libraries.is_file() => beside_libraries,
            None => return None,
        };
        Some(HostFile {
            source,
            name: OPTIX_WEIGHTS.into(),
        })
    }

    /// Has `nvidia-modprobe` make the node if that is missing. Headless drawing can do without it.
    pub fn modeset_node(&self, timeout: Duration) -> Option<DeviceNode> {
        self.make_node(MODESET, "-m", timeout);
        self.node(MODESET)
    }

    /// The nodes in `/dev/dri` of the GPU at this PCI address. There are none unless `nvidia-drm` is loaded.
    pub fn drm_nodes(&self, pci: &str) -> Vec<DeviceNode> {
        let listed = self
            .kernel_folder("/sys/bus/pci/devices")
            .join(pci)
            .join("drm");
        let mut paths: Vec<String> = files::list(&listed)
            .iter()
            .map(|entry| format!("/dev/dri/{}", entry.file_name().to_string_lossy()))
            .collect();
        paths.sort();
        paths.extend(["card", "render"].map(|kind| format!("/dev/dri/by-path/pci-{pci}-{kind}")));
        paths.iter().filter_map(|path| self.node(path)).collect()
    }
}

/// `None` unless the file is one of NVIDIA's for this architecture. RPMs put the architecture in the name.
fn manifest_name(file_name: &str) -> Option<String> {
    let stem = file_name.strip_suffix(".json")?;
    let (stem, architecture) = stem
        .split_once('.')
        .unwrap_or((stem, std::env::consts::ARCH));
    if !stem.contains("nvidia") || stem.ends_with("_vksc") || architecture != std::env::consts::ARCH
    {
        return None;
    }
    Some(format!("{stem}.json"))
}

fn read_manifest(path: &Path) -> Option<String> {
    let doing = &format!("read {}", path.display());
    let bytes = files::read_at_most(path, MAX_MANIFEST_BYTES).or_log(doing)?;
    let mut manifest: Value = serde_json::from_slice(&bytes).or_log(doing)?;
    name_libraries_by_soname(&mut manifest);
    Some(manifest.to_string())
}

/// A path of the host's would lead nowhere in a container.
fn name_libraries_by_soname(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            if let Some(Value::String(path)) = fields.get_mut("library_path")
                && let Some((_, name)) = path.rsplit_once('/')
            {
                *path = name.to_owned();
            }
            fields.values_mut().for_each(name_libraries_by_soname);
        }
        Value::Array(items) => items.iter_mut().for_each(name_libraries_by_soname),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_nvidias_manifests_for_this_architecture_are_given() {
        let of_rpm = format!("nvidia_icd.{}.json", std::env::consts::ARCH);
        for (file_name, expected) in [
            ("10_nvidia.json", Some("10_nvidia.json")),
            (&of_rpm, Some("nvidia_icd.json")),
            ("nvidia_icd.i686.json", None),
            ("nvidia_icd_vksc.json", None),
            ("nvidia_icd.json.dpkg-old", None),
            ("50_mesa.json", None),
        ] {
            assert_eq!(manifest_name(file_name).as_deref(), expected, "{file_name}");
        }
    }

    #[test]
    fn a_librarys_path_is_cut_to_its_name() {
        let mut manifest = json!({"layers": [{"library_path": "/usr/lib64/libGLX_nvidia.so.0"}]});
        name_libraries_by_soname(&mut manifest);
        assert_eq!(manifest["layers"][0]["library_path"], "libGLX_nvidia.so.0");
    }
}
