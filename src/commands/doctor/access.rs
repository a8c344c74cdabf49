//! Checks of what can keep a user or a rootless container from opening the GPUs' nodes.

use super::Checks;
use crate::engines::{Engine, Root};
use crate::host::users::{self, Identity};
use crate::nvidia::driver::{Driver, may_open};
use crate::text::shell_quote;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const OPEN_TO_OTHERS: u32 = 0o006;
const OPEN_TO_GROUP: u32 = 0o060;
const OPEN_TO_ALL_REMEDY: &str = "set NVreg_DeviceFileMode=0666 in the nvidia module's options";
/// The first allows only devices of NVIDIA's kind. Policies before container-selinux 2.232 lack it.
const SELINUX_BOOLEANS: [&str; 2] = ["container_use_xserver_devices", "container_use_devices"];

pub fn check_nodes(checks: &mut Checks, driver: &Driver) {
    let nodes = driver.compute_nodes();
    if let Some(node) = nodes.iter().find(|node| !may_open(node)) {
        let detail = format!("this user may not open {}", node.display());
        return checks.fail("access", detail, how_to_gain_access(node));
    }
    if let Some(node) = nodes.iter().find(|node| !allows(node, OPEN_TO_OTHERS)) {
        return checks.warn(
            "access",
            format!(
                "not every user may open {}, and a rootless container drops its user's groups",
                node.display()
            ),
            format!("give such containers --group-add keep-groups, or {OPEN_TO_ALL_REMEDY}"),
        );
    }
    checks.pass("access", "every user may open the nodes");
}

fn allows(node: &Path, bits: u32) -> bool {
    node.metadata()
        .is_ok_and(|found| found.mode() & bits == bits)
}

fn how_to_gain_access(node: &Path) -> String {
    match node.metadata() {
        Ok(found) if found.gid() != 0 && allows(node, OPEN_TO_GROUP) => format!(
            "as root, run usermod -aG {} {}, and log in again",
            shell_quote(&users::group_name(found.gid())),
            shell_quote(&users::name(Identity::current().uid()))
        ),
        _ => format!("have root {OPEN_TO_ALL_REMEDY}"),
    }
}

pub fn check_selinux(checks: &mut Checks, root: &Root) {
    if selinux_switch(root, "enforce") != Some(true) {
        return checks.pass("selinux", "not enforcing");
    }
    // Root's runtime makes a container's nodes, with the container's label. A rootless one mounts the host's.
    if !has_rootless_containers(root) {
        return checks.pass(
            "selinux",
            "enforcing, and only rootless containers would need a boolean",
        );
    }
    let state = |name: &str| selinux_switch(root, &format!("booleans/{name}"));
    let is_allowed = SELINUX_BOOLEANS
        .iter()
        .any(|name| state(name) == Some(true));
    match SELINUX_BOOLEANS.iter().find(|name| state(name).is_some()) {
        Some(narrowest) if !is_allowed => checks.fail(
            "selinux",
            "it keeps rootless containers from opening the GPU's nodes",
            format!("setsebool -P {narrowest} on"),
        ),
        _ => checks.pass(
            "selinux",
            "enforcing, and containers may use the GPU's nodes",
        ),
    }
}

/// Rootless containers need an engine that can run without root, and a user with subordinate IDs.
fn has_rootless_containers(root: &Root) -> bool {
    let has_engine = Engine::Podman.is_found(root) || root.program("rootlesskit").is_some();
    let local_ids = root.read_if_possible("/etc/subuid").unwrap_or_default();
    let sources = root
        .read_if_possible("/etc/nsswitch.conf")
        .unwrap_or_default();
    let has_directory_ids = sources.lines().any(|line| line.starts_with("subid:"));
    has_engine && (local_ids.contains(':') || has_directory_ids)
}

/// `None` if the host has no such switch.
fn selinux_switch(root: &Root, name: &str) -> Option<bool> {
    let text = root.read_if_possible(&format!("/sys/fs/selinux/{name}"))?;
    Some(text.starts_with('1'))
}
