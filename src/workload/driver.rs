//! Mounts the host's driver into a container.

use super::{Bind, Cap, ContainerFacts, Content, Edits, Graphics, LIBRARY_SEARCH, graphics};
use crate::model::driver::{DriverFiles, HostFile, SMI, TRIPLET};
use crate::text::join;
use std::path::PathBuf;

/// How the names start of libcuda, NVML, and the libraries that libcuda loads by itself. These also go
/// where a program that has lost its env will look for them.
const COMPUTE_LIBRARIES: [&str; 7] = [
    "libcuda.so.",
    "libnvidia-ml.so.",
    "libnvidia-ptxjitcompiler.so.",
    "libnvidia-nvvm.so.",
    "libnvidia-nvvm70.so.",
    "libnvidia-gpucomp.so.",
    "libnvidia-tileiras.so.",
];

/// The driver as one container gets it.
#[derive(Clone, Debug)]
pub struct Provision<'a> {
    pub files: &'a DriverFiles,
    pub cap: Option<&'a Cap>,
    /// The image's directories whose libcuda comes before the host's.
    pub compat: Vec<String>,
    pub graphics: Option<Graphics>,
    pub committable: bool,
}

impl<'a> Provision<'a> {
    /// For computing alone, with the host's libcuda and no capping library.
    pub fn plain(files: &'a DriverFiles) -> Self {
        Self {
            files,
            cap: None,
            compat: Vec::new(),
            graphics: None,
            committable: false,
        }
    }

    pub(super) fn add(&self, edits: &mut Edits, container: &ContainerFacts) {
        self.add_directory(edits, container.mount_point());
        self.add_search_paths(edits, container);
        if !self.committable {
            self.add_to_usr(edits, container);
        }
        for socket in &self.files.sockets {
            if !container.mounted.contains(&PathBuf::from(&socket.name)) {
                edits.binds.push(Bind::data(&socket.source, &socket.name));
            }
        }
        graphics::add_opencl(edits, self.files, container);
        if let Some(graphics) = &self.graphics {
            graphics.add(edits, container);
        }
    }

    /// The capping library that takes this file's name, if one does.
    fn front_of(&self, file: &HostFile) -> Option<PathBuf> {
        self.cap?.front_of(&file.name, !self.compat.is_empty())
    }

    fn bind(&self, file: &HostFile, folder: &str) -> Bind {
        let source = self.front_of(file).unwrap_or(file.source.clone());
        Bind::code(&source, &format!("{folder}/{}", file.name))
    }

    /// Fills `lib` in the lease's directory. That is read-only in the container, so each mount point
    /// must exist beforehand.
    fn add_directory(&self, edits: &mut Edits, mount_point: &str) {
        let lib = format!("{mount_point}/lib");
        edits.folder.add("lib", Content::Folder);
        edits.folder.add("bin", Content::Link("lib/bin".into()));
        let files = self.files.libraries_and_programs();
        if let Some(prepared) = &self.files.prepared {
            edits.binds.push(Bind::code(prepared, &lib));
            let fronted = files.filter(|file| self.front_of(file).is_some());
            edits
                .binds
                .extend(fronted.map(|file| self.bind(file, &lib)));
            return;
        }
        for file in files {
            edits
                .folder
                .add(format!("lib/{}", file.name), Content::MountPoint);
            edits.binds.push(self.bind(file, &lib));
        }
        for (name, target) in self.files.links() {
            edits
                .folder
                .add(format!("lib/{name}"), Content::Link(target.into()));
        }
    }

    /// Each directory on the paths is in the lease's, so that a later start can tell them from the image's.
    fn add_search_paths(&self, edits: &mut Edits, container: &ContainerFacts) {
        let mount_point = container.mount_point();
        let mut names = Vec::new();
        if self.cap.is_some() {
            names = Cap::add_in_front_of_image(&mut edits.folder, &self.compat);
        }
        for (position, folder) in self.compat.iter().enumerate() {
            let name = format!("compat{position}");
            edits.folder.add(&name, Content::Link(folder.into()));
            names.push(name);
        }
        names.push("lib".into());
        // These come first, or a stub or an outdated libcuda on the image's path would be found instead.
        let folders = names.iter().map(|name| format!("{mount_point}/{name}"));
        let env = &mut edits.env;
        env.prepend
            .push((LIBRARY_SEARCH.into(), join(folders, ":")));
        env.append
            .push(("LIBRARY_PATH".into(), format!("{mount_point}/lib")));
        // Without a `PATH`, programs search the usual places, and one with ours alone would end that.
        if container.variable("PATH").is_some() {
            env.append
                .push(("PATH".into(), format!("{mount_point}/bin")));
        }
    }

    fn add_to_usr(&self, edits: &mut Edits, container: &ContainerFacts) {
        for library in &self.files.libraries {
            let mut starts = COMPUTE_LIBRARIES.iter();
            if starts.any(|start| library.name.starts_with(start)) {
                for folder in [&format!("/usr/lib/{TRIPLET}"), "/usr/lib64"] {
                    edits.mount_in_image(self.bind(library, folder), container);
                }
            }
        }
        if let Some(smi) = self.files.named(SMI) {
            edits.mount_in_image(self.bind(smi, "/usr"), container);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::driver_files;

    const OWN: &str = "/run/tfgpu/lib/libcuda.so.1";
    const OWN_SMI: &str = "/run/tfgpu/lib/bin/nvidia-smi";

    fn destinations(provision: &Provision, mounted: &[&str]) -> Vec<String> {
        let container = ContainerFacts {
            mounted: mounted.iter().map(PathBuf::from).collect(),
            ..ContainerFacts::default()
        };
        let mut edits = Edits::default();
        provision.add(&mut edits, &container);
        edits
            .binds
            .into_iter()
            .map(|bind| bind.destination)
            .collect()
    }

    #[test]
    fn nothing_is_mounted_inside_the_containers_own_mounts() {
        let files = driver_files();
        let given = |mounted| destinations(&Provision::plain(&files), mounted);
        let debians = format!("/usr/lib/{TRIPLET}/libcuda.so.1");
        assert_eq!(
            given(&["/"]),
            [
                OWN,
                OWN_SMI,
                &debians,
                "/usr/lib64/libcuda.so.1",
                "/usr/bin/nvidia-smi"
            ]
        );
        assert_eq!(given(&["/usr/lib64", "/usr/bin"]), [OWN, OWN_SMI, &debians]);
        assert_eq!(given(&["/usr"]), [OWN, OWN_SMI]);
    }

    #[test]
    fn a_prepared_driver_takes_one_mount_in_a_committable_container() {
        let files = DriverFiles {
            prepared: Some("/prepared".into()),
            ..driver_files()
        };
        let provision = Provision {
            committable: true,
            ..Provision::plain(&files)
        };
        assert_eq!(destinations(&provision, &[]), ["/run/tfgpu/lib"]);
    }
}
