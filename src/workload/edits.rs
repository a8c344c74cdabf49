//! The env, files and mounts for one lease. They are all worked out before any is applied.

use super::config_proto::ConfigProto;
use super::oci::{DeviceEdits, Hooks};
use super::{
    CONFIG_PROTO, Cap, ENV_RECORD, Env, Folder, FrameworkLimits, MOUNT_POINT, driver, python,
};
use crate::model::driver::DriverFiles;
use crate::model::lease::LeaseId;
use prost::Message;
use std::path::{Path, PathBuf};

/// The `Env` for a shell to source, in the lease's directory.
const ENV_SCRIPT: &str = "env";

/// A job has only the env and the folder.
#[derive(Clone, Debug, Default)]
pub struct Edits {
    pub env: Env,
    pub folder: Folder,
    pub binds: Vec<Bind>,
    pub devices: DeviceEdits,
    pub hooks: Option<Hooks>,
}

/// A read-only mount of something on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub destination: String,
    pub executable: bool,
}

/// What the edits must know about the container as its engine made it.
#[derive(Clone, Debug, Default)]
pub struct ContainerFacts {
    /// Whether it will be unable to open any GPU but its own.
    pub confined: bool,
    /// Whether CDI has already mounted the driver.
    pub has_driver: bool,
    pub has_user_namespace: bool,
    /// The destinations of its own mounts.
    pub mounted: Vec<PathBuf>,
    pub selinux_label: Option<String>,
}

impl Edits {
    /// For a bare process. It uses the host's driver, and finds its files at `folder`.
    pub fn for_job(
        id: &LeaseId,
        limits: &FrameworkLimits,
        folder: &Path,
        cap: Option<&Cap>,
    ) -> Self {
        let seen_at = folder.to_string_lossy();
        let mut edits = Self {
            env: Env::new(id, limits, false, &seen_at),
            ..Self::default()
        };
        python::add_loader(&mut edits, limits, &seen_at);
        if let Some(cap) = cap {
            cap.add_to_job(&mut edits, limits, &seen_at);
        }
        edits.add_own_files(limits);
        edits
    }

    /// `folder` is the lease's directory on the host. The caller adds the devices and the hooks.
    pub fn for_container(
        id: &LeaseId,
        limits: &FrameworkLimits,
        folder: &Path,
        container: &ContainerFacts,
        driver_files: &DriverFiles,
        cap: Option<&Cap>,
    ) -> Self {
        let mut edits = Self {
            env: Env::new(id, limits, container.confined, MOUNT_POINT),
            ..Self::default()
        };
        edits.folder.label = container.selinux_label.clone();
        edits.binds.push(Bind {
            source: folder.to_owned(),
            destination: MOUNT_POINT.into(),
            executable: false,
        });
        python::add_loader(&mut edits, limits, MOUNT_POINT);
        if let Some(cap) = cap {
            driver::add(&mut edits, &cap.in_front_of(driver_files), container);
            cap.add_to_container(&mut edits, limits, folder, container);
        } else if !container.has_driver && !limits.gpus.is_empty() {
            driver::add(&mut edits, driver_files, container);
            edits.env.append.push(driver::library_path(MOUNT_POINT));
        }
        edits.add_own_files(limits);
        edits
    }

    /// This comes last, because two of the files hold the finished env.
    fn add_own_files(&mut self, limits: &FrameworkLimits) {
        self.folder
            .add_file(ENV_SCRIPT, self.env.script().into_bytes());
        self.folder.add_json(ENV_RECORD, &self.env);
        self.folder
            .add_file(CONFIG_PROTO, ConfigProto::new(limits).encode_to_vec());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{driver_files, lease_id, limits};

    const LOADER: &str = "python/sitecustomize.py";
    const LIBCUDA: &str = "lib/libcuda.so.1";

    fn has(edits: &Edits, name: &str) -> bool {
        edits.folder.files().any(|(file, _)| file == name)
    }

    fn container(limits: &FrameworkLimits, facts: &ContainerFacts) -> Edits {
        Edits::for_container(
            &lease_id(),
            limits,
            "/ledger".as_ref(),
            facts,
            &driver_files(),
            None,
        )
    }

    #[test]
    fn only_a_share_with_autoload_gets_the_python_loader() {
        for (text, expected) in [
            ("fraction=0.5", true),
            ("fraction=0.5 autoload=false", false),
            ("count=1", false),
        ] {
            let edits = Edits::for_job(
                &lease_id(),
                &limits(text, &[8000]),
                "/ledger".as_ref(),
                None,
            );
            assert_eq!(has(&edits, LOADER), expected, "{text}");
            assert!(
                [CONFIG_PROTO, ENV_RECORD, ENV_SCRIPT]
                    .iter()
                    .all(|name| has(&edits, name))
            );
        }
    }

    #[test]
    fn a_container_gets_the_driver_unless_it_has_one_or_has_no_gpu() {
        let share = limits("fraction=0.5", &[8000]);
        let no_gpu = FrameworkLimits {
            gpus: Vec::new(),
            ..share.clone()
        };
        let served_by_cdi = ContainerFacts {
            has_driver: true,
            ..ContainerFacts::default()
        };
        assert!(has(&container(&share, &ContainerFacts::default()), LIBCUDA));
        assert!(!has(&container(&share, &served_by_cdi), LIBCUDA));
        assert!(!has(
            &container(&no_gpu, &ContainerFacts::default()),
            LIBCUDA
        ));
    }
}
