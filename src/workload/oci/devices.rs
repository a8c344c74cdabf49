//! Device nodes, and the rules of the device cgroup.

use super::json::{push, text};
use super::{DeviceEdits, DeviceFacts, Spec};
use crate::error::Result;
use crate::model::driver::{CAPABILITY_NODES, DeviceNode, FIRST_CONTROL_MINOR};
use oci_spec::runtime::{LinuxDevice, LinuxDeviceCgroup, LinuxDeviceType};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;

const DEVICES: &str = "/linux/devices";
const RULES: &str = "/linux/resources/devices";

impl DeviceEdits {
    /// Whether the spec's own entry for `path` must go: it leads to a GPU, or it is added afresh.
    fn replaces_path(&self, path: &str) -> bool {
        gpu_minor(path).is_some()
            || Path::new(path).starts_with(CAPABILITY_NODES)
            || self.nodes.iter().any(|node| node.path == path)
            || self.foreign_drm.iter().any(|foreign| foreign == path)
    }

    fn replaces_numbers(&self, (major, minor): (i64, i64)) -> bool {
        let is_gpu =
            Some(major) == self.facts.gpu_major && (0..FIRST_CONTROL_MINOR.into()).contains(&minor);
        is_gpu
            || Some(major) == self.facts.capability_major
            || self
                .nodes
                .iter()
                .any(|node| node.major == major && node.minor == minor)
    }
}

/// The number in a path like `/dev/nvidia0`.
pub(super) fn gpu_minor(path: &str) -> Option<u32> {
    let (_, minor) = path.rsplit_once("/dev/nvidia")?;
    minor.parse().ok()
}

/// The major and minor of a device or a rule. `None` for a block device or a wildcard.
fn numbers(item: &Value) -> Option<(i64, i64)> {
    if text(item, "type") == "b" {
        return None;
    }
    Some((item["major"].as_i64()?, item["minor"].as_i64()?))
}

impl Spec {
    /// The paths of the spec's devices, and of the mounts that may be devices.
    pub fn device_paths(&self) -> impl Iterator<Item = &str> {
        let devices = self
            .items(DEVICES)
            .iter()
            .map(|device| text(device, "path"));
        let mounts = self
            .items("/mounts")
            .iter()
            .map(|mount| text(mount, "source"));
        devices.chain(mounts)
    }

    /// No node can be made in a user namespace, so there the nodes are mounts.
    fn is_in_user_namespace(&self, facts: DeviceFacts) -> bool {
        facts.rootless || self.has_user_namespace()
    }

    /// Whether the runtime makes a user namespace for the container. A rootless engine is in one already.
    pub(super) fn has_user_namespace(&self) -> bool {
        let mut namespaces = self.items("/linux/namespaces").iter();
        namespaces.any(|namespace| text(namespace, "type") == "user")
    }

    /// Whether, once it is edited, the container can reach no GPU but its own.
    pub(super) fn is_confined(&self, facts: DeviceFacts) -> bool {
        if self.items("/mounts").iter().any(exposes_hosts_dev) {
            return false;
        }
        if self.is_in_user_namespace(facts) {
            return true;
        }
        self.is_closed_to(facts.gpu_major)
            && (facts.capability_major.is_none() || self.is_closed_to(facts.capability_major))
    }

    /// Whether the device cgroup denies the nodes of this major, apart from those that it names.
    fn is_closed_to(&self, major: Option<i64>) -> bool {
        let last_word = self
            .items(RULES)
            .iter()
            .flat_map(LinuxDeviceCgroup::deserialize)
            .rfind(|rule| decides_for_all_gpus(rule, major));
        last_word.is_some_and(|rule| !rule.allow())
    }

    /// Removes every way to a GPU that the spec had, and adds the granted nodes.
    pub(super) fn replace_devices(&mut self, edits: &DeviceEdits) -> Result<()> {
        self.remove_devices(edits);
        for node in &edits.nodes {
            self.add_node(node, edits.facts)?;
        }
        Ok(())
    }

    fn remove_devices(&mut self, edits: &DeviceEdits) {
        // A device that goes because of its path takes its cgroup rule along.
        let of_replaced_paths: BTreeSet<(i64, i64)> = self
            .items(DEVICES)
            .iter()
            .filter(|device| edits.replaces_path(text(device, "path")))
            .filter_map(numbers)
            .collect();
        for list in [DEVICES, RULES] {
            self.retain(list, |item| match numbers(item) {
                Some(numbers) => {
                    !edits.replaces_numbers(numbers) && !of_replaced_paths.contains(&numbers)
                }
                None => true,
            });
        }
        self.retain(DEVICES, |device| !edits.replaces_path(text(device, "path")));
        self.retain("/mounts", |mount| {
            !edits.replaces_path(text(mount, "destination"))
                && !edits.replaces_path(text(mount, "source"))
        });
    }

    fn add_node(&mut self, node: &DeviceNode, facts: DeviceFacts) -> Result<()> {
        let mut device = LinuxDevice::default();
        device
            .set_path(node.path.clone().into())
            .set_typ(LinuxDeviceType::C)
            .set_major(node.major)
            .set_minor(node.minor)
            .set_file_mode(Some(0o666))
            .set_uid(Some(0))
            .set_gid(Some(0));
        if self.is_in_user_namespace(facts) {
            // For a device, the runtime would bind the host's same path, whatever `driver_root` is.
            let options = ["bind", "rprivate", "rw", "nosuid", "noexec"];
            self.add_mount(&node.source, &node.path, &options)?;
        } else {
            push(&mut self.0, &["linux", "devices"], &device)?;
        }
        // Access that is granted in the spec survives a reload of systemd.
        if !facts.rootless {
            let rule = LinuxDeviceCgroup::from(&device);
            push(&mut self.0, &["linux", "resources", "devices"], &rule)?;
        }
        Ok(())
    }
}

fn exposes_hosts_dev(mount: &Value) -> bool {
    let source = Path::new(text(mount, "source"));
    source == Path::new("/dev") || source == Path::new("/")
}

/// Whether the rule opens every GPU to some use, or closes every GPU to all use.
fn decides_for_all_gpus(rule: &LinuxDeviceCgroup, gpu_major: Option<i64>) -> bool {
    let covers_major = is_wildcard(rule.major()) || rule.major() == gpu_major;
    if rule.typ() == Some(LinuxDeviceType::B) || !covers_major || !is_wildcard(rule.minor()) {
        return false;
    }
    let access = match rule.access().as_deref() {
        None | Some("") => "rwm",
        Some(access) => access,
    };
    if rule.allow() {
        return access.contains(['r', 'w']);
    }
    access.contains('r') && access.contains('w')
}

fn is_wildcard(number: Option<i64>) -> bool {
    number.is_none_or(|number| number < 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn confined(rules: Value, mounts: Value) -> bool {
        let spec = Spec(
            json!({"process": {}, "mounts": mounts, "linux": {"resources": {"devices": rules}}}),
        );
        spec.is_confined(DeviceFacts {
            gpu_major: Some(195),
            capability_major: Some(508),
            rootless: false,
        })
    }

    #[test]
    fn only_a_closed_cgroup_without_the_hosts_dev_confines() {
        let deny = json!({"allow": false, "access": "rwm"});
        let allow = |kind, major: i64, access| json!({"allow": true, "type": kind, "major": major, "access": access});
        assert!(confined(
            json!([
                deny,
                allow("c", -1, "m"),
                allow("b", -1, "rw"),
                allow("c", 136, "rw")
            ]),
            json!([])
        ));
        assert!(confined(json!([allow("a", -1, "rwm"), deny]), json!([])));
        assert!(!confined(json!([deny, allow("c", 195, "rw")]), json!([])));
        assert!(!confined(
            json!([{"allow": true, "access": "rwm"}]),
            json!([])
        ));
        assert!(!confined(json!([deny, allow("c", 508, "r")]), json!([])));
        assert!(!confined(json!([]), json!([])));
        assert!(!confined(
            json!([deny]),
            json!([{"source": "/dev/", "destination": "/dev"}])
        ));
    }

    #[test]
    fn other_gpus_go_by_path_or_number_and_other_devices_stay() {
        let device =
            |path, major, minor| json!({"path": path, "type": "c", "major": major, "minor": minor});
        let rule =
            |major, minor| json!({"allow": true, "type": "c", "major": major, "minor": minor});
        let mut spec = Spec(json!({
            "mounts": [{"source": "/dev/nvidia2", "destination": "/gpu"}, {"source": "/a", "destination": "/a"}],
            "linux": {
                "devices": [
                    device("/dev/renamed", 195, 1),
                    device("/dev/dri/card1", 226, 1),
                    device("/dev/fuse", 10, 229),
                ],
                "resources": {"devices": [rule(195, 1), rule(226, 1), rule(10, 229)]},
            },
        }));
        let mut edits = DeviceEdits::default();
        edits.facts.gpu_major = Some(195);
        edits.foreign_drm.push("/dev/dri/card1".into());
        spec.replace_devices(&edits).unwrap();
        let expected = json!({
            "mounts": [{"source": "/a", "destination": "/a"}],
            "linux": {"devices": [device("/dev/fuse", 10, 229)], "resources": {"devices": [rule(10, 229)]}},
        });
        assert_eq!(spec.0, expected);
    }

    #[test]
    fn a_node_is_a_device_with_a_rule_unless_a_user_namespace_forbids_that() {
        let node = DeviceNode {
            path: "/dev/nvidia0".into(),
            source: "/driver/dev/nvidia0".into(),
            major: 195,
            minor: 0,
        };
        for (namespace, rootless, devices_rules_and_mounts) in [
            ("pid", false, [1, 1, 0]),
            ("user", false, [0, 1, 1]),
            ("user", true, [0, 0, 1]),
        ] {
            let mut spec = Spec(json!({"linux": {"namespaces": [{"type": namespace}]}}));
            let facts = DeviceFacts {
                rootless,
                ..DeviceFacts::default()
            };
            spec.add_node(&node, facts).unwrap();
            let counts = [DEVICES, RULES, "/mounts"].map(|list| spec.items(list).len());
            assert_eq!(counts, devices_rules_and_mounts, "{namespace} {rootless}");
        }
    }
}
