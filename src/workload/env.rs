//! The env that a workload gets.

use super::{CONFIG_PROTO, CONFIG_PROTO_VARIABLE, FrameworkLimits, Numbering};
use crate::model::lease::{ID_VARIABLE, LeaseId};
use crate::model::request::visible;
use crate::text::shell_quote;
use serde::{Deserialize, Serialize};
use std::ffi::{OsStr, OsString};
use std::iter;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// This variable lists the UUIDs of the granted GPUs.
pub const GPUS_VARIABLE: &str = "TFGPU_GPUS";
/// A copy of the `CUDA_VISIBLE_DEVICES` that tfgpu gave a workload which could open other GPUs. Where it
/// is set, the library and the Python loader keep each program to the workload's own.
pub const SPELLINGS_VARIABLE: &str = "TFGPU_VISIBLE_DEVICES";
/// Whether TensorFlow takes memory only as it needs it.
pub const GROWTH_VARIABLE: &str = "TF_FORCE_GPU_ALLOW_GROWTH";
/// TensorFlow lets this variable override its fraction.
const OVERRIDES_FRACTION: &str = "TF_DEVICE_MIN_SYS_MEMORY_IN_MB";
const SIZE_VARIABLE: &str = "TFGPU_MEMORY_MIB";
const FRACTION_VARIABLE: &str = "TFGPU_FRACTION";
/// The variables that describe a lease, and that mean nothing outside it.
pub const LEASES_VARIABLES: [&str; 6] = [
    ID_VARIABLE,
    GPUS_VARIABLE,
    SPELLINGS_VARIABLE,
    SIZE_VARIABLE,
    FRACTION_VARIABLE,
    CONFIG_PROTO_VARIABLE,
];

/// The env is stored in the lease's directory, where an `exec` may read it after an upgrade. So its
/// format can only gain fields, and a missing field takes its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Env {
    pub set: Vec<(String, String)>,
    pub unset: Vec<String>,
    /// Each is a search path's variable, and the directories to put first in it.
    pub prepend: Vec<(String, String)>,
    /// As `prepend`, but the directories go last.
    pub append: Vec<(String, String)>,
    /// Variables that are set only where they have no value yet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub defaults: Vec<(String, String)>,
    /// The `CUDA_VISIBLE_DEVICES` that the engine gave the container, and so gives each `exec` that does
    /// not set its own. The list has one value or none. With no list the engine's value is unknown, so
    /// each `exec` gets all of the container's GPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engines_choice: Option<Vec<String>>,
}

impl Env {
    /// The workload sees its lease's directory at `seen_at`.
    pub fn new(
        id: &LeaseId,
        limits: &FrameworkLimits,
        numbering: Numbering,
        seen_at: &str,
    ) -> Self {
        let gpus = &limits.gpus;
        let uuids = Numbering::Uuids.spell(limits);
        let visible = numbering.spell(limits);
        // Where the GPUs differ, only the smallest number is safe on all of them.
        let share_mib = gpus.iter().map(|gpu| gpu.share.whole_mib()).min();
        let fraction = gpus.iter().map(|gpu| gpu.fraction).reduce(f64::min);
        let set = [
            (visible::VARIABLE, visible.clone()),
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()),
            ("NVIDIA_VISIBLE_DEVICES", "void".into()),
            (GROWTH_VARIABLE, limits.allow_growth.to_string()),
            (GPUS_VARIABLE, uuids),
            (SIZE_VARIABLE, share_mib.unwrap_or(0).to_string()),
            (FRACTION_VARIABLE, fraction.unwrap_or(0.0).to_string()),
            (CONFIG_PROTO_VARIABLE, format!("{seen_at}/{CONFIG_PROTO}")),
            (ID_VARIABLE, id.to_string()),
        ];
        let mut env = Self {
            set: set.map(|(key, value)| (key.to_owned(), value)).into(),
            unset: vec![OVERRIDES_FRACTION.into()],
            ..Self::default()
        };
        match numbering {
            Numbering::Confined => env.unset.push(SPELLINGS_VARIABLE.into()),
            Numbering::Hosts | Numbering::Uuids => {
                env.set.push((SPELLINGS_VARIABLE.into(), visible))
            }
        }
        env
    }

    pub fn value_of(&self, name: &str) -> Option<&str> {
        let (_, value) = self.set.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    /// The UUIDs of the workload's GPUs, and what `CUDA_VISIBLE_DEVICES` calls them.
    pub fn gpus(&self) -> Option<(&str, &str)> {
        self.value_of(GPUS_VARIABLE)
            .zip(self.value_of(visible::VARIABLE))
    }

    pub(super) fn note_engines_choice(&mut self, choice: Option<&str>) {
        self.engines_choice = Some(Vec::from_iter(choice.map(String::from)));
    }

    /// Lets an `exec` keep its own `CUDA_VISIBLE_DEVICES`, if that chooses among the container's GPUs.
    pub(super) fn keep_choice(&mut self, choice: &str) {
        let Some(engines) = &self.engines_choice else {
            return;
        };
        if engines.iter().any(|inherited| inherited == choice) {
            return;
        }
        let Some((uuids, spellings)) = self.gpus() else {
            return;
        };
        if let Some(narrowed) = visible::narrowed(choice, uuids, spellings) {
            self.set.retain(|(key, _)| key != visible::VARIABLE);
            self.set.push((visible::VARIABLE.into(), narrowed));
        }
    }

    /// Each variable with its new value, or with `None` to remove it. `current` gives a variable's
    /// present value. Applying the changes a second time changes nothing.
    pub fn changes<V: AsRef<OsStr>>(
        &self,
        current: impl Fn(&str) -> Option<V>,
    ) -> Vec<(&str, Option<OsString>)> {
        let old = |key: &str| current(key).map_or(OsString::new(), |old| old.as_ref().to_owned());
        let mut changes = Vec::new();
        for (key, value) in &self.set {
            changes.push((key.as_str(), Some(value.into())));
        }
        for (key, value) in &self.defaults {
            if old(key).is_empty() {
                changes.push((key.as_str(), Some(value.into())));
            }
        }
        for key in &self.unset {
            changes.push((key.as_str(), None));
        }
        for (key, folder) in &self.prepend {
            let old = old(key);
            let entries = iter::once(folder.as_bytes()).chain(entries_except(&old, folder));
            changes.push((key.as_str(), Some(search_path(entries))));
        }
        for (key, folder) in &self.append {
            let old = old(key);
            let entries = entries_except(&old, folder).chain([folder.as_bytes()]);
            changes.push((key.as_str(), Some(search_path(entries))));
        }
        changes
    }

    /// The same changes, for a POSIX shell to source.
    pub fn script(&self) -> String {
        let mut script = String::new();
        for (key, value) in &self.set {
            script += &format!("export {key}={}\n", shell_quote(value));
        }
        for (key, value) in &self.defaults {
            script += &format!(
                "[ -n \"${{{key}-}}\" ] || export {key}={}\n",
                shell_quote(value)
            );
        }
        for key in &self.unset {
            script += &format!("unset {key}\n");
        }
        // `${A:+x}` gives x only if A is not empty, so no stray colon is added.
        for (key, folder) in &self.prepend {
            script += &format!(
                "export {key}={}\"${{{key}:+:${key}}}\"\n",
                shell_quote(folder)
            );
        }
        for (key, folder) in &self.append {
            script += &format!(
                "export {key}=\"${{{key}:+${key}:}}\"{}\n",
                shell_quote(folder)
            );
        }
        script
    }
}

/// An empty search path has no entries, but an empty entry in one means the working directory.
fn entries_except<'a>(search_path: &'a OsStr, folders: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let entries = search_path.as_bytes().split(|byte| *byte == b':');
    entries.filter(move |entry| {
        !search_path.is_empty() && folders.split(':').all(|ours| ours.as_bytes() != *entry)
    })
}

fn search_path<'a>(entries: impl Iterator<Item = &'a [u8]>) -> OsString {
    let with_colons = entries.flat_map(|entry| b":".iter().chain(entry));
    OsString::from_vec(with_colons.skip(1).copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{lease_id, limits, uuid};

    #[test]
    fn a_search_path_gains_the_directory_once_and_keeps_its_other_entries() {
        let env = Env {
            prepend: vec![("FIRST".into(), "/t".into())],
            append: vec![("LAST".into(), "/t".into())],
            ..Env::default()
        };
        for (before, first, last) in [
            (None, "/t", "/t"),
            (Some(""), "/t", "/t"),
            (Some("/a:/t:/b"), "/t:/a:/b", "/a:/b:/t"),
            (Some(":/a"), "/t::/a", ":/a:/t"),
        ] {
            let expected = [("FIRST", Some(first.into())), ("LAST", Some(last.into()))];
            assert_eq!(env.changes(|_| before), expected, "{before:?}");
        }
    }

    #[test]
    fn a_default_leaves_the_users_value_alone() {
        let env = Env {
            defaults: vec![("KEY".into(), "ours".into())],
            ..Env::default()
        };
        assert_eq!(env.changes(|_| Some("theirs")), []);
        for before in [None, Some("")] {
            assert_eq!(env.changes(|_| before), [("KEY", Some("ours".into()))]);
        }
    }

    #[test]
    fn only_a_workload_that_could_open_other_gpus_has_its_numbers_translated() {
        let limits = limits("count=2", &[8000, 8000]);
        let uuids = format!("{},{}", uuid(0), uuid(1));
        for (numbering, visible, spellings) in [
            (Numbering::Confined, "0,1", None),
            (Numbering::Uuids, &uuids, Some(uuids.clone())),
        ] {
            let env = Env::new(&lease_id(), &limits, numbering, "/t");
            let changes = env.changes(|_| Some("old"));
            assert!(changes.contains(&("CUDA_VISIBLE_DEVICES", Some(visible.into()))));
            assert!(changes.contains(&(SPELLINGS_VARIABLE, spellings.map(OsString::from))));
        }
    }
}
