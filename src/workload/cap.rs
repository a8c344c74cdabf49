//! Puts the capping libraries of `hooks/cap` in front of a workload's driver.

use super::budget::{self, Terms};
use super::{Bind, ContainerFacts, Content, Edits, Folder, FrameworkLimits, LIBRARY_SEARCH};
use crate::model::driver::{
    COMPAT_FRONT, CUDA, CapFiles, NUMBERING_ONLY, NVML, TRIPWIRE, release_of,
};
use std::path::{Path, PathBuf};

/// The budget file, in the lease's directory. Whoever can read it can use the budget up, so its
/// directory is closed to the host's other users where it can be.
pub const BUDGET: &str = "private/budget";
const PRIVATE_FOLDER: &str = "private";
/// Where the capping libraries look for the budget file, which is beside NVIDIA's libraries.
const BUDGET_AS_SEEN: &str = "driver/budget";
/// The file in which the library leaves the lease's peak and its last refusal, as three numbers.
pub const PEAKS: &str = "private/peaks";
pub const PEAKS_BYTES: usize = 3 * size_of::<u64>();
const PEAKS_AS_SEEN: &str = "driver/peaks";
/// The socket of the process that grows the share, if there is one.
pub const SIZER: &str = "sizer";
const SIZER_AS_SEEN: &str = "driver/sizer";

/// The monitor writes here who has taken memory that is promised to the lease.
pub const BLAME: &str = "driver/blame";

/// A link in the lease's directory to the copy of the libraries that it uses, so that the copy is kept.
pub const COPY_LINK: &str = ".cap";
/// The name by which our library loads NVIDIA's libcuda.
const HIDDEN_CUDA: &str = "libtfgpu-cuda.so";
pub(super) const TRIPWIRE_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// From this release of the driver on, NVML gives a process in a container its own figure.
const MEASURES_IN_CONTAINERS: u32 = 565;

#[derive(Clone, Debug)]
pub struct Cap {
    pub files: CapFiles,
    pub driver_version: String,
    pub terms: Terms,
    /// Whether the workload gets a budget. Only a job has any use for the libraries without one.
    pub counts: bool,
    /// Whether every GPU of the host is safe to open. NVML opens all that a process can reach.
    pub gpus_are_well: bool,
    /// Whether NVML would give a process the whole sandbox's figure as its own.
    pub lumps_processes: bool,
    pub is_roots: bool,
}

impl Cap {
    /// Our library that takes the name of one of NVIDIA's, if any does.
    pub(super) fn front_of(&self, name: &str, is_for_compat: bool) -> Option<PathBuf> {
        match name {
            CUDA if is_for_compat => Some(self.files.libraries.join(COMPAT_FRONT)),
            CUDA | NVML => Some(self.files.libraries.join(name)),
            _ => None,
        }
    }

    /// Adds a directory for each of the image's `compat` ones, and returns their names. Each comes earlier
    /// on the library path, so a program loads the capping library, which then loads the image's libcuda.
    /// If the image has no libcuda there, the dynamic loader goes on to the host's.
    pub(super) fn add_in_front_of_image(folder: &mut Folder, compat: &[String]) -> Vec<String> {
        let mut names = Vec::new();
        for (position, images) in compat.iter().enumerate() {
            let name = format!("cap{position}");
            for (link, target) in [
                (CUDA, format!("../lib/{CUDA}")),
                ("libcuda.so", CUDA.into()),
                (HIDDEN_CUDA, format!("{images}/{CUDA}")),
                ("budget", format!("../{BUDGET_AS_SEEN}")),
                ("blame", format!("../{BLAME}")),
                ("sizer", format!("../{SIZER}")),
                ("peaks", format!("../{PEAKS_AS_SEEN}")),
            ] {
                folder.add(format!("{name}/{link}"), Content::Link(target.into()));
            }
            names.push(name);
        }
        names
    }

    pub(super) fn add_to_container(
        &self,
        edits: &mut Edits,
        limits: &FrameworkLimits,
        container: &ContainerFacts,
    ) {
        // crun opens what it mounts as the namespace's root, who could not enter a private directory.
        if !container.has_user_namespace {
            edits.folder.add(PRIVATE_FOLDER, Content::PrivateFolder);
        }
        let is_recent = release_of(&self.driver_version) >= Some(MEASURES_IN_CONTAINERS);
        let measurable = is_recent && (container.confined || self.gpus_are_well);
        let mount_point = container.mount_point();
        self.add_budget_and_env(edits, limits, measurable, mount_point);
        for (name, source) in self.hidden_libraries() {
            let destination = format!("{mount_point}/{name}");
            edits.binds.push(Bind::code(&source, &destination));
            edits.folder.add(name, Content::MountPoint);
        }
        edits
            .folder
            .add(COPY_LINK, Content::Link(self.files.libraries.clone()));
        // Mounted by itself, the budget file can be read by every user of the container.
        edits.folder.add(BUDGET_AS_SEEN, Content::MountPoint);
        let destination = format!("{mount_point}/{BUDGET_AS_SEEN}");
        edits
            .binds
            .push(Bind::data(&edits.folder.path.join(BUDGET), &destination));
        // Whoever can write the file can fill the ledger's file system, and a pod's author is not a user of the node.
        if !container.is_pod {
            edits.folder.add(PEAKS, Content::Writable(PEAKS_BYTES));
            edits.folder.add(PEAKS_AS_SEEN, Content::MountPoint);
            let destination = format!("{mount_point}/{PEAKS_AS_SEEN}");
            let source = edits.folder.path.join(PEAKS);
            edits.binds.push(Bind::writable(&source, &destination));
        }
    }

    /// A job gets links and not copies, because the ledger's file system often forbids running code. One
    /// that is not counted gets libraries that only keep it to its GPUs.
    pub(super) fn add_to_job(&self, edits: &mut Edits, limits: &FrameworkLimits, seen_at: &str) {
        let mut links = Vec::from(self.hidden_libraries());
        let mut prefix = NUMBERING_ONLY;
        if self.counts {
            // Root's job may go on as another user, as a server's workers do.
            if !self.is_roots {
                edits.folder.add(PRIVATE_FOLDER, Content::PrivateFolder);
            }
            self.add_budget_and_env(edits, limits, self.gpus_are_well, seen_at);
            links.push((BUDGET_AS_SEEN.into(), Path::new("..").join(BUDGET)));
            edits.folder.add(PEAKS, Content::Writable(PEAKS_BYTES));
            links.push((PEAKS_AS_SEEN.into(), Path::new("..").join(PEAKS)));
            prefix = "";
        }
        // A program that opens our library by its resolved path must still find NVIDIA's behind it.
        let folders = format!("{seen_at}/lib:{seen_at}/driver");
        edits.env.prepend.push((LIBRARY_SEARCH.into(), folders));
        for name in [CUDA, NVML] {
            let library = self.files.libraries.join(format!("{prefix}{name}"));
            let unversioned = name.trim_end_matches(".1");
            links.push((format!("lib/{name}"), library));
            links.push((format!("lib/{unversioned}"), name.into()));
        }
        links.push((COPY_LINK.into(), self.files.libraries.clone()));
        for (name, target) in links {
            edits.folder.add(name, Content::Link(target));
        }
    }

    /// No search for a public name finds these. If a program opened NVIDIA's library first, that would
    /// own its public name from then on.
    fn hidden_libraries(&self) -> [(String, PathBuf); 3] {
        [
            (format!("driver/{HIDDEN_CUDA}"), self.files.cuda.clone()),
            ("driver/libtfgpu-nvml.so".into(), self.files.nvml.clone()),
            (
                format!("driver/{TRIPWIRE}"),
                self.files.libraries.join(TRIPWIRE),
            ),
        ]
    }

    fn add_budget_and_env(
        &self,
        edits: &mut Edits,
        limits: &FrameworkLimits,
        measurable: bool,
        seen_at: &str,
    ) {
        let text = budget::text(&self.terms, limits, measurable && !self.lumps_processes);
        edits.folder.add_file(BUDGET, text.into_bytes());
        edits
            .folder
            .add(SIZER_AS_SEEN, Content::Link(Path::new("..").join(SIZER)));
        // A profiler uses the same variable, and then has the right of way.
        let tripwire = format!("{seen_at}/driver/{TRIPWIRE}");
        edits
            .env
            .defaults
            .push((TRIPWIRE_VARIABLE.into(), tripwire));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{driver_files, lease_id, limits};
    use crate::workload::Provision;

    fn container(driver_version: &str) -> Edits {
        let cap = Cap {
            files: CapFiles {
                libraries: "/cap".into(),
                cuda: "/real/cuda".into(),
                nvml: "/real/nvml".into(),
            },
            driver_version: driver_version.into(),
            terms: Terms::default(),
            counts: true,
            gpus_are_well: true,
            lumps_processes: false,
            is_roots: true,
        };
        Edits::for_container(
            &lease_id(),
            &limits("memory=2G", &[8192]),
            "/lease".as_ref(),
            &ContainerFacts::default(),
            Some(&Provision {
                cap: Some(&cap),
                ..Provision::plain(&driver_files())
            }),
        )
    }

    #[test]
    fn nvidias_library_is_mounted_only_under_its_private_name() {
        let edits = container("580.1");
        for bind in &edits.binds {
            let is_libcuda = bind.destination.ends_with(CUDA);
            assert_eq!(
                bind.source == Path::new("/cap").join(CUDA),
                is_libcuda,
                "{bind:?}"
            );
        }
    }

    #[test]
    fn nvml_is_trusted_in_a_container_only_from_release_565() {
        for (version, measurable) in [("560.35.03", false), ("565.57.01", true), ("", false)] {
            let edits = container(version);
            let Some((_, Content::Bytes(text))) =
                edits.folder.files().find(|(name, _)| *name == BUDGET)
            else {
                panic!("there is no budget");
            };
            let expected = format!("measurable {measurable}\n");
            assert!(String::from_utf8_lossy(text).contains(&expected));
        }
    }
}
