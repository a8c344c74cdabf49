//! From a spec that asks for a GPU to a spec that has one.

use super::{Allocator, Ask, Reservation};
use crate::engines::names as container_name;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::ledger::{Lease, LeaseId, Limit, State};
use crate::workload::Edits;
use crate::workload::oci::{Gpus, Hooks, Spec, Subject};
use serde_json::Value;
use std::path::Path;

/// What a way in knows that the spec does not.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// A process that outlives the container's creation. If it ends first, the creation has failed.
    pub creator: Option<u32>,
    pub runtime_root: Option<String>,
}

/// Serves a spec, and has `deliver` hand the result on. `false` if it must pass unchanged, in which
/// case a spec that asks for nothing has touched neither config, ledger nor driver.
pub fn edit_spec(
    input: &[u8],
    config: Option<&Path>,
    origin: impl FnOnce() -> Origin,
    deliver: impl FnOnce(&Spec) -> Result<()>,
) -> Result<bool> {
    let Some(subject) = Subject::of(input).transpose() else {
        return Ok(false);
    };
    let config = Config::load(config)?;
    let serve = || {
        let (subject, allocator) = (subject?, Allocator::new(&config)?);
        let Some(reservation) = allocator.container(input, &subject, origin(), deliver)? else {
            return Ok(false);
        };
        super::log(&config, Ok(&reservation));
        Ok(true)
    };
    serve().inspect_err(|error| super::log(&config, Err(error)))
}

impl Allocator<'_> {
    /// The room that `tfgpu run` took for this very request. After a restart it is long gone.
    fn handed_over(&self, subject: &Subject) -> Option<Lease> {
        let id = LeaseId::parse(
            subject
                .request
                .typed
                .get("lease")
                .filter(|_| subject.pod_uid.is_none())?,
        )?;
        // Whoever can have root start a container, as under Docker, could do anything else too.
        let place = self
            .ledger
            .living(&id)
            .filter(|entry| entry.own || self.ledger.me.is_root())?
            .lease;
        (place.job && place.state == State::Pending && place.request == subject.request.record())
            .then_some(*place)
    }

    /// `None` if an earlier way in has just served this spec, so that it must be left alone.
    fn container(
        &self,
        input: &[u8],
        subject: &Subject,
        origin: Origin,
        deliver: impl FnOnce(&Spec) -> Result<()>,
    ) -> Result<Option<Reservation>> {
        if subject
            .lease
            .as_ref()
            .and_then(|id| self.ledger.own(id))
            .is_some_and(|lease| lease.state == State::Pending)
        {
            return Ok(None);
        }
        let handed = self.handed_over(subject);
        let chosen = match &handed {
            Some(place) => Some(
                place
                    .gpus
                    .iter()
                    .map(|holding| holding.uuid.0.as_str())
                    .collect(),
            ),
            None => subject
                .container
                .as_ref()
                .and_then(|name| subject.request.assigned(name)),
        };
        // Whoever chose no GPU for it knew that what room there is belongs to others.
        let sent_to_cpu = chosen.as_ref().is_some_and(Vec::is_empty);
        let request = &subject.request.pinned(chosen.unwrap_or_default());
        let uncappable = self.uncappable(subject);
        let mut spec = Spec::parse(input)?;
        spec.undo_edits();
        let name = subject
            .pod_path
            .clone()
            .or_else(|| container_name::docker(spec.source_of("/etc/hostname")?));
        let mut lease = Lease {
            pod: subject
                .pod_uid
                .as_ref()
                .map(|uid| crate::text::clip(uid, 64)),
            runtime_root: origin.runtime_root,
            ..self.new_lease(request, name.as_deref().unwrap_or(spec.hostname()))?
        };
        if let Some(creator) = origin.creator {
            lease.follow(creator);
        }
        if let Some(place) = &handed {
            (lease.uid, lease.quota) = (place.uid, place.quota);
        }
        let mut ask = Ask {
            request,
            lease,
            uncappable,
            place: handed,
        };

        // All that can fail for want of the driver does so before any room is taken.
        let inventory = self.inventory(request)?;
        let may_inherit_cap = inventory.caps_outlive_cgroups && uncappable.is_none();
        let driver_version = inventory.driver_version.clone();
        let (files, mut nodes) = self.hardware.shared(self.config, &driver_version)?;
        let mut gpus = Gpus {
            major: nodes.first().map(|control| control.major),
            driver_version,
            foreign_drm: Vec::new(),
            rootless: !self.ledger.me.is_root(),
        };
        let target = spec.target(&gpus);
        ask.lease.confined = target.confined;

        let reservation = if sent_to_cpu {
            self.fall_back(
                &ask,
                Error::no_room("no GPU was set aside for this container: create it afresh"),
            )
        } else {
            self.reserve(&ask, inventory)
        }?;
        self.or_release(&reservation, || {
            let Reservation {
                lease,
                gpus: granted,
                limits,
            } = &reservation;
            let own = granted
                .iter()
                .map(|gpu| self.hardware.node(gpu))
                .collect::<Result<Vec<_>>>()?;
            nodes = if own.is_empty() {
                own
            } else {
                [own, std::mem::take(&mut nodes)].concat()
            };
            let foreign = spec
                .device_paths()
                .filter(|path| self.hardware.is_foreign_drm(path, granted));
            gpus.foreign_drm = foreign.map(str::to_owned).collect();
            let folder = self.ledger.folder(&lease.id);
            let mut edits = Edits::for_container(
                &lease.id,
                limits,
                request.autoload,
                &folder,
                &target,
                (&files, nodes),
            );
            self.write_folder(&reservation, &mut edits, spec.mount_label())?;
            spec.apply(&edits, &gpus, &self.hooks(lease, may_inherit_cap)?)?;
            deliver(&spec)
        })?;
        // Thousands of small frees, just before the process ends or execs.
        std::mem::forget(spec);
        Ok(Some(reservation))
    }

    /// Serves a spec that tfgpu has written itself, and that no engine will start.
    pub fn edit_own_spec(&self, spec: &Value, origin: Origin) -> Result<(Spec, Reservation)> {
        let bytes = spec.to_string().into_bytes();
        let subject =
            Subject::of(&bytes)?.ok_or_else(|| Error::host("tfgpu's own spec asks for nothing"))?;
        let mut edited = None;
        let deliver = |spec: &Spec| {
            edited = Some(spec.clone());
            Ok(())
        };
        let reservation = self.container(&bytes, &subject, origin, deliver)?;
        edited
            .zip(reservation)
            .ok_or_else(|| Error::host("tfgpu's own spec was served before"))
    }

    fn uncappable(&self, subject: &Subject) -> Option<&'static str> {
        if !self.ledger.me.is_root() {
            Some("only root's containers can have one")
        } else if !subject.has_cgroup {
            Some("this container has no cgroup of its own")
        } else {
            None
        }
    }

    fn hooks(&self, lease: &Lease, may_inherit_cap: bool) -> Result<Hooks> {
        let config = self.config;
        let time = |duration| humantime::format_duration(duration).to_string();
        let mut flags = vec![
            ("--state-dir", config.state_dir.display().to_string()),
            ("--lock-timeout", time(config.lock_timeout)),
        ];
        let clears_cap = may_inherit_cap && lease.limit != Limit::Hard && !lease.gpus.is_empty();
        if lease.limit == Limit::Hard || clears_cap {
            flags.push(("--driver-root", config.driver_root.display().to_string()));
            flags.push(("--cgroup-root", config.cgroup_root.display().to_string()));
            flags.push(("--data-dir", config.data_dir.display().to_string()));
            flags.push(("--nvml-timeout", time(config.nvml_timeout)));
        }
        let mut arguments: Vec<String> = flags
            .into_iter()
            .flat_map(|(flag, value)| [flag.to_owned(), value])
            .collect();
        if clears_cap {
            arguments.push("--clear-cap".into());
        }
        Ok(Hooks {
            program: crate::host::programs::own_path()?,
            lease: lease.id.clone(),
            arguments,
            // Long enough for the hook's own deadlines to speak first.
            timeout_seconds: (config.lock_timeout + config.nvml_timeout)
                .as_secs()
                .cast_signed()
                + 10,
        })
    }
}
