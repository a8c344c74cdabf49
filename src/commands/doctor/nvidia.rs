//! Checks of whatever else hands out the host's GPUs.

use super::Checks;
use super::engines::Examined;
use crate::engines::{Root, cri_o, is_nvidias, podman, wrapped};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::model::rules::Unannotated;

/// NVIDIA's own tools hand out the same GPUs, and know nothing of the ledger.
pub fn check(checks: &mut Checks, config: &Config, root: &Root, engines: &[Examined]) {
    if let Some(socket) = nvidias_file(root, "/var/lib/kubelet/device-plugins", ".sock") {
        return checks.fail(
            "nvidia",
            format!("NVIDIA's device plugin ({socket}) hands out the same GPUs"),
            "keep the plugin off this node, or tfgpu cordon its GPUs",
        );
    }
    let registered = root.list("/var/lib/kubelet/plugins_registry", ".sock");
    if let Some(socket) = registered
        .iter()
        .find(|path| path.contains("/gpu.nvidia.com"))
    {
        return checks.fail(
            "nvidia",
            format!("NVIDIA's DRA driver ({socket}) hands out the same GPUs"),
            "keep the driver off this node, or tfgpu cordon its GPUs",
        );
    }
    if let Some(remedy) = engines
        .iter()
        .find_map(|found| against_nvidias_runtime(found, config))
    {
        let detail = "NVIDIA's runtime is the default, and gives every CUDA image all GPUs";
        return checks.fail("nvidia", detail, remedy);
    }
    if let Some(hook) = nvidias_hook(root) {
        return checks.fail(
            "nvidia",
            "NVIDIA's hook gives every CUDA image all GPUs",
            format!("remove {hook}"),
        );
    }
    if has_nvidias_toolkit(root) && config.unannotated != Unannotated::Allow {
        return checks.pass(
            "nvidia",
            "its toolkit is installed, and the config key unannotated covers that",
        );
    }
    if has_nvidias_toolkit(root) {
        return checks.warn(
            "nvidia",
            "its toolkit is installed: what --gpus or CDI hands out counts only once it is in use",
            "ask with tfgpu's annotations instead, and set unannotated in the config file",
        );
    }
    checks.pass(
        "nvidia",
        "none of its toolkit, device plugin and DRA driver is here",
    );
}

/// The first file in `folder` that has "nvidia" in its name.
fn nvidias_file(root: &Root, folder: &str, suffix: &str) -> Option<String> {
    let mut files = root.list(folder, suffix).into_iter();
    files.find(|path| path.trim_start_matches(folder).contains("nvidia"))
}

/// The remedy, if NVIDIA's runtime is the engine's default and nothing stands in its way.
fn against_nvidias_runtime(found: &Examined, config: &Config) -> Option<String> {
    let runtime = found
        .default_runtimes()
        .find(|runtime| is_nvidias(runtime))?;
    if !wrapped::is_wrapper(runtime) {
        let engine = found.engine.name();
        return Some(format!(
            "make runc or tfgpu the default runtime of {engine}"
        ));
    }
    if config.unannotated != Unannotated::Allow {
        return None;
    }
    Some("set unannotated to \"refuse\" or \"whole\" in the config file".into())
}

fn nvidias_hook(root: &Root) -> Option<String> {
    [podman::hooks_in_force(root), cri_o::hooks_in_force(root)]
        .into_iter()
        .flat_map(|folders| {
            folders
                .or_log("read an engine's hooks_dir")
                .unwrap_or_default()
        })
        .find_map(|folder| nvidias_file(root, &folder, ".json"))
}

fn has_nvidias_toolkit(root: &Root) -> bool {
    let mut cdi_folders = ["/etc/cdi", "/run/cdi"].into_iter();
    root.program("nvidia-container-runtime-hook").is_some()
        || cdi_folders.any(|folder| nvidias_file(root, folder, "").is_some())
}
