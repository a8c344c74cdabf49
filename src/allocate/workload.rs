//! The kinds of workload, and what each needs from the host to get its edits.

use super::Reservation;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::image::Image;
use crate::host::logging::OrLog;
use crate::host::programs::{self, SYSTEM_PATH};
use crate::host::users::Identity;
use crate::ledger;
use crate::model::driver::{DriverFiles, SharedParts};
use crate::model::gpu::{Gpu, Inventory};
use crate::model::lease::{Lease, LimitKind};
use crate::model::request::{Key, Request};
use crate::nvidia::driver::{char_links, prepared};
use crate::nvidia::gpus::GpuSource;
use crate::placement::Placement;
use crate::state::reader::Reader;
use crate::workload::budget::Terms;
use crate::workload::oci::{DeviceEdits, DeviceFacts, Hooks, Spec};
use crate::workload::{
    Cap, ContainerFacts, Edits, Graphics, JobFacts, Numbering, Provision, compat, wants_graphics,
};
use humantime::format_duration;
use std::path::Path;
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
        bundle: Bundle<'a>,
        can_have_hard_limit: bool,
    },
}

impl Workload<'_> {
    /// Whether it is a container whose image says which CUDA it needs.
    pub fn names_cuda_version(&self) -> bool {
        match self {
            Self::Container { bundle, .. } => compat::needed_cuda(&bundle.spec.env()).is_some(),
            Self::Job | Self::EngineClient => false,
        }
    }
}

/// A container as its engine has made it.
#[derive(Clone, Copy)]
pub struct Bundle<'a> {
    pub spec: &'a Spec,
    /// The container's root file system, on the host.
    pub root: &'a Path,
}

/// A workload, with what has been read from the host for its edits. It has a `Cap` if the capping
/// library could serve it.
pub enum WorkloadFacts<'a> {
    Job(JobFacts, Option<Cap>),
    /// The client gets no edits. Its container gets its own when the engine creates it.
    EngineClient,
    Container(Box<ContainerWorkload<'a>>),
}

pub struct ContainerWorkload<'a> {
    bundle: Bundle<'a>,
    facts: ContainerFacts,
    devices: DeviceFacts,
    driver: SharedParts,
    cap: Option<Cap>,
    /// Whether its cgroup could start with the hard limit of one that has ended.
    may_inherit_limit: bool,
}

impl<'a> WorkloadFacts<'a> {
    pub fn read(workload: &Workload<'a>, reader: &Reader, inventory: &Inventory) -> Result<Self> {
        let (bundle, can_have_hard_limit) = match *workload {
            Workload::Job => {
                return Ok(Self::Job(
                    read_job(inventory)?,
                    read_cap(reader, inventory, None)?,
                ));
            }
            Workload::EngineClient => return Ok(Self::EngineClient),
            Workload::Container {
                bundle,
                can_have_hard_limit,
            } => (bundle, can_have_hard_limit),
        };
        let version = &inventory.driver_version;
        let mut driver = reader.gpus.shared_parts(reader.config, version)?;
        if reader.gpus.driver().is_some() {
            let prepared = prepared::find_or_make(&reader.config.data_dir, version, &driver.files);
            driver.files.prepared = prepared.or_log("give the driver as one directory");
        }
        let devices = DeviceFacts {
            gpu_major: driver.gpu_major(),
            capability_major: capability_major(reader, inventory),
            rootless: !Identity::current().is_root(),
        };
        Ok(Self::Container(Box::new(ContainerWorkload {
            bundle,
            facts: bundle.spec.facts(devices),
            cap: read_cap(reader, inventory, Some(&driver.files))?,
            devices,
            driver,
            may_inherit_limit: inventory.limits_outlive_cgroups && can_have_hard_limit,
        })))
    }

    pub fn is_confined(&self) -> bool {
        match self {
            Self::Job(..) | Self::EngineClient => false,
            Self::Container(container) => container.facts.confined,
        }
    }

    /// Whether the lease gets a budget whose size can be changed. Whole GPUs get one only for that.
    pub fn is_resizable(&self, request: &Request, placement: &Placement) -> bool {
        let has_library = match self {
            Self::Job(_, cap) => cap.is_some(),
            Self::EngineClient => false,
            Self::Container(container) => container.cap.is_some() && !container.facts.is_pod,
        };
        let is_counted = placement.limit == LimitKind::Capped
            || (placement.limit == LimitKind::Whole && request.cap);
        has_library && is_counted && placement.gpus.iter().all(|granted| granted.gpu.can_resize)
    }

    /// Fails for a container whose share could not grow as it asks.
    pub fn check_growth(&self, request: &Request) -> Result<()> {
        if request.up_to.is_none()
            || self
                .container()
                .is_none_or(|facts| facts.selinux_label.is_none())
        {
            return Ok(());
        }
        let summary = format!(
            "{} cannot be honoured, because SELinux keeps the container from asking for more",
            request.spelling.key(Key::UpTo)
        );
        Err(Error::request(summary)
            .with_remedy("add --security-opt label=disable, or ask for a fixed share"))
    }

    /// The image's directories whose libcuda comes before the host's. It fails for an image that could
    /// not run on these GPUs, so it is asked before the lease is written.
    pub fn compat_folders(
        &self,
        request: &Request,
        inventory: &Inventory,
        placement: &Placement,
    ) -> Result<Vec<String>> {
        let Some(image) = self.container() else {
            return Ok(Vec::new());
        };
        let mut for_each_gpu = Vec::new();
        for granted in &placement.gpus {
            for_each_gpu.push(compat::folders(request, image, inventory, &granted.gpu)?);
        }
        // One libcuda must serve them all, and the host's suits any.
        let fewest = for_each_gpu.into_iter().min_by_key(Vec::len);
        Ok(fewest.unwrap_or_default())
    }

    /// The request, kept to the GPUs that its image can run on if the host has enough of those.
    pub fn narrowed(&self, request: &Request, inventory: &Inventory) -> Request {
        let Some(image) = self.container() else {
            return request.clone();
        };
        let (able, unable): (Vec<&Gpu>, Vec<&Gpu>) = inventory
            .gpus
            .iter()
            .filter(|gpu| gpu.uuid.is_known() && request.allows(gpu))
            .partition(|gpu| compat::folders(request, image, inventory, gpu).is_ok());
        if unable.is_empty() || able.len() < request.count {
            return request.clone();
        }
        request.pinned(&Vec::from_iter(able.iter().map(|gpu| gpu.uuid.clone())))
    }

    fn container(&self) -> Option<&ContainerFacts> {
        match self {
            Self::Container(container) => Some(&container.facts),
            Self::Job(..) | Self::EngineClient => None,
        }
    }

    pub fn edits(
        &self,
        reservation: &Reservation,
        request: &Request,
        compat: Vec<String>,
        reader: &Reader,
    ) -> Result<Edits> {
        let Reservation { lease, limits, .. } = reservation;
        let folder = reader.ledger.folder(&lease.id);
        match self {
            Self::Job(job, found) => {
                let mut cap = None;
                if job_gets_library(reservation, request) {
                    cap = found.clone().map(|cap| Cap {
                        counts: is_counted(lease),
                        ..cap
                    });
                }
                Ok(Edits::for_job(
                    &lease.id,
                    limits,
                    &folder,
                    job,
                    cap.as_ref(),
                ))
            }
            Self::EngineClient => Ok(Edits::default()),
            Self::Container(container) => {
                let cap = if is_counted(lease) {
                    container.cap.as_ref()
                } else {
                    None
                };
                let provision = Provision {
                    cap,
                    compat,
                    graphics: container.graphics(reservation, &reader.gpus),
                    committable: request.committable,
                    ..Provision::plain(&container.driver.files)
                };
                container.edits(reservation, &provision, reader)
            }
        }
    }
}

/// `None` on a host with no MIG device, where the capability nodes lead to nothing.
fn capability_major(reader: &Reader, inventory: &Inventory) -> Option<i64> {
    inventory.gpus.iter().find(|gpu| gpu.mig.is_some())?;
    reader.gpus.driver()?.capability_major()
}

fn is_counted(lease: &Lease) -> bool {
    lease.limit == LimitKind::Capped || lease.resizable
}

/// A job that is not capped gets it too, where it is proved, because it keeps the job to its GPUs.
fn job_gets_library(reservation: &Reservation, request: &Request) -> bool {
    let mut gpus = reservation.gpus.iter();
    let is_proved = gpus.all(|granted| granted.gpu.library_ready);
    reservation.lease.limit == LimitKind::Capped || (is_proved && request.cap)
}

fn read_job(inventory: &Inventory) -> Result<JobFacts> {
    let smi = programs::find("nvidia-smi".as_ref());
    Ok(JobFacts {
        numbering: Numbering::for_job(inventory),
        smi: smi.map(|_| programs::own_path()).transpose()?,
    })
}

fn read_cap(
    reader: &Reader,
    inventory: &Inventory,
    found: Option<&DriverFiles>,
) -> Result<Option<Cap>> {
    let files = reader.gpus.cap_files(reader.config, inventory, found)?;
    let terms = Terms {
        required: reader.config.rules().must_enforce,
        key: ledger::random_id()?.to_string(),
        patience: reader.config.longest_resize(),
    };
    Ok(files.map(|files| Cap {
        files,
        driver_version: inventory.driver_version.clone(),
        terms,
        counts: true,
        lumps_processes: inventory.lumps_processes,
        gpus_are_well: inventory.gpus.len() >= inventory.count
            && inventory.gpus.iter().all(Gpu::was_read),
        is_roots: Identity::current().is_root(),
    }))
}

impl ContainerWorkload<'_> {
    fn edits(
        &self,
        reservation: &Reservation,
        provision: &Provision,
        reader: &Reader,
    ) -> Result<Edits> {
        let Reservation { lease, limits, .. } = reservation;
        let folder = reader.ledger.folder(&lease.id);
        let driver = if lease.gpus.is_empty() {
            None
        } else {
            Some(provision)
        };
        let mut edits = Edits {
            devices: self.device_edits(reservation, reader)?,
            hooks: Some(self.hooks(lease, reader.config)?),
            ..Edits::for_container(&lease.id, limits, &folder, &self.facts, driver)
        };
        if let Some(image) = Image::at(self.bundle.root) {
            edits.follow_dangling_links(&self.facts, |path| image.dangling_target(path));
        }
        Ok(edits)
    }

    fn graphics(&self, reservation: &Reservation, gpus: &GpuSource) -> Option<Graphics> {
        if !wants_graphics(&self.facts) {
            return None;
        }
        Some(Graphics {
            files: gpus.driver()?.graphics_files(),
            minors: reservation
                .gpus
                .iter()
                .map(|granted| granted.gpu.minor)
                .collect(),
        })
    }

    fn device_edits(&self, reservation: &Reservation, reader: &Reader) -> Result<DeviceEdits> {
        let mut edits = DeviceEdits {
            facts: self.devices,
            ..DeviceEdits::default()
        };
        for granted in &reservation.gpus {
            edits.nodes.push(reader.gpus.node(&granted.gpu)?);
        }
        if !reservation.gpus.is_empty() {
            edits.nodes.extend_from_slice(&self.driver.nodes);
        }
        let Some(driver) = reader.gpus.driver() else {
            return Ok(edits);
        };
        let timeout = reader.config.nvml_timeout;
        let granted = || reservation.gpus.iter().map(|granted| &granted.gpu);
        for gpu in granted() {
            edits.nodes.extend(driver.capability_nodes(gpu, timeout)?);
        }
        if wants_graphics(&self.facts) && granted().any(Gpu::can_draw) {
            edits.nodes.extend(driver.modeset_node(timeout));
            for pci in granted().flat_map(|gpu| &gpu.pci) {
                edits.nodes.extend(driver.drm_nodes(pci));
            }
        }
        char_links::make(&edits.nodes, &reader.config.cgroup_root);
        for path in self.bundle.spec.device_paths() {
            let pci = driver.gpu_behind_drm_node(path);
            if pci.is_some() && granted().all(|gpu| gpu.pci != pci) {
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
        let sets_limit = lease.limit == LimitKind::Hard;
        let clears_limit = !sets_limit && self.may_inherit_limit && !lease.gpus.is_empty();
        let mut flags = vec![
            ("--state-dir", config.state_dir.display().to_string()),
            (
                "--lock-timeout",
                format_duration(config.lock_timeout).to_string(),
            ),
        ];
        if sets_limit || clears_limit {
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
        if clears_limit {
            arguments.push(Hooks::CLEAR_LIMIT.into());
        }
        arguments
    }
}
