//! Whether a container asks for a GPU, told without reading all of its spec.

use crate::error::{Error, Result};
use crate::ledger::LeaseId;
use crate::model::request;
use crate::model::request::Request;
use crate::text::excerpt;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;

const CONTAINER_TYPE: [&str; 2] = [
    "io.kubernetes.cri.container-type",
    "io.kubernetes.cri-o.ContainerType",
];
const CONTAINER_NAME: [&str; 2] = [
    "io.kubernetes.cri.container-name",
    "io.kubernetes.container.name",
];
const POD_UID: [&str; 2] = ["io.kubernetes.cri.sandbox-uid", "io.kubernetes.pod.uid"];
const POD_NAME: [&str; 2] = ["io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name"];
const POD_NAMESPACE: [&str; 2] = [
    "io.kubernetes.cri.sandbox-namespace",
    "io.kubernetes.pod.namespace",
];
pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// Everything else in the spec is skipped unread, however large or strange.
#[derive(Deserialize)]
struct Annotated {
    annotations: Option<BTreeMap<String, Value>>,
    #[serde(default)]
    hooks: Value,
    linux: Option<Linux>,
}

#[derive(Deserialize)]
struct Linux {
    #[serde(default, rename = "cgroupsPath")]
    cgroups_path: Value,
}

/// A container that asks for a GPU.
#[derive(Clone, Debug)]
pub struct Subject {
    pub request: Request,
    /// Its name within its pod.
    pub container: Option<String>,
    pub pod_uid: Option<String>,
    /// `namespace/pod/container`
    pub pod_path: Option<String>,
    /// The lease that an earlier pass through tfgpu took.
    pub lease: Option<LeaseId>,
    pub has_cgroup: bool,
}

impl Subject {
    /// `None` for a container that must pass through untouched.
    pub fn of(spec: &[u8]) -> Result<Option<Self>> {
        let Annotated {
            annotations,
            hooks,
            linux,
        } = match serde_json::from_slice(spec) {
            Ok(spec) => spec,
            // What does not concern us is the runtime's to reject.
            Err(_)
                if !spec
                    .windows(7)
                    .any(|text| text.eq_ignore_ascii_case(b"\"tfgpu.")) =>
            {
                return Ok(None);
            }
            Err(error) => return Err(super::invalid(error)),
        };
        let annotations = annotations.unwrap_or_default();
        let text = |keys: &[&str]| keys.iter().find_map(|key| annotations.get(*key)?.as_str());
        if text(&CONTAINER_TYPE) == Some("sandbox") {
            return Ok(None);
        }
        let ours = annotations
            .iter()
            .filter(|(key, _)| request::own_key(key).is_some());
        // A spec written by hand may hold a bare number.
        let pairs = ours.map(|(key, value)| {
            (
                key,
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
            )
        });
        let Some(request) = Request::from_annotations(pairs)? else {
            return Ok(None);
        };
        let container = text(&CONTAINER_NAME);
        match container {
            Some(name) if !request.covers(name, text(&[DEFAULT_CONTAINER])) => return Ok(None),
            // One that joined the pod after it was scheduled, as `kubectl debug` adds.
            Some(name)
                if request.typed.contains_key("assigned") && request.assigned(name).is_none() =>
            {
                return Ok(None);
            }
            None if !request.containers.is_empty() => {
                return Err(Error::request(format!(
                    "tfgpu.containers={} needs a Kubernetes pod, and the engine gave this container no name: leave it out",
                    excerpt(&request.containers.join(","))
                )));
            }
            _ => {}
        }
        let path = || {
            Some(format!(
                "{}/{}/{}",
                text(&POD_NAMESPACE)?,
                text(&POD_NAME)?,
                container?
            ))
        };
        let (pod_path, pod_uid) = (path(), text(&POD_UID).map(str::to_owned));
        let has_cgroup = linux.is_some_and(|linux| {
            linux
                .cgroups_path
                .as_str()
                .is_some_and(|path| !path.is_empty())
        });
        let lease = super::hooks::lease_in(&hooks);
        Ok(Some(Self {
            request,
            container: container.map(str::to_owned),
            pod_uid,
            pod_path,
            lease,
            has_cgroup,
        }))
    }
}
