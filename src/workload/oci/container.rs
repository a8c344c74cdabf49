//! Whether a container asks for a GPU, which is told without parsing all of its spec.

use super::{hooks, json, process};
use crate::error::{Error, Result};
use crate::model::gpu::GpuUuid;
use crate::model::lease::LeaseId;
use crate::model::request::{
    DEFAULT_CONTAINER, Key, Request, Settings, is_meant_for_tfgpu, variable,
};
use crate::text::excerpt;
use serde::Deserialize;
use serde_json::Value;
use std::borrow::Cow;
use std::collections::BTreeMap;

// Each pair is containerd's name for an annotation, and then CRI-O's.
const CONTAINER_TYPE: [&str; 2] = [
    "io.kubernetes.cri.container-type",
    "io.kubernetes.cri-o.ContainerType",
];
const CONTAINER_NAME: [&str; 2] = [
    "io.kubernetes.cri.container-name",
    "io.kubernetes.container.name",
];
pub(super) const POD_UID: [&str; 2] = ["io.kubernetes.cri.sandbox-uid", "io.kubernetes.pod.uid"];
const POD_NAME: [&str; 2] = ["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"];
const POD_NAMESPACE: [&str; 2] = [
    "io.kubernetes.cri.sandbox-namespace",
    "io.kubernetes.pod.namespace",
];

const AUTO_REMOVE: &str = "io.podman.annotations.autoremove";

/// A container that asks for a GPU.
#[derive(Clone, Debug)]
pub struct GpuContainer {
    pub request: Request,
    /// The container's `TFGPU_REQUEST`, if that is what names its owner.
    pub variable_with_owner: Option<String>,
    /// The container's name within its pod.
    pub name_in_pod: Option<String>,
    pub pod_uid: Option<String>,
    /// As `namespace/pod/container`.
    pub pod_path: Option<String>,
    /// The lease that tfgpu's hooks in the spec would bind.
    pub hooked_lease: Option<LeaseId>,
    pub has_cgroup: bool,
    /// Whether the container is Podman's, and was run with `--rm`.
    pub podman_removes_it: bool,
}

impl GpuContainer {
    /// `None` for a container that must pass through untouched.
    pub fn of(spec: &[u8]) -> Result<Option<Self>> {
        match Outline::parse(spec) {
            Ok(outline) => outline.gpu_container(),
            Err(error) if mentions_tfgpu(spec) => Err(error),
            // A strange spec that does not concern tfgpu is for the runtime to judge.
            Err(_) => Ok(None),
        }
    }

    /// For a container that the host has made a request for.
    pub fn with_request(spec: &[u8], request: Request) -> Result<Self> {
        Ok(Outline::parse(spec)?.asking_for(request))
    }

    /// The GPUs that the cluster's scheduler chose for the container.
    pub fn assigned_gpus(&self) -> Option<&[GpuUuid]> {
        self.request
            .assigned
            .as_ref()?
            .gpus_of(self.name_in_pod.as_ref()?)
    }
}

/// As `GpuContainer::pod_path`, even for a spec whose request is invalid.
pub fn pod_path(spec: &[u8]) -> Option<String> {
    Outline::parse(spec).ok()?.pod_path()
}

/// Whether the spec is that of the container that only holds a pod's namespaces.
pub fn is_sandbox(spec: &[u8]) -> bool {
    Outline::parse(spec).is_ok_and(|outline| outline.is_sandbox())
}

/// Looks for tfgpu's variable or one of its keys in a spec that cannot be parsed.
fn mentions_tfgpu(spec: &[u8]) -> bool {
    let mut pieces = spec.split(|byte| *byte == b'"').peekable();
    while let Some(piece) = pieces.next() {
        // A key is followed by a colon, unless the spec is cut off there.
        let after = pieces
            .peek()
            .map_or(&[][..], |after| after.trim_ascii_start());
        let is_key = after.is_empty() || after.starts_with(b":");
        let text = str::from_utf8(piece).unwrap_or_default();
        let is_variable = text
            .split_once('=')
            .is_some_and(|(name, _)| name == variable::NAME);
        if is_variable || (is_key && is_meant_for_tfgpu(text)) {
            return true;
        }
    }
    false
}

/// The few fields that are needed. The parser skips all others.
#[derive(Deserialize)]
struct Outline {
    annotations: Option<BTreeMap<String, Value>>,
    #[serde(default)]
    hooks: Value,
    linux: Option<Linux>,
    process: Option<Process>,
}

#[derive(Deserialize)]
struct Process {
    env: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Linux {
    #[serde(default, rename = "cgroupsPath")]
    cgroups_path: Value,
}

impl Outline {
    fn parse(spec: &[u8]) -> Result<Self> {
        json::check_value_count(spec)?;
        serde_json::from_slice(spec).map_err(json::invalid)
    }

    /// The value of the first of these annotations that is there.
    fn annotation(&self, names: &[&str]) -> Option<&str> {
        let annotations = self.annotations.as_ref()?;
        names
            .iter()
            .find_map(|name| annotations.get(*name)?.as_str())
    }

    fn is_sandbox(&self) -> bool {
        self.annotation(&CONTAINER_TYPE) == Some("sandbox")
    }

    fn gpu_container(&self) -> Result<Option<GpuContainer>> {
        if self.is_sandbox() {
            return Ok(None);
        }
        let annotated = self.annotated()?;
        let variable = self.variable(&annotated);
        let names_owner = annotated.get(Key::User).is_some();
        let Some(request) = Request::with_variable(annotated, variable)? else {
            return Ok(None);
        };
        if !self.is_covered_by(&request)? {
            return Ok(None);
        }
        if self.annotation(&POD_UID).is_some() {
            request.check_suits_pod()?;
        }
        let mut container = self.asking_for(request);
        if container.request.user.is_some() && !names_owner {
            container.variable_with_owner = Some(variable.to_owned());
        }
        Ok(Some(container))
    }

    fn asking_for(&self, request: Request) -> GpuContainer {
        let cgroup = self
            .linux
            .as_ref()
            .and_then(|linux| linux.cgroups_path.as_str());
        GpuContainer {
            request,
            variable_with_owner: None,
            name_in_pod: self.annotation(&CONTAINER_NAME).map(String::from),
            pod_uid: self.annotation(&POD_UID).map(String::from),
            pod_path: self.pod_path(),
            hooked_lease: hooks::lease_in(&self.hooks),
            has_cgroup: cgroup.is_some_and(|path| !path.is_empty()),
            podman_removes_it: self.annotation(&[AUTO_REMOVE]) == Some("TRUE"),
        }
    }

    fn annotated(&self) -> Result<Settings> {
        let annotations = self.annotations.iter().flatten();
        let own = annotations.filter(|(name, _)| is_meant_for_tfgpu(name));
        Settings::from_annotations(own.map(|(name, value)| (name, as_text(value))))
    }

    /// The container's `TFGPU_REQUEST`, or an empty text where that does not count. A pod's scheduler sees
    /// only the annotations, and `tfgpu run` has written the whole request into them.
    fn variable(&self, annotated: &Settings) -> &str {
        if self.annotation(&POD_UID).is_some() || annotated.get(Key::Lease).is_some() {
            return "";
        }
        let env = self
            .process
            .as_ref()
            .and_then(|process| process.env.as_ref());
        env.and_then(|env| process::current_value(env, variable::NAME))
            .unwrap_or_default()
    }

    /// A pod's annotations reach all of its containers, but the request may be for only some.
    fn is_covered_by(&self, request: &Request) -> Result<bool> {
        let Some(name) = self.annotation(&CONTAINER_NAME) else {
            if request.containers.is_empty() {
                return Ok(true);
            }
            return Err(Error::request(format!(
                "tfgpu.containers={} needs a Kubernetes pod, and the engine gave this container no name",
                excerpt(&request.containers.join(","))
            ))
            .with_remedy("leave it out"));
        };
        let default = self.annotation(&[DEFAULT_CONTAINER]);
        if !request.covers(name, default) {
            return Ok(false);
        }
        // A container that joined the pod later, as with `kubectl debug`, must not take a second share.
        if let Some(assigned) = &request.assigned {
            return Ok(assigned.gpus_of(name).is_some());
        }
        let is_named = default.is_some() || !request.containers.is_empty();
        Ok(is_named || !is_named_by_kubectl_debug(name))
    }

    fn pod_path(&self) -> Option<String> {
        let namespace = self.annotation(&POD_NAMESPACE)?;
        let pod = self.annotation(&POD_NAME)?;
        let container = self.annotation(&CONTAINER_NAME)?;
        Some(format!("{namespace}/{pod}/{container}"))
    }
}

/// The runtime is not told which containers are ephemeral, so a name like `debugger-x7k2p` is the only sign.
fn is_named_by_kubectl_debug(name: &str) -> bool {
    const RANDOM_LENGTH: usize = 5;
    const RANDOM_ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";
    let Some(random) = name.strip_prefix("debugger-") else {
        return false;
    };
    random.len() == RANDOM_LENGTH && random.chars().all(|c| RANDOM_ALPHABET.contains(c))
}

/// A spec that was written by hand may have a bare number as an annotation's value.
fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn asks(annotations: Value) -> bool {
        let spec = json!({"annotations": annotations}).to_string();
        GpuContainer::of(spec.as_bytes()).unwrap().is_some()
    }

    #[test]
    fn only_the_containers_that_a_request_covers_ask_for_a_gpu() {
        let name = CONTAINER_NAME[0];
        for (annotations, expected) in [
            (json!({"tfgpu.count": 1}), true),
            (json!({"other": "1"}), false),
            (
                json!({"tfgpu.count": "1", CONTAINER_TYPE[1]: "sandbox"}),
                false,
            ),
            (
                json!({"tfgpu.count": "1", name: "main", DEFAULT_CONTAINER: "main"}),
                true,
            ),
            (
                json!({"tfgpu.count": "1", name: "logs", DEFAULT_CONTAINER: "main"}),
                false,
            ),
            (
                json!({"tfgpu.count": "1", name: "logs", "tfgpu.containers": "main"}),
                false,
            ),
            (
                json!({"tfgpu.count": "1", name: "debug", "tfgpu.assigned": "main=GPU-a"}),
                false,
            ),
        ] {
            assert_eq!(asks(annotations.clone()), expected, "{annotations}");
        }
    }

    #[test]
    fn the_variable_fills_in_what_the_annotations_leave_open() {
        for (annotations, expected) in [
            (json!({}), Some("memory=8G count=2 for ann")),
            (
                json!({"tfgpu.fraction": "0.5"}),
                Some("fraction=0.5 count=2 for ann"),
            ),
            (
                json!({"tfgpu.count": "1", "tfgpu.user": "bob"}),
                Some("memory=8G count=1 for bob"),
            ),
            (
                json!({"tfgpu.count": "1", "tfgpu.lease": "x"}),
                Some("count=1 for "),
            ),
            (
                json!({"tfgpu.count": "1", POD_UID[0]: "1"}),
                Some("count=1 for "),
            ),
            (json!({POD_UID[1]: "1"}), None),
        ] {
            let env = [
                "TFGPU_REQUEST=broken",
                "TFGPU_REQUEST=memory=8G count=2 user=ann",
            ];
            let spec = json!({"annotations": annotations, "process": {"env": env}}).to_string();
            let asked = GpuContainer::of(spec.as_bytes()).unwrap().map(
                |GpuContainer { request, .. }| {
                    format!(
                        "{} for {}",
                        request.summary(),
                        request.user.unwrap_or_default()
                    )
                },
            );
            assert_eq!(asked.as_deref(), expected, "{annotations}");
        }
    }

    #[test]
    fn a_debugger_gets_a_share_only_if_the_pod_names_it() {
        for (name, key, value, expected) in [
            ("debugger-x7k2p", "other", "", false),
            ("debugger-agent", "other", "", true),
            ("debugger-x7k2p", "tfgpu.containers", "debugger-x7k2p", true),
            ("debugger-x7k2p", DEFAULT_CONTAINER, "debugger-x7k2p", true),
            (
                "debugger-x7k2p",
                "tfgpu.assigned",
                "debugger-x7k2p=GPU-a",
                true,
            ),
        ] {
            let annotations = json!({"tfgpu.count": "1", CONTAINER_NAME[0]: name, key: value});
            assert_eq!(asks(annotations), expected, "{name} with {key}");
        }
    }

    #[test]
    fn a_broken_spec_is_refused_only_if_it_has_a_key_of_tfgpus() {
        for (spec, is_refused) in [
            (r#"{"annotations": {"a""#, false),
            (
                r#"{"hostname": "tfgpu.example.com", "annotations": {"a""#,
                false,
            ),
            (r#"{"annotations": {"tfgpu.count""#, true),
            (r#"{"annotations": {" TFGPU.count" : "1", "#, true),
        ] {
            let asks = GpuContainer::of(spec.as_bytes()).map(|container| container.is_some());
            assert_eq!(
                asks.ok(),
                if is_refused { None } else { Some(false) },
                "{spec}"
            );
        }
    }
}
