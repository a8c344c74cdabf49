//! The mounts that tfgpu adds to a spec. None of them may ever appear on the host, as one does that is
//! made inside a volume with shared propagation.

use super::Spec;
use super::json::{insert, text};
use crate::error::{Error, Result};
use crate::model::driver::SOCKETS;
use crate::model::lease::LeaseId;
use crate::workload::facts::normalized;
use crate::workload::{Access, Bind, MOUNT_POINTS, is_in_lease_folder};
use oci_spec::runtime::Mount;
use serde_json::Value;
use std::path::{Path, PathBuf};

/// A read-only `Bind` starts with these options, by which a later start recognises one outside the lease's directory.
const BIND_OPTIONS: [&str; 4] = ["bind", "ro", "nosuid", "nodev"];
/// How the names start of the driver's files that are mounted outside the lease's directory.
const DRIVER_FILES: [&str; 4] = ["libcuda", "libnvidia-", "nvidia-smi", "nvoptix"];
const SHARED: [&str; 2] = ["shared", "rshared"];
const UNSHARED: [&str; 6] = [
    "private",
    "rprivate",
    "slave",
    "rslave",
    "unbindable",
    "runbindable",
];

impl Spec {
    /// What is mounted at `destination`.
    pub fn source_of(&self, destination: &str) -> Option<&str> {
        let mut mounts = self.items("/mounts").iter();
        let mount = mounts.find(|mount| text(mount, "destination") == destination)?;
        Some(text(mount, "source"))
    }

    pub(super) fn can_mount(&self) -> bool {
        let capabilities = self.items("/process/capabilities/bounding");
        capabilities.contains(&"CAP_SYS_ADMIN".into())
    }

    pub(super) fn add_bind(&mut self, bind: &Bind) -> Result<()> {
        let is_lease_folder = MOUNT_POINTS.contains(&bind.destination.as_str());
        if is_lease_folder && self.would_reach_host(&bind.destination) {
            let summary = format!(
                "a mount at {} would appear on the host too",
                bind.destination
            );
            return Err(
                Error::request(summary).with_remedy("make the volume that covers it rslave")
            );
        }
        let mut options = match bind.access {
            Access::ReadAndRun => BIND_OPTIONS.to_vec(),
            Access::Read => [&BIND_OPTIONS[..], &["noexec"]].concat(),
            Access::ReadAndWrite => vec!["bind", "rw", "nosuid", "nodev", "noexec"],
        };
        // This option costs the runtime a mount call, so it is given only where a mount on ours could
        // appear on the host too. For a user namespace, crun copies each mount from the host's shared one.
        if is_lease_folder || self.has_shared_root() || self.has_user_namespace() {
            options.push("rprivate");
        }
        self.add_mount(&bind.source, &bind.destination, &options)
    }

    /// Leaves out a mount that would reach the host. The container then has the host's file there.
    pub(super) fn add_mount(
        &mut self,
        source: &Path,
        destination: &str,
        options: &[&str],
    ) -> Result<()> {
        if self.would_reach_host(destination) {
            return Ok(());
        }
        let mut mount = Mount::default();
        mount
            .set_destination(destination.into())
            .set_typ(Some("bind".into()))
            .set_source(Some(source.into()))
            .set_options(Some(options.iter().map(ToString::to_string).collect()));
        let position = self.position_for(destination);
        insert(&mut self.0, &["mounts"], position, &mount)
    }

    /// A mount must come after the one that it is made in. Otherwise it comes before every shared
    /// volume, because a link in the image could lead it into one.
    fn position_for(&self, destination: &str) -> usize {
        let mounts = self.items("/mounts");
        let Some(first_shared) = mounts.iter().position(|mount| self.is_shared(mount)) else {
            return mounts.len();
        };
        let after_enclosing = self
            .enclosing(destination)
            .map_or(0, |position| position + 1);
        first_shared.max(after_enclosing)
    }

    /// The position of the mount that `path` ends up in.
    fn enclosing(&self, path: &str) -> Option<usize> {
        let path = normalized(path.as_ref());
        let mut mounts = self.items("/mounts").iter();
        mounts.rposition(|mount| path.starts_with(normalized(text(mount, "destination").as_ref())))
    }

    pub(super) fn would_reach_host(&self, destination: &str) -> bool {
        let enclosing = self.enclosing(destination);
        enclosing.is_some_and(|position| self.is_shared(&self.items("/mounts")[position]))
    }

    fn has_shared_root(&self) -> bool {
        SHARED.contains(&text(&self.0["linux"], "rootfsPropagation"))
    }

    /// Under a shared root, a bind mount is shared unless it says otherwise.
    fn is_shared(&self, mount: &Value) -> bool {
        let is_bind = text(mount, "type") == "bind" || has_option(mount, &["bind", "rbind"]);
        let inherits = self.has_shared_root() && !has_option(mount, &UNSHARED);
        is_bind && (inherits || has_option(mount, &SHARED))
    }

    pub(super) fn remove_own_mounts(&mut self) {
        let mut folders = MOUNT_POINTS
            .iter()
            .filter_map(|point| self.source_of(point));
        let folder = folders.next_back().map(String::from);
        self.retain("/mounts", |mount| !is_own_mount(mount, folder.as_deref()));
    }
}

/// A lease whose directory a container has. Anyone who may mount can claim any lease.
pub struct MountedLease {
    /// The ledger's directory, so that a container does not depend on what the config file says later.
    pub state_dir: PathBuf,
    pub id: LeaseId,
}

impl MountedLease {
    /// `None` for any other mount.
    pub fn of(source: &str, destination: &str) -> Option<Self> {
        if !MOUNT_POINTS.contains(&destination) {
            return None;
        }
        let folder = Path::new(source);
        Some(Self {
            id: LeaseId::parse(folder.file_name()?.to_str()?.strip_suffix(".files")?)?,
            state_dir: folder.parent()?.to_owned(),
        })
    }
}

pub(super) fn has_option(mount: &Value, any_of: &[&str]) -> bool {
    let options = mount["options"].as_array().into_iter().flatten();
    options
        .filter_map(Value::as_str)
        .any(|option| any_of.contains(&option))
}

/// `folder` is the earlier lease's directory on the host.
fn is_own_mount(mount: &Value, folder: Option<&str>) -> bool {
    let destination = text(mount, "destination");
    if is_in_lease_folder(destination) {
        return true;
    }
    let source = Path::new(text(mount, "source"));
    let name = source.file_name().unwrap_or_default().to_string_lossy();
    let has_our_source = SOCKETS.contains(&destination)
        || DRIVER_FILES.iter().any(|start| name.starts_with(start))
        || folder.is_some_and(|folder| source.starts_with(folder));
    let options = mount["options"].as_array();
    has_our_source
        && options.is_some_and(|options| options.starts_with(&BIND_OPTIONS.map(Value::from)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::lease_id;
    use serde_json::json;

    #[test]
    fn a_bind_is_removed_again_but_the_users_own_mount_of_the_same_file_stays() {
        let users =
            json!({"source": "/driver/libcuda", "destination": "/mine", "options": ["rbind"]});
        let mut spec = Spec(json!({"mounts": [users]}));
        for (source, destination) in [
            ("/lease", "/run/tfgpu"),
            ("/lease/script", "/etc/script"),
            ("/driver/libcuda", "/usr/lib64/libcuda"),
        ] {
            spec.add_bind(&Bind::code(source.as_ref(), destination))
                .unwrap();
            assert_eq!(spec.source_of(destination), Some(source));
        }
        spec.remove_own_mounts();
        assert_eq!(spec.items("/mounts"), [users]);
    }

    #[test]
    fn a_leases_directory_is_told_from_the_users_own_mounts() {
        let folder = format!("/state/{}.files", lease_id());
        let found = MountedLease::of(&folder, "/.tfgpu").unwrap();
        assert_eq!(found.id, lease_id());
        assert_eq!(found.state_dir, Path::new("/state"));
        assert!(MountedLease::of(&folder, "/elsewhere").is_none());
        assert!(MountedLease::of("/run/tfgpu", "/run/tfgpu").is_none());
    }

    /// The destinations once `/run/x` is added. Each volume is written `DESTINATION:OPTION`.
    fn order(root: &str, volumes: &str) -> String {
        let mut mounts = Vec::new();
        for (destination, option) in volumes
            .split(' ')
            .filter_map(|volume| volume.split_once(':'))
        {
            mounts.push(json!({"destination": destination, "options": ["rbind", option]}));
        }
        let mut spec = Spec(json!({"mounts": mounts, "linux": {"rootfsPropagation": root}}));
        spec.add_bind(&Bind::data("/x".as_ref(), "/run/x")).unwrap();
        let mounts = spec.items("/mounts").iter();
        crate::text::join(mounts.map(|mount| text(mount, "destination")), " ")
    }

    #[test]
    fn no_mount_is_made_where_it_could_be_inside_a_shared_volume() {
        for (root, volumes, expected) in [
            ("", "/a:rw /run:rw", "/a /run /run/x"),
            ("shared", "/a:rprivate /b:rshared", "/a /run/x /b"),
            (
                "shared",
                "/b:rshared /run:rslave /c:rshared",
                "/b /run /run/x /c",
            ),
            ("shared", "/run:rshared", "/run"),
            ("shared", "/var/run/:shared", "/var/run/"),
            ("rshared", "/a/../run:rw", "/a/../run"),
        ] {
            assert_eq!(order(root, volumes), expected, "{volumes}");
        }
    }
}
