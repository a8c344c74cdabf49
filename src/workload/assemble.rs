//! Gathers all of a workload's edits: its env, the Python loader, the driver and the capping library.

use super::config_proto::ConfigProto;
use super::{
    Bind, CONFIG_PROTO, Cap, ContainerFacts, Content, ENV_RECORD, Edits, Env, FrameworkLimits,
    JobFacts, LIMITS_RECORD, MOUNT_POINT, Numbering, Provision, numbering, python,
};
use crate::model::driver::SMI;
use crate::model::lease::{ID_VARIABLE, LeaseId};
use crate::model::request::visible;
use prost::Message;
use std::path::Path;

/// The `Env` for a shell to source, in the lease's directory.
const ENV_SCRIPT: &str = "env";
/// Login shells drop the container's env, and then read this.
const LOGIN_SCRIPT: &str = "/etc/profile.d/tfgpu.sh";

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

    /// This comes last, because two of the files hold the finished env.
    fn add_own_files(&mut self, limits: &FrameworkLimits) {
        self.folder
            .add_file(ENV_SCRIPT, self.env.script().into_bytes());
        self.folder.add_json(ENV_RECORD, &self.env);
        self.folder.add_json(LIMITS_RECORD, limits);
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
}
