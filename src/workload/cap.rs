//! Puts the capping libraries of `hooks/cap` in front of a workload's driver.

use super::driver::{executable, library_path};
use super::limits::GpuLimit;
use super::{Bind, ContainerFacts, Content, Edits, FrameworkLimits, MOUNT_POINT};
use crate::model::driver::{CUDA, CapFiles, DriverFiles, NVML, TRIPWIRE};
use std::path::{Path, PathBuf};

/// The budget file, in the lease's directory. Whoever can read it can use the budget up, so its
/// directory is closed to the host's other users where it can be.
const BUDGET: &str = "private/budget";
const PRIVATE_FOLDER: &str = "private";
/// The libraries look for it beside NVIDIA's.
const BUDGET_AS_SEEN: &str = "driver/budget";
pub(super) const TRIPWIRE_VARIABLE: &str = "CUDA_INJECTION64_PATH";
/// From this release of the driver on, NVML gives a process in a container its own figure.
const MEASURES_IN_CONTAINERS: u32 = 565;

#[derive(Clone, Debug)]
pub struct Cap {
    pub files: CapFiles,
    pub driver_version: String,
    /// Whether a program that gets past the library is stopped.
    pub required: bool,
    /// Whether every GPU of the host is safe to open. NVML opens all that a process can reach.
    pub gpus_are_well: bool,
    pub is_roots: bool,
}

impl Cap {
    /// The driver's files, with ours under the names of NVIDIA's.
    pub(super) fn in_front_of(&self, driver: &DriverFiles) -> DriverFiles {
        let mut files = driver.clone();
        for library in &mut files.libraries {
            if [CUDA, NVML].contains(&library.name.as_str()) {
                library.source = self.files.libraries.join(&library.name);
            }
        }
        files
    }

    /// `folder` is the lease's directory on the host.
    pub(super) fn add_to_container(
        &self,
        edits: &mut Edits,
        limits: &FrameworkLimits,
        folder: &Path,
        container: &ContainerFacts,
    ) {
        // crun opens what it mounts as the namespace's root, who could not enter a private directory.
        if !container.has_user_namespace {
            edits.folder.add(PRIVATE_FOLDER, Content::PrivateFolder);
        }
        let release = self.driver_version.split('.').next().unwrap_or_default();
        let is_recent = release
            .parse()
            .is_ok_and(|release: u32| release >= MEASURES_IN_CONTAINERS);
        let measurable = is_recent && (container.confined || self.gpus_are_well);
        self.add_budget_and_env(edits, limits, measurable, MOUNT_POINT);
        for (name, source) in self.hidden_libraries() {
            let destination = format!("{MOUNT_POINT}/{name}");
            edits.binds.push(executable(&source, destination));
            edits.folder.add(name, Content::MountPoint);
        }
        // Mounted by itself, it can be read by every user of the container.
        edits.folder.add(BUDGET_AS_SEEN, Content::MountPoint);
        edits.binds.push(Bind {
            source: folder.join(BUDGET),
            destination: format!("{MOUNT_POINT}/{BUDGET_AS_SEEN}"),
            executable: false,
        });
    }

    /// A job gets links and not copies, because the ledger's file system often forbids running code.
    pub(super) fn add_to_job(&self, edits: &mut Edits, limits: &FrameworkLimits, seen_at: &str) {
        // Root's job may go on as another user, as a server's workers do.
        if !self.is_roots {
            edits.folder.add(PRIVATE_FOLDER, Content::PrivateFolder);
        }
        self.add_budget_and_env(edits, limits, self.gpus_are_well, seen_at);
        let mut links = Vec::from(self.hidden_libraries());
        for name in [CUDA, NVML] {
            let library = self.files.libraries.join(name);
            let unversioned = name.trim_end_matches(".1");
            links.push((format!("lib/{name}"), library));
            links.push((format!("lib/{unversioned}"), name.into()));
        }
        links.push((BUDGET_AS_SEEN.into(), Path::new("..").join(BUDGET)));
        for (name, target) in links {
            edits.folder.add(name, Content::Link(target));
        }
    }

    /// Their directory is on no search path. If a program opened NVIDIA's library first, that would
    /// own its public name from then on.
    fn hidden_libraries(&self) -> [(String, PathBuf); 3] {
        [
            ("driver/libtfgpu-cuda.so".into(), self.files.cuda.clone()),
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
        edits
            .folder
            .add_file(BUDGET, self.budget(limits, measurable).into_bytes());
        // It comes first, or an image's own libcuda would be found before it.
        edits.env.prepend.push(library_path(seen_at));
        // A profiler uses the same variable, and then has the right of way.
        let tripwire = format!("{seen_at}/driver/{TRIPWIRE}");
        edits
            .env
            .defaults
            .push((TRIPWIRE_VARIABLE.into(), tripwire));
    }

    /// `hooks/cap/common/terms.rs` reads it.
    fn budget(&self, limits: &FrameworkLimits, measurable: bool) -> String {
        let mut text = format!("required {}\nmeasurable {measurable}\n", self.required);
        for gpu in &limits.gpus {
            text += &format!("gpu {} {}\n", gpu.uuid, share_and_context(gpu));
        }
        if let Some(smallest) = limits.gpus.iter().min_by_key(|gpu| gpu.share) {
            text += &format!("elsewhere {}\n", share_and_context(smallest));
        }
        text + "end\n"
    }
}

/// A framework may take all that is usable. So a context is charged only three quarters of its reserve,
/// and the rest is for what cuBLAS and its like allocate themselves.
fn share_and_context(gpu: &GpuLimit) -> String {
    let reserve = gpu.share - gpu.usable;
    format!("{} {}", gpu.share.0, reserve.0 / 4 * 3)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{driver_files, lease_id, limits};

    fn container(driver_version: &str) -> Edits {
        let cap = Cap {
            files: CapFiles {
                libraries: "/cap".into(),
                cuda: "/real/cuda".into(),
                nvml: "/real/nvml".into(),
            },
            driver_version: driver_version.into(),
            required: false,
            gpus_are_well: true,
            is_roots: true,
        };
        Edits::for_container(
            &lease_id(),
            &limits("memory=2G", &[8192]),
            "/lease".as_ref(),
            &ContainerFacts::default(),
            &driver_files(),
            Some(&cap),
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
        assert!(edits.env.prepend.contains(&library_path(MOUNT_POINT)));
        assert_eq!(edits.env.append, []);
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
            let expected = format!(
                "required false\nmeasurable {measurable}\ngpu GPU-0000aaaa {0} {1}\nelsewhere {0} {1}\nend\n",
                2u64 << 30,
                384 << 20
            );
            assert_eq!(String::from_utf8_lossy(text), expected);
        }
    }
}
