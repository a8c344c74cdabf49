//! The mounts that tfgpu adds to a spec.

use super::Spec;
use super::json::{push, text};
use crate::error::Result;
use crate::model::driver::SOCKETS;
use crate::workload::driver::SMI;
use crate::workload::{Bind, MOUNT_POINT};
use oci_spec::runtime::Mount;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;

/// Every `Bind` starts with these options, which is also how a later start recognises one.
const BIND_OPTIONS: [&str; 4] = ["bind", "ro", "nosuid", "nodev"];

impl Spec {
    /// What is mounted at `destination`.
    pub fn source_of(&self, destination: &str) -> Option<&str> {
        let mut mounts = self.items("/mounts").iter();
        let mount = mounts.find(|mount| text(mount, "destination") == destination)?;
        Some(text(mount, "source"))
    }

    pub(super) fn add_bind(&mut self, bind: &Bind) -> Result<()> {
        let mut options = BIND_OPTIONS.to_vec();
        if !bind.executable {
            options.push("noexec");
        }
        // This option costs the runtime a mount call, and only the lease's directory needs it,
        // because only that has mounts below it.
        if bind.destination == MOUNT_POINT {
            options.push("rprivate");
        }
        self.add_mount(&bind.source, &bind.destination, &options)
    }

    pub(super) fn add_mount(
        &mut self,
        source: &Path,
        destination: &str,
        options: &[&str],
    ) -> Result<()> {
        let mut mount = Mount::default();
        mount
            .set_destination(destination.into())
            .set_typ(Some("bind".into()))
            .set_source(Some(source.into()))
            .set_options(Some(options.iter().map(ToString::to_string).collect()));
        push(&mut self.0, &["mounts"], &mount)
    }

    pub(super) fn remove_own_mounts(&mut self) {
        // A library that is also mounted in `/usr` is known by its source.
        let own_sources: BTreeSet<String> = self
            .items("/mounts")
            .iter()
            .filter(|mount| is_under_mount_point(mount))
            .map(|mount| text(mount, "source").to_owned())
            .collect();
        self.retain("/mounts", |mount| !is_own_mount(mount, &own_sources));
    }
}

fn is_under_mount_point(mount: &Value) -> bool {
    Path::new(text(mount, "destination")).starts_with(MOUNT_POINT)
}

fn is_own_mount(mount: &Value, own_sources: &BTreeSet<String>) -> bool {
    if is_under_mount_point(mount) {
        return true;
    }
    let destination = text(mount, "destination");
    let is_of_driver = destination == SMI
        || SOCKETS.contains(&destination)
        || own_sources.contains(text(mount, "source"));
    let options = mount["options"].as_array();
    is_of_driver
        && options.is_some_and(|options| options.starts_with(&BIND_OPTIONS.map(Value::from)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_bind_is_removed_again_but_the_users_own_mount_of_the_same_file_stays() {
        let users =
            json!({"source": "/driver/libcuda", "destination": "/mine", "options": ["rbind"]});
        let mut spec = Spec(json!({"mounts": [users]}));
        for destination in ["/run/tfgpu/lib/libcuda", "/usr/lib64/libcuda"] {
            let bind = Bind {
                source: "/driver/libcuda".into(),
                destination: destination.into(),
                executable: true,
            };
            spec.add_bind(&bind).unwrap();
            assert_eq!(spec.source_of(destination), Some("/driver/libcuda"));
        }
        spec.remove_own_mounts();
        assert_eq!(spec.items("/mounts"), [users]);
    }
}
