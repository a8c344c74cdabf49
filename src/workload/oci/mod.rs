//! A container's OCI spec.
//!
//! The spec stays a `serde_json::Value`, with its order and its numbers kept. `oci-spec` types only
//! the fragments that tfgpu reads and adds, because a round trip through it drops unknown fields.

mod cdi;
mod container;
mod devices;
mod hooks;
mod json;
mod mounts;
mod process;
#[cfg(test)]
mod tests;
mod toolkit;
mod unasked;

pub use super::edits::{DeviceEdits, Hooks};
pub use super::facts::DeviceFacts;
pub use container::{GpuContainer, is_sandbox, pod_path};
pub use hooks::Binding;
pub use json::{MAX_BYTES, check_value_count, too_large};
pub use mounts::MountedLease;
pub use process::apply_env_for_exec;
pub use unasked::{Reached, Unasked};

use super::{ContainerFacts, Edits, Env, MOUNT_POINT};
use crate::error::Result;
use json::{invalid, text};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec(Value);

impl Spec {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let root = json::parse(bytes)?;
        if !root["process"].is_object() {
            return Err(invalid("it has no process"));
        }
        Ok(Self(root))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        // A `Value` always serializes.
        serde_json::to_vec(&self.0).unwrap_or_default()
    }

    /// The items of the array at a JSON pointer. Anything else has none.
    pub fn items(&self, pointer: &str) -> &[Value] {
        match self.0.pointer(pointer) {
            Some(Value::Array(items)) => items,
            _ => &[],
        }
    }

    /// Keeps some of an array's items. An absent array stays absent.
    fn retain(&mut self, pointer: &str, keep: impl FnMut(&Value) -> bool) {
        if let Some(Value::Array(items)) = self.0.pointer_mut(pointer) {
            items.retain(keep);
        }
    }

    pub fn hostname(&self) -> &str {
        text(&self.0, "hostname")
    }

    pub fn cgroups_path(&self) -> &str {
        text(&self.0["linux"], "cgroupsPath")
    }

    /// The path of the container's root file system.
    pub fn root(&self) -> &str {
        text(&self.0["root"], "path")
    }

    pub fn facts(&self, devices: DeviceFacts) -> ContainerFacts {
        let mounts = self.items("/mounts").iter();
        let mounted: Vec<PathBuf> = mounts
            .map(|mount| text(mount, "destination").into())
            .collect();
        let selinux_label = match text(&self.0["linux"], "mountLabel") {
            "" => None,
            label => Some(label.to_owned()),
        };
        ContainerFacts {
            confined: self.is_confined(devices),
            is_pod: container::POD_UID
                .iter()
                .any(|name| self.0["annotations"][name].is_string()),
            has_user_namespace: self.has_user_namespace(),
            shares_mount_point: self.would_reach_host(MOUNT_POINT),
            can_mount: self.can_mount(),
            mounted,
            env: self.env(),
            selinux_label,
        }
    }

    pub fn env(&self) -> BTreeMap<String, String> {
        let entries = self.items("/process/env").iter();
        let variables = entries.filter_map(|entry| entry.as_str()?.split_once('='));
        variables
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect()
    }

    pub fn has_edits(&self) -> bool {
        let mut mounts = self.items("/mounts").iter();
        mounts.any(|mount| {
            MountedLease::of(text(mount, "source"), text(mount, "destination")).is_some()
        })
    }

    /// Takes out the edits of an earlier start, which a reused bundle still has.
    pub fn undo_edits(&mut self) {
        if !self.has_edits() {
            return;
        }
        self.take_own_hooks();
        self.remove_own_mounts();
        process::remove_own_search_paths(&mut self.0["process"]);
    }

    pub fn apply_env(&mut self, env: &Env) -> Result<()> {
        process::apply_env(&mut self.0["process"], env)
    }

    pub fn apply(&mut self, edits: &Edits) -> Result<()> {
        self.apply_env(&edits.env)?;
        self.remove_requests_to_toolkit();
        self.remove_guard();
        self.replace_devices(&edits.devices)?;
        for bind in &edits.binds {
            self.add_bind(bind)?;
        }
        if let Some(hooks) = &edits.hooks {
            self.add_hooks(hooks)?;
        }
        Ok(())
    }
}
