//! Device nodes and device cgroup rules.

use super::{Spec, array, fragment, text};
use crate::error::Result;
use crate::host::driver::nodes::Node;
use oci_spec::runtime::{LinuxDevice, LinuxDeviceCgroup, LinuxDeviceType};
use serde::Deserialize;
use serde_json::Value;
use std::path::Path;

const RULES: &str = "/linux/resources/devices";
/// `nvidia-modeset` and `nvidiactl` share the GPUs' major number, from this minor on.
const FIRST_CONTROL_MINOR: i64 = 254;

/// What the host says about the GPUs' nodes.
#[derive(Clone, Debug, Default)]
pub struct Gpus {
    pub major: Option<i64>,
    pub driver_version: String,
    /// The spec's nodes in `/dev/dri` that lead to a card that was not granted.
    pub foreign_drm: Vec<String>,
    pub rootless: bool,
}

fn is_gpu_path(path: &str) -> bool {
    let digits = path.rsplit_once("/dev/nvidia").map_or("", |(_, rest)| rest);
    !digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())
}

fn numbers(item: &Value) -> Option<(i64, i64)> {
    if text(item, "type") == "b" {
        None
    } else {
        item.get("major")?.as_i64().zip(item.get("minor")?.as_i64())
    }
}

impl Spec {
    /// The paths of its devices, and of mounts that may be devices.
    pub fn device_paths(&self) -> impl Iterator<Item = &str> {
        let devices = self
            .items("/linux/devices")
            .iter()
            .map(|device| text(device, "path"));
        devices.chain(
            self.items("/mounts")
                .iter()
                .map(|mount| text(mount, "source")),
        )
    }

    fn has_user_namespace(&self) -> bool {
        self.items("/linux/namespaces")
            .iter()
            .any(|namespace| text(namespace, "type") == "user")
    }

    /// Whether, once edited, the container can reach no GPU but its own.
    pub(super) fn is_confined(&self, gpus: &Gpus) -> bool {
        let has_host_dev = |mount| {
            ["/dev", "/"]
                .iter()
                .any(|whole| Path::new(text(mount, "source")) == Path::new(whole))
        };
        if self.items("/mounts").iter().any(has_host_dev) {
            return false;
        }
        // No node can be made in a user namespace, so the rules do not matter there.
        if gpus.rootless || self.has_user_namespace() {
            return true;
        }
        let any = |number: Option<i64>| number.is_none_or(|number| number < 0);
        let rules = self
            .items(RULES)
            .iter()
            .filter_map(|rule| LinuxDeviceCgroup::deserialize(rule).ok());
        let mut wildcards = rules.filter(|rule| {
            let access = rule
                .access()
                .as_deref()
                .filter(|access| !access.is_empty())
                .unwrap_or("rwm");
            let opens = if rule.allow() {
                access.contains(['r', 'w'])
            } else {
                access.contains('r') && access.contains('w')
            };
            let covers_gpus =
                any(rule.minor()) && (any(rule.major()) || rule.major() == gpus.major);
            opens && covers_gpus && rule.typ() != Some(LinuxDeviceType::B)
        });
        wildcards.next_back().is_some_and(|last| !last.allow())
    }

    /// Removes every way to a GPU that the spec had, and adds `nodes`.
    pub(super) fn replace_devices(&mut self, nodes: &[Node], gpus: &Gpus) -> Result<()> {
        let goes_by_path = |path: &str| {
            is_gpu_path(path)
                || nodes.iter().any(|n| n.path == path)
                || gpus.foreign_drm.iter().any(|p| p == path)
        };
        let devices = self
            .items("/linux/devices")
            .iter()
            .filter(|device| goes_by_path(text(device, "path")));
        let mut going: Vec<(i64, i64)> = devices.filter_map(numbers).collect();
        going.extend(nodes.iter().map(|node| (node.major, node.minor)));
        let goes_by_number = |item: &Value| {
            numbers(item).is_some_and(|(major, minor)| {
                going.contains(&(major, minor))
                    || (Some(major) == gpus.major && (0..FIRST_CONTROL_MINOR).contains(&minor))
            })
        };
        self.retain("/linux/devices", |device| {
            !goes_by_path(text(device, "path")) && !goes_by_number(device)
        });
        self.retain(RULES, |rule| !goes_by_number(rule));
        self.retain("/mounts", |mount| {
            !goes_by_path(text(mount, "destination")) && !goes_by_path(text(mount, "source"))
        });

        // In a user namespace the runtime would bind the same path of the host, whatever `driver_root` is.
        let bound = gpus.rootless || self.has_user_namespace();
        for node in nodes {
            let mut device = LinuxDevice::default();
            device
                .set_path(node.path.clone().into())
                .set_typ(LinuxDeviceType::C);
            device.set_major(node.major).set_minor(node.minor);
            device
                .set_file_mode(Some(0o666))
                .set_uid(Some(0))
                .set_gid(Some(0));
            if bound {
                self.bind(
                    &node.source,
                    &node.path,
                    &["bind", "rprivate", "rw", "nosuid", "noexec"],
                )?;
            } else {
                array(&mut self.0, &["linux", "devices"])?.push(fragment(&device)?);
            }
            // Access that is granted in the spec survives a reload of systemd.
            if !gpus.rootless {
                array(&mut self.0, &["linux", "resources", "devices"])?
                    .push(fragment(&LinuxDeviceCgroup::from(&device))?);
            }
        }
        Ok(())
    }
}
