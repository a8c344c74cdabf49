//! The two hooks that tfgpu adds to a spec.

use super::json::push;
use super::{Hooks, Spec};
use crate::error::Result;
use crate::model::lease::LeaseId;
use oci_spec::runtime::Hook;
use serde_json::{Value, json};

/// Each OCI stage, with the `tfgpu hook` command that runs at it.
const STAGES: [(&str, &str); 2] = [("createRuntime", "bind"), ("poststop", "release")];

/// What the hook `bind` would have done.
#[derive(Debug, PartialEq)]
pub struct Binding {
    pub lease: LeaseId,
    pub clears_limit: bool,
}

impl Hooks {
    pub const CLEAR_LIMIT: &str = "--clear-cap";

    fn hook(&self, command: &str) -> Hook {
        let start = ["tfgpu", "hook", command, "--lease", self.lease.as_str()].map(String::from);
        let mut hook = Hook::default();
        hook.set_path(self.program.clone())
            .set_args(Some([&start[..], &self.arguments].concat()))
            // With no env of its own, a hook would run as root with the image's.
            .set_env(Some(vec![format!("PATH={}", self.search_path)]))
            .set_timeout(Some(self.timeout_seconds));
        hook
    }
}

/// The lease that tfgpu's own hooks name, in a spec's `hooks`.
pub(super) fn lease_in(hooks: &Value) -> Option<LeaseId> {
    hooks["createRuntime"].as_array()?.iter().find_map(lease_of)
}

/// `None` for a hook that is not tfgpu's.
fn lease_of(hook: &Value) -> Option<LeaseId> {
    let arguments = &hook["args"];
    if arguments[0] != "tfgpu" || arguments[1] != "hook" || arguments[3] != "--lease" {
        return None;
    }
    LeaseId::parse(arguments[4].as_str()?)
}

impl Spec {
    /// `None` if the spec had none of tfgpu's hooks.
    pub fn take_own_hooks(&mut self) -> Option<Binding> {
        let binding = self.items("/hooks/createRuntime").iter().find_map(|hook| {
            Some(Binding {
                lease: lease_of(hook)?,
                clears_limit: hook["args"]
                    .as_array()?
                    .contains(&Hooks::CLEAR_LIMIT.into()),
            })
        });
        for (stage, _) in STAGES {
            self.retain(&format!("/hooks/{stage}"), |hook| lease_of(hook).is_none());
        }
        binding
    }

    /// The guard would only find that the spec has been served.
    pub(super) fn remove_guard(&mut self) {
        let guard = json!(["tfgpu", "hook", "guard"]);
        self.retain("/hooks/createRuntime", |hook| hook["args"] != guard);
    }

    pub(super) fn add_hooks(&mut self, hooks: &Hooks) -> Result<()> {
        for (stage, command) in STAGES {
            push(&mut self.0, &["hooks", stage], &hooks.hook(command))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::lease_id;

    #[test]
    fn tfgpus_hooks_are_added_and_taken_out_and_other_hooks_stay() {
        let other = json!({"path": "/usr/bin/other"});
        let mut spec = Spec(json!({"hooks": {"prestart": [other]}}));
        let hooks = Hooks {
            program: "/t".into(),
            lease: lease_id(),
            arguments: vec!["--clear-cap".into()],
            search_path: "/bin",
            timeout_seconds: 5,
        };
        spec.add_hooks(&hooks).unwrap();
        let own = |command| json!([{"path": "/t", "args": ["tfgpu", "hook", command, "--lease", lease_id(), "--clear-cap"], "env": ["PATH=/bin"], "timeout": 5}]);
        let expected =
            json!({"prestart": [other], "createRuntime": own("bind"), "poststop": own("release")});
        assert_eq!(spec.0["hooks"], expected);

        let binding = Binding {
            lease: lease_id(),
            clears_limit: true,
        };
        assert_eq!(spec.take_own_hooks(), Some(binding));
        assert_eq!(
            spec.0["hooks"],
            json!({"prestart": [other], "createRuntime": [], "poststop": []})
        );
    }
}
