//! A container's OCI spec.
//!
//! It stays a `serde_json::Value` with its order and numbers kept. `oci-spec` types only the
//! fragments that we read and add, because a round trip through it drops what it does not know.

mod devices;
mod hooks;
mod subject;
#[cfg(test)]
mod tests;

pub use devices::Gpus;
pub use hooks::Hooks;
pub use subject::{DEFAULT_CONTAINER, Subject};

use super::{Edits, Env, MOUNT_POINT, Target};
use crate::error::{Error, Result};
use oci_spec::runtime::Mount;
use serde::Serialize;
use serde_json::{Map, Value};
use std::path::{Path, PathBuf};

pub const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec(Value);

fn invalid(why: impl std::fmt::Display) -> Error {
    Error::request(format!(
        "the container's spec is not valid ({why}): check what wrote its config.json"
    ))
}

pub fn too_large() -> Error {
    Error::request(format!(
        "the container's spec is over {}MiB: shorten its env and annotations",
        MAX_BYTES >> 20
    ))
}

/// A string field, or nothing.
fn text<'a>(value: &'a Value, key: &str) -> &'a str {
    value.get(key).and_then(Value::as_str).unwrap_or_default()
}

/// The array at `path`, made if it is absent.
fn array<'a>(root: &'a mut Value, path: &[&str]) -> Result<&'a mut Vec<Value>> {
    let wrong = || invalid(format_args!("{} has the wrong type", path.join(".")));
    let mut value = root;
    for key in path {
        if value.is_null() {
            *value = Map::new().into();
        }
        value = value
            .as_object_mut()
            .ok_or_else(wrong)?
            .entry(*key)
            .or_insert(Value::Null);
    }
    if value.is_null() {
        *value = Value::Array(Vec::new());
    }
    value.as_array_mut().ok_or_else(wrong)
}

fn fragment(typed: &impl Serialize) -> Result<Value> {
    serde_json::to_value(typed)
        .map_err(|error| Error::host(format!("cannot write a host path into the spec: {error}")))
}

/// Applies `env` to an OCI process.
pub fn apply_env(process: &mut Value, env: &Env) -> Result<()> {
    let entries = array(process, &["env"])?;
    let value_of = |entry: &Value, key: &str| {
        Some(
            entry
                .as_str()?
                .strip_prefix(key)?
                .strip_prefix('=')?
                .to_owned(),
        )
    };
    // Of duplicates, runtimes take the last.
    for (key, value) in
        env.changes(|key| entries.iter().rev().find_map(|entry| value_of(entry, key)))
    {
        entries.retain(|entry| value_of(entry, key).is_none());
        entries.extend(value.map(|value| format!("{key}={value}").into()));
    }
    Ok(())
}

impl Spec {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() as u64 > MAX_BYTES {
            return Err(too_large());
        }
        let root: Value = serde_json::from_slice(bytes).map_err(invalid)?;
        if root.get("process").is_some_and(Value::is_object) {
            Ok(Self(root))
        } else {
            Err(invalid("it has no process"))
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(32 << 10);
        let _ = serde_json::to_writer(&mut bytes, &self.0);
        bytes
    }

    pub fn items(&self, pointer: &str) -> &[Value] {
        self.0
            .pointer(pointer)
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    /// Keeps some of an array's items. An absent array stays absent.
    fn retain(&mut self, pointer: &str, keep: impl FnMut(&Value) -> bool) {
        if let Some(items) = self.0.pointer_mut(pointer).and_then(Value::as_array_mut) {
            items.retain(keep);
        }
    }

    pub fn hostname(&self) -> &str {
        text(&self.0, "hostname")
    }

    pub fn mount_label(&self) -> Option<&str> {
        self.0
            .pointer("/linux/mountLabel")?
            .as_str()
            .filter(|label| !label.is_empty())
    }

    pub fn source_of(&self, destination: &str) -> Option<&str> {
        let mount = self
            .items("/mounts")
            .iter()
            .find(|mount| text(mount, "destination") == destination)?;
        Some(text(mount, "source"))
    }

    pub fn target(&self, gpus: &Gpus) -> Target {
        let mounted: Vec<PathBuf> = self
            .items("/mounts")
            .iter()
            .map(|m| text(m, "destination").into())
            .collect();
        let cuda = format!("libcuda.so.{}", gpus.driver_version);
        Target {
            confined: self.is_confined(gpus),
            has_driver: mounted.iter().any(|at| at.ends_with(&cuda)),
            mounted,
        }
    }

    /// Takes out an earlier allocation's edits, as a reused bundle has them.
    pub fn undo_edits(&mut self) {
        if hooks::lease_in(&self.0["hooks"]).is_none() {
            return;
        }
        self.remove_own_hooks();
        let ours = |mount: &Value| Path::new(text(mount, "destination")).starts_with(MOUNT_POINT);
        let sources: Vec<Value> = self
            .items("/mounts")
            .iter()
            .filter(|m| ours(m))
            .map(|m| m["source"].clone())
            .collect();
        self.retain("/mounts", |mount| {
            let destination = text(mount, "destination");
            let extra = destination == crate::workload::SMI
                || crate::host::driver::SOCKETS.contains(&destination);
            !ours(mount) && !(is_own_bind(mount) && (extra || sources.contains(&mount["source"])))
        });
        let Some(entries) = self
            .0
            .pointer_mut("/process/env")
            .and_then(Value::as_array_mut)
        else {
            return;
        };
        entries.retain_mut(|entry| {
            let Some((key @ ("PYTHONPATH" | "LD_LIBRARY_PATH"), list)) =
                entry.as_str().and_then(|e| e.split_once('='))
            else {
                return true;
            };
            let kept: Vec<&str> = list
                .split(':')
                .filter(|at| !Path::new(at).starts_with(MOUNT_POINT))
                .collect();
            let any = !kept.is_empty();
            *entry = format!("{key}={}", kept.join(":")).into();
            any
        });
    }

    pub fn apply(&mut self, edits: &Edits, gpus: &Gpus, hooks: &Hooks) -> Result<()> {
        apply_env(&mut self.0["process"], &edits.env)?;
        self.replace_devices(&edits.nodes, gpus)?;
        for bind in &edits.binds {
            // Each propagation flag costs the runtime a mount call, and only the folder has mounts below it.
            let extra = [
                (!bind.executable).then_some("noexec"),
                (bind.destination == MOUNT_POINT).then_some("rprivate"),
            ];
            let options = &BIND_OPTIONS
                .into_iter()
                .chain(extra.into_iter().flatten())
                .collect::<Vec<_>>();
            self.bind(&bind.source, &bind.destination, options)?;
        }
        self.add_hooks(hooks)
    }

    fn bind(&mut self, source: &Path, destination: &str, options: &[&str]) -> Result<()> {
        let mut mount = Mount::default();
        mount
            .set_destination(destination.into())
            .set_typ(Some("bind".into()))
            .set_source(Some(source.into()));
        mount.set_options(Some(
            options.iter().map(|option| (*option).into()).collect(),
        ));
        array(&mut self.0, &["mounts"])?.push(fragment(&mount)?);
        Ok(())
    }
}

const BIND_OPTIONS: [&str; 4] = ["bind", "ro", "nosuid", "nodev"];

fn is_own_bind(mount: &Value) -> bool {
    mount["options"]
        .as_array()
        .and_then(|options| options.get(..4))
        .is_some_and(|first| first == BIND_OPTIONS)
}
