//! Who must be asked to stop a container, so that it stays stopped.

use super::Engine;
use super::containers::is_engines_id;
use crate::model::lease::Lease;
use crate::text::{excerpt, shell_quote};

#[derive(Debug, PartialEq)]
pub enum Manager {
    /// The engine's program, whose `stop` overrides any restart policy.
    Engine(&'static str),
    /// Something above the engine would start the container again. `command` is the way to stop it.
    Restarter {
        name: &'static str,
        command: String,
    },
    Unknown,
}

impl Manager {
    /// It goes by what release 0.1.0 recorded too.
    pub fn of(lease: &Lease) -> Self {
        if lease.pod.is_some() {
            return Self::Restarter {
                name: "Kubernetes",
                command: "kubectl to delete the pod, or what owns it".into(),
            };
        }
        if let Some(command) = lease.cgroup.as_deref().and_then(stop_quadlet) {
            return Self::Restarter {
                name: "systemd",
                command,
            };
        }
        // This also keeps a forged ID from being taken for a flag.
        if !lease.container.as_deref().is_some_and(is_engines_id) {
            return Self::Unknown;
        }
        match &lease.runtime_root {
            Some(_) if Engine::Docker.may_have_started(lease) => Self::Engine("docker"),
            Some(_) => Self::Unknown,
            // Podman leaves the runtime its default root, and its hook is told of none.
            None => Self::Engine("podman"),
        }
    }
}

/// Quadlet runs a container in a cgroup just below its unit's.
fn stop_quadlet(cgroup: &str) -> Option<String> {
    let (above, _) = cgroup.split_once("/libpod-payload-")?;
    let (_, unit) = above.rsplit_once('/')?;
    if !unit.ends_with(".service") {
        return None;
    }
    let scope = if above.contains("/user@") {
        " --user"
    } else {
        ""
    };
    Some(format!(
        "systemctl{scope} stop {}",
        shell_quote(&excerpt(unit))
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_containers_record_says_who_manages_it() {
        type Change = fn(&mut Lease);
        let quadlet = Manager::Restarter {
            name: "systemd",
            command: "systemctl --user stop 'llm.service'".into(),
        };
        let cases: [(Change, Manager); 5] = [
            (|_| {}, Manager::Engine("podman")),
            (
                |lease| lease.runtime_root = Some("/var/run/docker/runtime-runc/moby".into()),
                Manager::Engine("docker"),
            ),
            (
                |lease| lease.runtime_root = Some("/run/containerd/runc/default".into()),
                Manager::Unknown,
            ),
            (
                |lease| lease.container = Some("--all".into()),
                Manager::Unknown,
            ),
            (
                |lease| {
                    lease.cgroup = Some(
                        "/user.slice/user@1.service/app.slice/llm.service/libpod-payload-a".into(),
                    )
                },
                quadlet,
            ),
        ];
        for (change, expected) in cases {
            let mut lease = Lease {
                container: Some("a".repeat(64)),
                ..Lease::default()
            };
            change(&mut lease);
            assert_eq!(Manager::of(&lease), expected);
        }
    }
}
