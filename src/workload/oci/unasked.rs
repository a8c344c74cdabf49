//! How a container would reach GPUs although it asks tfgpu for none.

use super::Spec;
use super::devices::gpu_minor;
use super::json::text;
use super::toolkit::VISIBLE_DEVICES;
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub enum Reached {
    /// The minor numbers of the nodes that the engine has given the container.
    Nodes(BTreeSet<u32>),
    /// The indices or UUIDs that the container asks NVIDIA's toolkit for.
    Named(Vec<String>),
    All,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unasked {
    pub reached: Reached,
    /// What the user would have to take out, for messages.
    pub route: &'static str,
}

impl Spec {
    /// `has_nvidias_runtime` says whether NVIDIA's runtime will read the spec after tfgpu.
    pub fn unasked_gpus(&self, has_nvidias_runtime: bool) -> Option<Unasked> {
        if let Some(minors) = self.gpu_nodes() {
            return Some(Unasked {
                reached: Reached::Nodes(minors),
                route: "--gpus, --device or CDI",
            });
        }
        let has_hook = self.has_toolkits_hook();
        if has_nvidias_runtime && let Some(reached) = named(self.cdi_gpus()) {
            return Some(Unasked {
                reached,
                route: "a CDI annotation",
            });
        }
        let reached = named(self.toolkits_gpus())?;
        // Every CUDA image says "all". That does nothing unless the toolkit is there to act on it.
        if reached == Reached::All && !has_hook && !has_nvidias_runtime {
            return None;
        }
        let route = if has_hook { "--gpus" } else { VISIBLE_DEVICES };
        Some(Unasked { reached, route })
    }

    fn gpu_nodes(&self) -> Option<BTreeSet<u32>> {
        let minors: BTreeSet<u32> = self.device_paths().filter_map(gpu_minor).collect();
        // A privileged container has every node of the host, whether or not it wants a GPU.
        if minors.is_empty() || (self.is_privileged() && !self.mounts_libcuda()) {
            return None;
        }
        Some(minors)
    }

    /// No field of a spec says so, but these two go together in every engine.
    fn is_privileged(&self) -> bool {
        self.can_mount() && self.items("/linux/maskedPaths").is_empty()
    }

    fn mounts_libcuda(&self) -> bool {
        let mut mounts = self.items("/mounts").iter();
        mounts.any(|mount| text(mount, "destination").contains("/libcuda.so"))
    }
}

/// `None` if the names give no GPU.
fn named(mut names: Vec<String>) -> Option<Reached> {
    if names.iter().any(|name| name == "all") {
        return Some(Reached::All);
    }
    names.retain(|name| !["", "none", "void"].contains(&name.as_str()));
    names.sort();
    names.dedup();
    if names.is_empty() {
        return None;
    }
    Some(Reached::Named(names))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn reached(spec: &Value, has_nvidias_runtime: bool) -> Option<Reached> {
        let unasked = Spec(spec.clone()).unasked_gpus(has_nvidias_runtime)?;
        Some(unasked.reached)
    }

    #[test]
    fn what_a_spec_reaches_depends_on_who_will_read_it() {
        let env = |entries: &[&str]| json!({"process": {"env": entries}});
        let hooked = |value: &str| {
            json!({
                "process": {"env": ["NVIDIA_VISIBLE_DEVICES=all", format!("NVIDIA_VISIBLE_DEVICES={value}")]},
                "hooks": {"prestart": [{"path": "/usr/bin/nvidia-container-runtime-hook"}]},
            })
        };
        let mounted = json!({"mounts": [{"destination": "/var/run/nvidia-container-devices/1"}]});
        let cdi = |device| json!({"annotations": {"cdi.k8s.io/x": device}});
        let all = Some(Reached::All);
        let one = Some(Reached::Named(vec!["1".into()]));
        for (spec, under_runc, under_nvidias) in [
            (env(&[]), &None, &None),
            (env(&["NVIDIA_VISIBLE_DEVICES=all"]), &None, &all),
            (env(&["NVIDIA_VISIBLE_DEVICES=1"]), &one, &one),
            (
                env(&["NVIDIA_VISIBLE_DEVICES=nvidia.com/gpu=1"]),
                &one,
                &one,
            ),
            (env(&["NVIDIA_VISIBLE_DEVICES="]), &None, &None),
            (env(&["CUDA_VERSION=8.0"]), &None, &all),
            (
                env(&["CUDA_VERSION=12.0", "NVIDIA_REQUIRE_CUDA=x"]),
                &None,
                &None,
            ),
            (env(&["DOCKER_RESOURCE_GPU=1"]), &one, &one),
            (hooked("all"), &all, &all),
            (hooked("1"), &one, &one),
            (hooked("none"), &None, &None),
            (hooked("void"), &None, &None),
            (mounted, &one, &one),
            (cdi("nvidia.com/gpu=1"), &None, &one),
            (cdi("intel.com/gpu=1"), &None, &None),
        ] {
            assert_eq!(&reached(&spec, false), under_runc, "{spec}");
            assert_eq!(&reached(&spec, true), under_nvidias, "{spec}");
        }
    }

    #[test]
    fn a_privileged_containers_nodes_count_only_with_the_driver() {
        let nodes = Some(Reached::Nodes([3].into()));
        let mut spec =
            json!({"linux": {"devices": [{"path": "/dev/nvidia3"}, {"path": "/dev/nvidiactl"}]}});
        assert_eq!(reached(&spec, false), nodes);
        spec["process"] = json!({"capabilities": {"bounding": ["CAP_SYS_ADMIN"]}});
        assert_eq!(reached(&spec, false), None);
        spec["mounts"] = json!([{"destination": "/usr/lib64/libcuda.so.550.1"}]);
        assert_eq!(reached(&spec, false), nodes);
    }
}
