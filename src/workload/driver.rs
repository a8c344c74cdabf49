//! Mounts the host's driver into a container.

use super::{Bind, ContainerFacts, Content, Edits, MOUNT_POINT};
use crate::model::driver::{CUDA, DriverFiles, HostFile, NVML, TRIPLET};
use std::path::{Path, PathBuf};

pub const SMI: &str = "/usr/bin/nvidia-smi";

/// What compute needs. These also go where a program that has lost its env will look for them.
const COMPUTE_LIBRARIES: [&str; 4] = [
    CUDA,
    NVML,
    "libnvidia-ptxjitcompiler.so.1",
    "libnvidia-nvvm.so.4",
];

/// The caller puts `library_path` in the env.
pub fn add(edits: &mut Edits, files: &DriverFiles, container: &ContainerFacts) {
    for library in &files.libraries {
        add_library(edits, library, container);
    }
    edits
        .folder
        .add("lib/libcuda.so", Content::Link(CUDA.into()));

    if let Some(smi) = &files.smi
        && !is_inside_a_mount(SMI, container)
    {
        edits.binds.push(executable(smi, SMI.into()));
    }
    for socket in &files.sockets {
        if !container.mounted.contains(&PathBuf::from(&socket.name)) {
            edits.binds.push(Bind {
                source: socket.source.clone(),
                destination: socket.name.clone(),
                executable: false,
            });
        }
    }
}

/// The variable, and the directory that it must gain for a workload that has its files at `seen_at`.
pub fn library_path(seen_at: &str) -> (String, String) {
    ("LD_LIBRARY_PATH".into(), format!("{seen_at}/lib"))
}

fn add_library(edits: &mut Edits, library: &HostFile, container: &ContainerFacts) {
    let HostFile { source, name } = library;
    // The lease's directory is read-only in the container, so its mount points must exist beforehand.
    edits.folder.add(format!("lib/{name}"), Content::MountPoint);
    edits
        .binds
        .push(executable(source, format!("{MOUNT_POINT}/lib/{name}")));
    if !COMPUTE_LIBRARIES.contains(&name.as_str()) {
        return;
    }
    for destination in [
        format!("/usr/lib/{TRIPLET}/{name}"),
        format!("/usr/lib64/{name}"),
    ] {
        if !is_inside_a_mount(&destination, container) {
            edits.binds.push(executable(source, destination));
        }
    }
}

pub(super) fn executable(source: &Path, destination: String) -> Bind {
    Bind {
        source: source.to_owned(),
        destination,
        executable: true,
    }
}

/// Whether `path` is under one of the container's own mounts. Mounting there would create a file in
/// the user's volume, or fail if that is read-only.
fn is_inside_a_mount(path: &str, container: &ContainerFacts) -> bool {
    let mut mounts = container.mounted.iter();
    mounts.any(|mount| mount != Path::new("/") && Path::new(path).starts_with(mount))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::driver_files;

    fn destinations(mounted: &[&str]) -> Vec<String> {
        let container = ContainerFacts {
            mounted: mounted.iter().map(PathBuf::from).collect(),
            ..ContainerFacts::default()
        };
        let mut edits = Edits::default();
        add(&mut edits, &driver_files(), &container);
        edits
            .binds
            .into_iter()
            .map(|bind| bind.destination)
            .collect()
    }

    #[test]
    fn nothing_is_mounted_inside_the_containers_own_mounts() {
        let own = "/run/tfgpu/lib/libcuda.so.1";
        let debians = format!("/usr/lib/{TRIPLET}/libcuda.so.1");
        assert_eq!(
            destinations(&["/"]),
            [own, &debians, "/usr/lib64/libcuda.so.1", SMI]
        );
        assert_eq!(destinations(&["/usr/lib64", "/usr/bin"]), [own, &debians]);
        assert_eq!(destinations(&["/usr"]), [own]);
    }
}
