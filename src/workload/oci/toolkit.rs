//! The parts of a spec that have NVIDIA's container toolkit add GPUs.

use super::Spec;
use super::json::text;
use crate::text::join;
use crate::workload::facts::normalized;
use serde_json::Value;
use std::path::Path;

pub(super) const VISIBLE_DEVICES: &str = "NVIDIA_VISIBLE_DEVICES";
const HOOK_STAGES: [&str; 2] = ["/hooks/prestart", "/hooks/createRuntime"];
const HOOKS: [&str; 2] = ["nvidia-container-runtime-hook", "nvidia-container-toolkit"];
/// The GPU Operator puts `nvidia.` in front of this.
const CDI_ANNOTATION: &str = "cdi.k8s.io/";
/// The toolkit can be set to read a mount below this as a request.
const REQUEST_MOUNTS: &str = "/run/nvidia-container-devices";
/// NVIDIA's classes of CDI device that give no GPU.
const OTHER_CLASSES: [&str; 5] = ["gds", "gdrcopy", "mofed", "nvswitch", "imex-channel"];
/// The toolkit can be set to prefer Swarm's variables to `NVIDIA_VISIBLE_DEVICES`.
const SWARM_VARIABLE: &str = "DOCKER_RESOURCE_";

impl Spec {
    pub(super) fn has_toolkits_hook(&self) -> bool {
        let mut hooks = HOOK_STAGES.iter().flat_map(|stage| self.items(stage));
        hooks.any(is_toolkits_hook)
    }

    /// The names of the GPUs in the spec's CDI annotations.
    pub(super) fn cdi_gpus(&self) -> Vec<String> {
        let annotations = self.0["annotations"].as_object().into_iter().flatten();
        let lists = annotations.filter(|(key, _)| key.contains(CDI_ANNOTATION));
        gpu_names(lists.filter_map(|(_, devices)| devices.as_str()))
    }

    /// The names of the GPUs that the mounts or the env ask for, in the toolkit's order of precedence.
    pub(super) fn toolkits_gpus(&self) -> Vec<String> {
        let mounts = self.items("/mounts").iter();
        let mounted: Vec<String> = mounts.filter_map(requested_by_mount).collect();
        if !mounted.is_empty() {
            return gpu_names(mounted.iter().map(String::as_str));
        }
        let env = self.env();
        let swarms = env.keys().find(|name| is_swarm_variable(name));
        if let Some(devices) = env.get(swarms.map_or(VISIBLE_DEVICES, String::as_str)) {
            return gpu_names([devices.as_str()]);
        }
        // The toolkit gives every GPU to an image from before CUDA 9, which it knows by this.
        if env.contains_key("CUDA_VERSION") && !env.contains_key("NVIDIA_REQUIRE_CUDA") {
            return vec!["all".into()];
        }
        Vec::new()
    }

    /// The env is dealt with elsewhere: `NVIDIA_VISIBLE_DEVICES` is set to `void`.
    pub(super) fn remove_requests_to_toolkit(&mut self) {
        for stage in HOOK_STAGES {
            self.retain(stage, |hook| !is_toolkits_hook(hook));
        }
        self.retain("/mounts", |mount| requested_by_mount(mount).is_none());
        self.retain("/process/env", |entry| !is_swarm_request(entry));
        if let Some(Value::Object(annotations)) = self.0.get_mut("annotations") {
            annotations.retain(|key, value| !key.contains(CDI_ANNOTATION) || remove_gpus(value));
        }
    }
}

fn is_toolkits_hook(hook: &Value) -> bool {
    let path = Path::new(text(hook, "path"));
    HOOKS.iter().any(|name| path.ends_with(name))
}

/// The device that a mount asks for.
fn requested_by_mount(mount: &Value) -> Option<String> {
    let destination = normalized(text(mount, "destination").as_ref());
    let request = destination.strip_prefix(REQUEST_MOUNTS).ok()?;
    if request.starts_with("imex") {
        return None;
    }
    let device = request.strip_prefix("cdi").unwrap_or(request);
    Some(device.to_string_lossy().into_owned())
}

/// Each list has commas between its devices, which are bare names or CDI's `VENDOR/CLASS=NAME`.
fn gpu_names<'a>(lists: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let devices = lists.into_iter().flat_map(|list| list.split(','));
    devices
        .filter(|device| may_be_gpu(device))
        .filter_map(|device| device.rsplit(['=', '/']).next())
        .map(|name| name.trim().to_owned())
        .collect()
}

fn is_swarm_request(entry: &Value) -> bool {
    let (name, _) = entry
        .as_str()
        .and_then(|entry| entry.split_once('='))
        .unwrap_or_default();
    is_swarm_variable(name)
}

fn is_swarm_variable(name: &str) -> bool {
    name.starts_with(SWARM_VARIABLE) && name.contains("GPU")
}

/// Takes the GPUs out of a list of CDI devices, and returns whether any other device is left.
fn remove_gpus(devices: &mut Value) -> bool {
    let listed = devices.as_str().unwrap_or_default().split(',');
    let others = join(listed.filter(|device| !may_be_gpu(device)), ",");
    let any_is_left = !others.is_empty();
    *devices = others.into();
    any_is_left
}

/// A device is named `VENDOR/CLASS=NAME`. The toolkit takes any other name for one of NVIDIA's GPUs.
fn may_be_gpu(device: &str) -> bool {
    let kind = device
        .split_once('=')
        .and_then(|(kind, _)| kind.split_once('/'));
    match kind {
        Some((vendor, class)) if vendor.ends_with("nvidia.com") => !OTHER_CLASSES.contains(&class),
        // A site can give NVIDIA's GPUs a vendor name of its own.
        Some((vendor, class)) => class == "gpu" && !["amd.com", "intel.com"].contains(&vendor),
        None => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_way_to_ask_the_toolkit_for_a_gpu_goes_and_the_rest_stays() {
        let mount = |name| json!({"source": "/dev/null", "destination": format!("/var/run/nvidia-container-devices/{name}")});
        let mut spec = Spec(json!({
            "hooks": {"prestart": [{"path": "/usr/bin/nvidia-container-runtime-hook"}, {"path": "/other"}]},
            "mounts": [mount("all"), mount("cdi/nvidia.com/gpu=0"), mount("imex/0")],
            "process": {"env": ["DOCKER_RESOURCE_NVIDIA-GPU=all", "DOCKER_RESOURCE_SSD=1"]},
            "annotations": {
                "cdi.k8s.io/x": "nvidia.com/gpu=all",
                "cdi.k8s.io/bare": "all",
                "nvidia.cdi.k8s.io/y": "nvidia.com/mofed=all,management.nvidia.com/gpu=all,lab.org/gpu=0",
                "cdi.k8s.io/z": "intel.com/gpu=0,lab.org/fpga=1",
                "note": "nvidia.com/gpu=all",
            },
        }));
        spec.remove_requests_to_toolkit();
        let expected = json!({
            "hooks": {"prestart": [{"path": "/other"}]},
            "mounts": [mount("imex/0")],
            "process": {"env": ["DOCKER_RESOURCE_SSD=1"]},
            "annotations": {
                "nvidia.cdi.k8s.io/y": "nvidia.com/mofed=all",
                "cdi.k8s.io/z": "intel.com/gpu=0,lab.org/fpga=1",
                "note": "nvidia.com/gpu=all",
            },
        });
        assert_eq!(spec.0, expected);
    }
}
