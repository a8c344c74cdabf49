//! Finds containers that run with no lease, as they do once the ledger has been deleted or covered.

use super::{FileKind, Ledger};
use crate::host::process;
use crate::model::lease::LeaseId;
use crate::workload::MOUNT_POINTS;
use nix::sys::stat::{major, minor};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The kernel adds this to the source of a mount once that has been removed.
const DELETED: &str = "//deleted";

impl Ledger {
    /// Each lease that a running container was given from this ledger and that has no record now, with
    /// the container's first process. It reads every process's mounts, so it is slow.
    pub fn strays(&self) -> BTreeMap<LeaseId, u32> {
        let mut strays = BTreeMap::new();
        // If a lease's directory covers the ledger, every process of the host seems to be its container.
        let covering = self.lease_of(std::process::id());
        for pid in process::all_pids() {
            if let Some(id) = self.lease_of(pid)
                && Some(&id) != covering.as_ref()
                && !self.has_record(&id)
                && !process::has_ended(pid)
            {
                strays.entry(id).or_insert(pid);
            }
        }
        strays
    }

    /// A mount names its source by a file system, and by a path from the top of that.
    fn lease_of(&self, pid: u32) -> Option<LeaseId> {
        let mount = process::mounted_at(pid, &MOUNT_POINTS)?;
        let source = Path::new(mount.root.trim_end_matches(DELETED));
        let (id, FileKind::Folder) = FileKind::parse(source.file_name()?.to_str()?)? else {
            return None;
        };
        let ledger = source.parent()?.strip_prefix("/").ok()?;
        // If the ledger is gone or covered, a directory above it is still on its file system.
        let mut devices = self.dir.ancestors().filter_map(device_of);
        if !self.dir.ends_with(ledger) || !devices.any(|device| device == mount.majmin) {
            return None;
        }
        Some(id)
    }
}

fn device_of(path: &Path) -> Option<String> {
    let device = path.metadata().ok()?.dev();
    Some(format!("{}:{}", major(device), minor(device)))
}
