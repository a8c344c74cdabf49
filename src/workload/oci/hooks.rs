//! The two hooks that tfgpu adds to a spec, and NVIDIA's, which it removes.

use super::{Spec, array, fragment, text};
use crate::error::Result;
use crate::ledger::LeaseId;
use oci_spec::runtime::Hook;
use serde_json::Value;
use std::path::{Path, PathBuf};

const NVIDIA_HOOKS: [&str; 2] = ["nvidia-container-runtime-hook", "nvidia-container-toolkit"];
const STAGES: [(&str, &str); 2] = [("createRuntime", "bind"), ("poststop", "release")];

#[derive(Clone, Debug)]
pub struct Hooks {
    pub program: PathBuf,
    pub lease: LeaseId,
    /// For both hooks, so that neither needs the config file.
    pub arguments: Vec<String>,
    pub timeout_seconds: i64,
}

fn lease_of(hook: &Value) -> Option<LeaseId> {
    match hook.get("args")?.as_array()?.get(..5)? {
        [name, hook, _, flag, id] if name == "tfgpu" && hook == "hook" && flag == "--lease" => {
            LeaseId::parse(id.as_str()?)
        }
        _ => None,
    }
}

/// The lease that a spec's `hooks` name.
pub(super) fn lease_in(hooks: &Value) -> Option<LeaseId> {
    hooks["createRuntime"].as_array()?.iter().find_map(lease_of)
}

impl Spec {
    pub(super) fn remove_own_hooks(&mut self) {
        for (stage, _) in STAGES {
            self.retain(&format!("/hooks/{stage}"), |hook| lease_of(hook).is_none());
        }
    }

    pub(super) fn add_hooks(&mut self, hooks: &Hooks) -> Result<()> {
        for stage in ["/hooks/prestart", "/hooks/createRuntime"] {
            self.retain(stage, |hook| {
                !NVIDIA_HOOKS
                    .iter()
                    .any(|name| Path::new(text(hook, "path")).ends_with(name))
            });
        }
        for (stage, verb) in STAGES {
            let start =
                ["tfgpu", "hook", verb, "--lease", &hooks.lease.to_string()].map(str::to_owned);
            let mut hook = Hook::default();
            hook.set_path(hooks.program.clone())
                .set_timeout(Some(hooks.timeout_seconds));
            hook.set_args(Some(
                start
                    .into_iter()
                    .chain(hooks.arguments.iter().cloned())
                    .collect(),
            ));
            // With no env of its own, a hook would run as root with the image's.
            hook.set_env(Some(vec![format!(
                "PATH={}",
                crate::host::programs::SYSTEM_PATH
            )]));
            array(&mut self.0, &["hooks", stage])?.push(fragment(&hook)?);
        }
        Ok(())
    }
}
