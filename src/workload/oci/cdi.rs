//! Takes out the driver that an engine has added from NVIDIA's CDI file, as it does for `--gpus`.
//!
//! That driver would stand where the capping library must, and its hooks write into the image.

use super::Spec;
use super::json::text;
use super::mounts::has_option;
use crate::error::Result;
use crate::model::driver::{MANIFEST_FOLDERS, PROGRAMS, SOCKETS};
use crate::workload::facts::normalized;
use crate::workload::{Env, graphics};
use serde_json::Value;
use std::path::Path;

/// The toolkit gives each of its mounts these options, and Docker gives them to no volume.
const MOUNT_OPTIONS: [&str; 2] = ["nosuid", "nodev"];
const HOOK_PROGRAMS: [&str; 2] = ["nvidia-cdi-hook", "nvidia-ctk"];
/// The hooks read where libcuda is from this.
const HOOKS_VARIABLE: &str = "NVIDIA_CTK_LIBCUDA_DIR";

impl Spec {
    pub fn remove_cdis_driver(&mut self) -> Result<()> {
        self.retain("/hooks/createContainer", |hook| !is_cdis_hook(hook));
        let mounts = self.items("/mounts");
        // A CDI file can be older than the driver, so its own libcuda says which version it has.
        let Some(version) = mounts.iter().find_map(version_of_libcuda).map(String::from) else {
            return Ok(());
        };
        let could_draw = mounts.iter().filter_map(path_from_cdi).any(is_manifest);
        self.retain("/mounts", |mount| {
            !path_from_cdi(mount).is_some_and(|path| is_replaced(path, &version))
        });

        let mut env = Env {
            unset: vec![HOOKS_VARIABLE.into()],
            ..Env::default()
        };
        // CDI lets every container draw, whatever it asks for.
        if could_draw {
            env.set.push((graphics::CAPABILITIES.into(), "all".into()));
        }
        self.apply_env(&env)
    }
}

fn is_cdis_hook(hook: &Value) -> bool {
    let path = Path::new(text(hook, "path"));
    HOOK_PROGRAMS.iter().any(|name| path.ends_with(name))
}

/// The mount's destination, unless its options show that CDI did not add it.
fn path_from_cdi(mount: &Value) -> Option<&Path> {
    let mut options = MOUNT_OPTIONS.iter();
    if !options.all(|option| has_option(mount, &[option])) {
        return None;
    }
    Some(Path::new(text(mount, "destination")))
}

fn version_of_libcuda(mount: &Value) -> Option<&str> {
    let version = file_name(path_from_cdi(mount)?).strip_prefix("libcuda.so.");
    version.filter(|version| version.contains('.'))
}

/// Whether `path` is a file that tfgpu gives a container itself. The firmware and MPS's directory are not.
fn is_replaced(path: &Path, version: &str) -> bool {
    let name = file_name(path);
    let is_library = name.ends_with(&format!(".so.{version}"))
        || (name.starts_with("libnvidia-") && name.contains(".so"));
    let is_socket = SOCKETS
        .iter()
        .any(|socket| normalized(path) == Path::new(socket));
    is_library || is_socket || is_manifest(path) || PROGRAMS.contains(&name)
}

fn is_manifest(path: &Path) -> bool {
    let folder = path.parent().unwrap_or(path);
    let mut folders = MANIFEST_FOLDERS.iter();
    file_name(path).contains("nvidia") && folders.any(|(end, _)| folder.ends_with(end))
}

fn file_name(path: &Path) -> &str {
    let name = path.file_name().unwrap_or_default();
    name.to_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn from_cdi(path: &str) -> Value {
        json!({"source": path, "destination": path, "options": ["ro", "nosuid", "nodev", "rbind", "rprivate"]})
    }

    #[test]
    fn what_tfgpu_replaces_goes_and_every_other_mount_and_hook_stays() {
        let kept = [
            from_cdi("/lib/firmware/nvidia/550.1/gsp_ga10x.bin"),
            from_cdi("/usr/bin/nvidia-imex"),
            from_cdi("/usr/lib64/libibverbs.so.1.14"),
            from_cdi("/data/nvidia-results"),
            json!({"destination": "/mine/libcuda.so.550.1", "options": ["rbind", "ro"]}),
        ];
        let replaced = [
            "/usr/lib64/libcuda.so.550.1",
            "/usr/lib64/vdpau/libvdpau_nvidia.so.550.1",
            "/usr/lib64/libnvidia-egl-gbm.so.1.1.1",
            "/usr/bin/nvidia-smi",
            "/var/run/nvidia-persistenced/socket",
            "/etc/vulkan/icd.d/nvidia_icd.json",
        ];
        let other_hook = json!({"path": "/usr/bin/other"});
        let mut spec = Spec(json!({
            "process": {"env": ["NVIDIA_CTK_LIBCUDA_DIR=/usr/lib64", "NVIDIA_DRIVER_CAPABILITIES=compute"]},
            "mounts": ([&replaced.map(from_cdi)[..], &kept].concat()),
            "hooks": {"createContainer": [{"path": "/usr/bin/nvidia-cdi-hook"}, other_hook, {"path": "/usr/bin/nvidia-ctk"}]},
        }));
        spec.remove_cdis_driver().unwrap();
        let expected = json!({
            "process": {"env": ["NVIDIA_DRIVER_CAPABILITIES=all"]},
            "mounts": kept,
            "hooks": {"createContainer": [other_hook]},
        });
        assert_eq!(spec.0, expected);
    }

    #[test]
    fn a_spec_without_cdis_libcuda_stays_as_it_is() {
        let before = Spec(json!({"mounts": [from_cdi("/usr/bin/nvidia-smi")]}));
        let mut spec = before.clone();
        spec.remove_cdis_driver().unwrap();
        assert_eq!(spec, before);
    }
}
