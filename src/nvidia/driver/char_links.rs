//! The links in `/dev/char`, which udev makes for other devices but not for NVIDIA's.
//!
//! runc 1.1.3 to 1.1.6 tells systemd only of the nodes that have one, and systemd before 240 needs it
//! too. Without the link, `systemctl daemon-reload` takes the GPU from a running container.

use crate::host::files;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::model::driver::DeviceNode;
use std::io;
use std::path::Path;

const FOLDER: &str = "/dev/char";
/// systemd's own cgroup, under cgroup v2 and v1.
const SYSTEMDS_CGROUPS: [&str; 2] = ["init.scope", "systemd/init.scope"];

/// Does nothing for a rootless container, which has no device cgroup, or on a host with no systemd.
pub fn make(nodes: &[DeviceNode], cgroup_root: &Path) {
    let mut cgroups = SYSTEMDS_CGROUPS.iter();
    if !Identity::current().is_root() || !cgroups.any(|name| cgroup_root.join(name).exists()) {
        return;
    }
    for node in nodes {
        link(node).or_log(format_args!("link {} into {FOLDER}", node.path));
    }
}

fn link(node: &DeviceNode) -> io::Result<()> {
    let link = Path::new(FOLDER).join(format!("{}:{}", node.major, node.minor));
    // A link that leads nowhere is left from an earlier driver, and is replaced.
    if link.exists() {
        return Ok(());
    }
    files::make_folders(FOLDER.as_ref())?;
    files::replace_link(&link, &node.source)
}
