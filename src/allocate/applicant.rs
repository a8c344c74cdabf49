//! Whoever asks for room, and the records that are written for them.

use super::container::Origin;
use super::workload::Workload;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::host::{clock, process};
use crate::ledger;
use crate::model::lease::{self, GpuShare, Lease, State};
use crate::model::request::Request;
use crate::model::snapshot::Snapshot;
use crate::placement::{Admission, Capping, Patience, Placement, Reach, Standing};
use crate::text::clip;
use crate::workload::oci::{GpuContainer, Spec};

/// The longest name in a record, in characters. It keeps the record far below the size limit.
pub const MAX_NAME: usize = 256;
const MAX_POD_UID: usize = 64;

pub struct Applicant<'a> {
    pub(super) request: Request,
    pub(super) workload: Workload<'a>,
    pub(super) standing: Standing,
    capping: Capping,
    sent_to_cpu: bool,
    /// All of the lease that does not depend on the decision.
    draft: Lease,
}

impl<'a> Applicant<'a> {
    fn new(
        config: &Config,
        request: &Request,
        name: &str,
        workload: Workload<'a>,
        capping: Capping,
    ) -> Result<Self> {
        let me = Identity::current();
        let draft = Lease {
            version: lease::VERSION,
            id: ledger::random_id()?,
            uid: me.uid(),
            quota: config.quota_of(me.uid()),
            name: clip(name, MAX_NAME),
            request: request.lease_record(),
            boot_id: me.boot_id.clone(),
            pid_namespace: me.pid_namespace,
            created: clock::unix_seconds(),
            since: clock::uptime_micros(),
            ..Lease::default()
        };
        Ok(Self {
            request: request.clone(),
            workload,
            standing: Standing::Newcomer,
            capping,
            sent_to_cpu: false,
            draft,
        })
    }

    pub fn job(config: &Config, request: &Request, name: &str) -> Result<Self> {
        let capping = Capping::Impossible("only a container can have one");
        Self::new(config, request, name, Workload::Job, capping)?.held_by_this_process(State::Bound)
    }

    pub fn engine_client(config: &Config, request: &Request, name: &str) -> Result<Self> {
        Self::new(
            config,
            request,
            name,
            Workload::EngineClient,
            Capping::Deferred,
        )?
        .held_by_this_process(State::Pending)
    }

    fn held_by_this_process(mut self, state: State) -> Result<Self> {
        let Some(this_process) = process::identify(std::process::id()) else {
            return Err(Error::host("cannot find this process in /proc").with_remedy("mount it"));
        };
        self.draft.follow(this_process);
        self.draft.job = true;
        self.draft.locked = true;
        self.draft.state = state;
        Ok(self)
    }

    /// `handed_over` is the lease that `tfgpu run` took for this container, if there is one.
    pub(super) fn container(
        config: &Config,
        container: &GpuContainer,
        spec: &'a Spec,
        name: &str,
        origin: Origin,
        handed_over: Option<Lease>,
    ) -> Result<Self> {
        let capping = capping_of(container);
        let can_be_capped = capping == Capping::Possible;
        let workload = Workload::Container {
            spec,
            can_be_capped,
        };
        let mut applicant = Self::new(config, &container.request, name, workload, capping)?;
        applicant.draft.pod = container.pod_uid.as_ref().map(|uid| clip(uid, MAX_POD_UID));
        applicant.draft.runtime_root = origin.runtime_root;
        if let Some(creator) = origin.creator.and_then(process::identify) {
            applicant.draft.follow(creator);
        }

        let mut chosen_earlier = container.assigned_gpus().map(<[_]>::to_vec);
        if let Some(earlier) = handed_over {
            chosen_earlier = Some(earlier.gpus.iter().map(|gpu| gpu.uuid.clone()).collect());
            applicant.draft.id = earlier.id.clone();
            applicant.draft.since = earlier.since;
            // Under Docker this process is root, but the room still counts against whoever queued.
            applicant.draft.uid = earlier.uid;
            applicant.draft.quota = earlier.quota;
            applicant.standing = Standing::HandedOver(earlier);
        }
        if let Some(gpus) = chosen_earlier {
            applicant.request = container.request.pinned(&gpus);
            applicant.sent_to_cpu = gpus.is_empty();
        }
        Ok(applicant)
    }

    /// It assumes that the capping library can serve the workload, until its facts have been read.
    pub(super) fn admission(&self, patience: Patience) -> Admission<'_> {
        Admission {
            request: &self.request,
            uid: self.draft.uid,
            quota: self.draft.quota,
            capping: self.capping,
            takes_library: true,
            patience,
            reach: Reach::ThisHost,
            sent_to_cpu: self.sent_to_cpu,
        }
    }

    pub(super) fn lease(&self, placement: &Placement, confined: bool, config: &Config) -> Lease {
        let gpus = placement.gpus.iter().map(|granted| GpuShare {
            uuid: granted.gpu.uuid.clone(),
            share: granted.share,
            capacity: granted.gpu.capacity,
        });
        let expires = match self.workload {
            Workload::Container { .. } => Some(clock::uptime_micros_in(config.pending_timeout)),
            // An engine's client keeps its room for as long as it runs, through a pull of any length.
            Workload::Job | Workload::EngineClient => None,
        };
        Lease {
            gpus: gpus.collect(),
            limit: placement.limit,
            confined,
            expires,
            created: clock::unix_seconds(),
            ..self.draft.clone()
        }
    }

    /// Its record for the queue.
    pub(super) fn waiter(&self) -> Lease {
        Lease {
            state: State::Waiting,
            request: self.request.waiter_record(),
            ..self.draft.clone()
        }
    }

    /// Fails for a waiter whose record has been removed by `tfgpu release`.
    pub(super) fn check_still_queued(&self, snapshot: &Snapshot) -> Result<()> {
        match &self.standing {
            Standing::Queued(waiter) if snapshot.queue_position(&waiter.id).is_none() => {
                Err(released())
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn released() -> Error {
    Error::no_room("this job's place in the queue was released")
        .with_remedy("run it again to queue afresh")
}

/// For a container that this user starts.
pub(super) fn capping_for_this_user() -> Capping {
    if !Identity::current().is_root() {
        return Capping::Impossible("only root's containers can have one");
    }
    Capping::Possible
}

fn capping_of(container: &GpuContainer) -> Capping {
    match capping_for_this_user() {
        Capping::Possible if !container.has_cgroup => {
            Capping::Impossible("this container has no cgroup of its own")
        }
        capping => capping,
    }
}
