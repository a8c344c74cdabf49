//! The env, files and mounts for one lease. They are all worked out before any is applied.

use super::config_proto::ConfigProto;
use super::facts::normalized;
use super::oci::{DeviceEdits, Hooks};
use super::{
    CONFIG_PROTO, Cap, ContainerFacts, Content, ENV_RECORD, Env, Folder, FrameworkLimits,
    MOUNT_POINT, Numbering, Provision, is_in_lease_folder, numbering, python,
};
use crate::model::driver::SMI;
use crate::model::lease::{ID_VARIABLE, LeaseId};
use crate::model::request::visible;
use prost::Message;
use std::path::{Path, PathBuf};

/// The `Env` for a shell to source, in the lease's directory.
const ENV_SCRIPT: &str = "env";
/// Login shells drop the container's env, and then read this.
const LOGIN_SCRIPT: &str = "/etc/profile.d/tfgpu.sh";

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

impl Bind {
    pub fn code(source: &Path, destination: &str) -> Self {
        Self {
            executable: true,
            ..Self::data(source, destination)
        }
    }

    pub fn data(source: &Path, destination: &str) -> Self {
        Self {
            source: source.to_owned(),
            destination: destination.to_owned(),
            executable: false,
        }
    }
}

/// What the edits must know about the host that a job runs on.
#[derive(Clone, Debug)]
pub struct JobFacts {
    pub numbering: Numbering,
    /// This program, which answers to `nvidia-smi` in a job. `None` if there is no such command.
    pub smi: Option<PathBuf>,
}

impl Edits {
    /// For a bare process. It uses the host's driver, and finds its files at `folder`.
    pub fn for_job(
        id: &LeaseId,
        limits: &FrameworkLimits,
        folder: &Path,
        job: &JobFacts,
        cap: Option<&Cap>,
    ) -> Self {
        let limits = &numbering::arranged(limits);
        let seen_at = folder.to_string_lossy();
        let mut edits = Self {
            env: Env::new(id, limits, job.numbering, &seen_at),
            ..Self::default()
        };
        python::add_loader(&mut edits, limits, job.numbering, &seen_at);
        if let Some(cap) = cap {
            cap.add_to_job(&mut edits, limits, &seen_at);
        }
        if let Some(smi) = &job.smi {
            edits.folder.add(SMI, Content::Link(smi.clone()));
            edits
                .env
                .prepend
                .push(("PATH".into(), format!("{seen_at}/bin")));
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
        driver: Option<&Provision>,
    ) -> Self {
        let mount_point = container.mount_point();
        // Which of the host's GPUs another container can open is not known.
        let numbering = if container.confined {
            Numbering::Confined
        } else {
            Numbering::Uuids
        };
        let mut edits = Self {
            env: Env::new(id, limits, numbering, mount_point),
            binds: vec![Bind::data(folder, mount_point)],
            ..Self::default()
        };
        edits
            .env
            .note_engines_choice(container.variable(visible::VARIABLE));
        edits.folder.path = folder.to_owned();
        edits.folder.label = container.selinux_label.clone();
        python::add_loader(&mut edits, limits, numbering, mount_point);
        if let Some(driver) = driver {
            driver.add(&mut edits, container);
            if let Some(cap) = driver.cap {
                cap.add_to_container(&mut edits, limits, container);
            }
        }
        edits.mount_text(LOGIN_SCRIPT, login_script(id, mount_point), container);
        if mount_point != MOUNT_POINT && !container.shares_mount_point {
            edits.repeat_at_usual_place(mount_point);
        }
        edits.add_own_files(limits);
        edits
    }

    /// Scripts name paths such as `/run/tfgpu/env` themselves, so those stay until `/run` is covered.
    fn repeat_at_usual_place(&mut self, mount_point: &str) {
        for bind in self.binds.clone() {
            if let Some(inside) = bind.destination.strip_prefix(mount_point) {
                let destination = format!("{MOUNT_POINT}{inside}");
                self.binds.push(Bind {
                    destination,
                    ..bind
                });
            }
        }
    }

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

    /// This comes last, because two of the files hold the finished env.
    fn add_own_files(&mut self, limits: &FrameworkLimits) {
        self.folder
            .add_file(ENV_SCRIPT, self.env.script().into_bytes());
        self.folder.add_json(ENV_RECORD, &self.env);
        self.folder
            .add_file(CONFIG_PROTO, ConfigProto::new(limits).encode_to_vec());
    }
}

/// A shell that still has the env keeps it, along with any change that the user has made.
fn login_script(id: &LeaseId, mount_point: &str) -> String {
    format!("[ \"${{{ID_VARIABLE}-}}\" = {id} ] || . {mount_point}/{ENV_SCRIPT}\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{lease_id, limits};

    const LOADER: &str = "python/sitecustomize.py";

    fn has(edits: &Edits, name: &str) -> bool {
        edits.folder.files().any(|(file, _)| file == name)
    }

    #[test]
    fn only_a_job_with_autoload_gets_the_python_loader() {
        for (text, expected) in [
            ("fraction=0.5", true),
            ("fraction=0.5 autoload=false", false),
            ("count=1", true),
        ] {
            let edits = Edits::for_job(
                &lease_id(),
                &limits(text, &[8000]),
                "/ledger".as_ref(),
                &JobFacts {
                    numbering: Numbering::Hosts,
                    smi: None,
                },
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
