//! The env, files and mounts for one lease. They are all worked out before any is applied.

use super::facts::{DeviceFacts, normalized};
use super::{ContainerFacts, Env, Folder, is_in_lease_folder};
use crate::model::driver::DeviceNode;
use crate::model::lease::LeaseId;
use std::path::{Path, PathBuf};

/// A job has only the env and the folder.
#[derive(Clone, Debug, Default)]
pub struct Edits {
    pub env: Env,
    pub folder: Folder,
    pub binds: Vec<Bind>,
    pub devices: DeviceEdits,
    pub hooks: Option<Hooks>,
}

#[derive(Clone, Debug, Default)]
pub struct DeviceEdits {
    pub facts: DeviceFacts,
    /// The nodes that the container gets.
    pub nodes: Vec<DeviceNode>,
    /// The spec's nodes in `/dev/dri` that lead to a GPU which was not granted.
    pub foreign_drm: Vec<String>,
}

/// The two hooks that bind a container's lease and release it.
#[derive(Clone, Debug)]
pub struct Hooks {
    pub program: PathBuf,
    pub lease: LeaseId,
    /// Both hooks get these, so that neither needs the config file.
    pub arguments: Vec<String>,
    /// The hooks' `PATH`.
    pub search_path: &'static str,
    pub timeout_seconds: i64,
}

/// A mount of something on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub destination: String,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    ReadAndRun,
    ReadAndWrite,
}

impl Bind {
    pub fn code(source: &Path, destination: &str) -> Self {
        Self::new(source, destination, Access::ReadAndRun)
    }

    pub fn data(source: &Path, destination: &str) -> Self {
        Self::new(source, destination, Access::Read)
    }

    pub fn writable(source: &Path, destination: &str) -> Self {
        Self::new(source, destination, Access::ReadAndWrite)
    }

    fn new(source: &Path, destination: &str, access: Access) -> Self {
        Self {
            source: source.to_owned(),
            destination: destination.to_owned(),
            access,
        }
    }
}

impl Edits {
    /// Leaves out a mount that would be under one of the container's own. That would create a file in
    /// the user's volume, or fail if that is read-only.
    pub(super) fn mount_in_image(&mut self, bind: Bind, container: &ContainerFacts) {
        if !container.is_inside_a_mount(&bind.destination) {
            self.binds.push(bind);
        }
    }

    /// Puts a file into the lease's directory, and mounts it at `path`.
    pub(super) fn mount_text(&mut self, path: &str, text: String, container: &ContainerFacts) {
        let name = format!("mounted/{}", path.trim_start_matches('/').replace('/', "-"));
        self.mount_in_image(Bind::data(&self.folder.path.join(&name), path), container);
        self.folder.add_file(name, text.into_bytes());
    }

    /// Moves each mount that is to go on a dangling link in the image to where `target_of` says that
    /// the link leads.
    pub fn follow_dangling_links(
        &mut self,
        container: &ContainerFacts,
        target_of: impl Fn(&Path) -> Option<PathBuf>,
    ) {
        self.binds.retain_mut(|bind| {
            if is_in_lease_folder(&bind.destination)
                || container.is_inside_a_mount(&bind.destination)
            {
                return true;
            }
            let Some(target) = target_of(bind.destination.as_ref()) else {
                return true;
            };
            bind.destination = normalized(&target).to_string_lossy().into_owned();
            !is_in_lease_folder(&bind.destination)
                && !container.is_inside_a_mount(&bind.destination)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_follows_a_dangling_link_unless_that_leads_into_a_volume() {
        let container = ContainerFacts {
            mounted: vec!["/volume".into()],
            ..ContainerFacts::default()
        };
        for (target, expected) in [
            (None, Some("/usr/lib/x")),
            (Some("/usr/lib/../lib64/y"), Some("/usr/lib64/y")),
            (Some("/usr/../volume/y"), None),
            (Some("/run/tfgpu/y"), None),
        ] {
            let mut edits = Edits::default();
            edits.binds.push(Bind::code("/x".as_ref(), "/usr/lib/x"));
            edits.follow_dangling_links(&container, |_| target.map(PathBuf::from));
            let moved = edits.binds.first().map(|bind| bind.destination.as_str());
            assert_eq!(moved, expected, "{target:?}");
        }
    }
}
