//! The kinds of workload, and what each needs from the host to get its edits.

use super::Reservation;
use crate::error::Result;
use crate::host::config::Config;
use crate::host::gpus::GpuSource;
use crate::host::programs::{self, SYSTEM_PATH};
use crate::host::users::Identity;
use crate::ledger::reader::Reader;
use crate::model::driver::{DriverFiles, SharedParts};
use crate::model::gpu::Inventory;
use crate::model::lease::{Lease, LimitKind};
use crate::workload::oci::{DeviceEdits, DeviceFacts, Hooks, Spec};
use crate::workload::{Cap, ContainerFacts, Edits};
use humantime::format_duration;
use std::time::Duration;

/// A hook gets this much longer than its own deadlines, so that it can report them itself.
const HOOK_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Workload<'a> {
    /// This process, which will become the job's command.
    Job,
    /// This process, which will become `podman run` or `docker run` and hand its room over.
    EngineClient,
    Container {
        spec: &'a Spec,
        can_be_capped: bool,
    },
}

/// A workload, with what has been read from the host for its edits. It has a `Cap` if the capping
/// library could serve it.
pub enum WorkloadFacts<'a> {
    Job(Option<Cap>),
    /// It gets no edits. Its container gets its own when the engine creates it.
    EngineClient,
    Container(ContainerWorkload<'a>),
}

pub struct ContainerWorkload<'a> {
    spec: &'a Spec,
    facts: ContainerFacts,
    devices: DeviceFacts,
    driver: SharedParts,
    cap: Option<Cap>,
    /// Whether its cgroup could start with the cap of one that has ended.
    may_inherit_cap: bool,
}

impl<'a> WorkloadFacts<'a> {
    pub fn read(workload: &Workload<'a>, reader: &Reader, inventory: &Inventory) -> Result<Self> {
        let (spec, can_be_capped) = match *workload {
            Workload::Job => return Ok(Self::Job(read_cap(reader, inventory, None)?)),
            Workload::EngineClient => return Ok(Self::EngineClient),
            Workload::Container {
                spec,
                can_be_capped,
            } => (spec, can_be_capped),
        };
        let driver = reader
            .gpus
            .shared_parts(reader.config, &inventory.driver_version)?;
        let devices = DeviceFacts {
            gpu_major: driver.gpu_major(),
            rootless: !Identity::current().is_root(),
        };
        let facts = spec.facts(devices, &inventory.driver_version);
        // Where CDI has mounted the driver, its libcuda is in the places that ours would take.
        let cap = if facts.has_driver {
            None
        } else {
            read_cap(reader, inventory, Some(&driver.files))?
        };
        Ok(Self::Container(ContainerWorkload {
            spec,
            facts,
            cap,
            devices,
            driver,
            may_inherit_cap: inventory.caps_outlive_cgroups && can_be_capped,
        }))
    }

    pub fn is_confined(&self) -> bool {
        match self {
            Self::Job(_) | Self::EngineClient => false,
            Self::Container(container) => container.facts.confined,
        }
    }

    pub fn cap(&self) -> Option<&Cap> {
        match self {
            Self::Job(cap) => cap.as_ref(),
            Self::EngineClient => None,
            Self::Container(container) => container.cap.as_ref(),
        }
    }

    pub fn edits(&self, reservation: &Reservation, reader: &Reader) -> Result<Edits> {
        let Reservation { lease, limits, .. } = reservation;
        let folder = reader.ledger.folder(&lease.id);
        let cap = match lease.limit {
            LimitKind::Capped => self.cap(),
            _ => None,
        };
        match self {
            Self::Job(_) => Ok(Edits::for_job(&lease.id, limits, &folder, cap)),
            Self::EngineClient => Ok(Edits::default()),
            Self::Container(container) => Ok(Edits {
                devices: container.device_edits(reservation, &reader.gpus)?,
                hooks: Some(container.hooks(lease, reader.config)?),
                ..Edits::for_container(
                    &lease.id,
                    limits,
                    &folder,
                    &container.facts,
                    &container.driver.files,
                    cap,
                )
            }),
        }
    }
}

fn read_cap(
    reader: &Reader,
    inventory: &Inventory,
    found: Option<&DriverFiles>,
) -> Result<Option<Cap>> {
    let files = reader.gpus.cap_files(reader.config, inventory, found)?;
    Ok(files.map(|files| Cap {
        files,
        driver_version: inventory.driver_version.clone(),
        required: reader.config.rules().require_cap,
        gpus_are_well: inventory
            .gpus
            .iter()
            .all(|gpu| gpu.is_healthy() && !gpu.unopened),
        is_roots: Identity::current().is_root(),
    }))
}

impl ContainerWorkload<'_> {
    fn device_edits(&self, reservation: &Reservation, gpus: &GpuSource) -> Result<DeviceEdits> {
        let mut edits = DeviceEdits {
            facts: self.devices,
            ..DeviceEdits::default()
        };
        for granted in &reservation.gpus {
            edits.nodes.push(gpus.node(&granted.gpu)?);
        }
        if !reservation.gpus.is_empty() {
            edits.nodes.extend_from_slice(&self.driver.nodes);
        }
        for path in self.spec.device_paths() {
            let pci = gpus.gpu_behind_drm_node(path);
            if pci.is_some()
                && reservation
                    .gpus
                    .iter()
                    .all(|granted| granted.gpu.pci != pci)
            {
                edits.foreign_drm.push(path.to_owned());
            }
        }
        Ok(edits)
    }

    fn hooks(&self, lease: &Lease, config: &Config) -> Result<Hooks> {
        let timeout = config.lock_timeout + config.nvml_timeout + HOOK_GRACE;
        Ok(Hooks {
            program: programs::own_path()?,
            lease: lease.id.clone(),
            arguments: self.hook_arguments(lease, config),
            search_path: SYSTEM_PATH,
            timeout_seconds: timeout.as_secs().cast_signed(),
        })
    }

    /// The settings that the hooks need. `commands::hook::LeaseArgs` reads them back.
    fn hook_arguments(&self, lease: &Lease, config: &Config) -> Vec<String> {
        let sets_cap = lease.limit == LimitKind::Hard;
        let clears_cap = !sets_cap && self.may_inherit_cap && !lease.gpus.is_empty();
        let mut flags = vec![
            ("--state-dir", config.state_dir.display().to_string()),
            (
                "--lock-timeout",
                format_duration(config.lock_timeout).to_string(),
            ),
        ];
        if sets_cap || clears_cap {
            flags.extend([
                ("--driver-root", config.driver_root.display().to_string()),
                ("--cgroup-root", config.cgroup_root.display().to_string()),
                ("--data-dir", config.data_dir.display().to_string()),
                (
                    "--nvml-timeout",
                    format_duration(config.nvml_timeout).to_string(),
                ),
            ]);
        }
        if let Some(socket) = &config.syslog {
            flags.push(("--syslog", socket.display().to_string()));
        }
        if let Some(socket) = config.debug_socket() {
            flags.push(("--debug-syslog", socket.display().to_string()));
        }
        let mut arguments: Vec<String> = flags
            .into_iter()
            .flat_map(|(flag, value)| [flag.into(), value])
            .collect();
        if clears_cap {
            arguments.push("--clear-cap".into());
        }
        arguments
    }
}
