//! Whoever asks for room, and the records that are written for them.

use super::particulars::Particulars;
use super::workload::{Bundle, Workload};
use super::{owner, time_limit};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::users::Identity;
use crate::host::{clock, process};
use crate::ledger;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::holder::Holder;
use crate::model::job::Confinement;
use crate::model::lease::{self, GpuShare, Lease, LeaseId, MAX_NAME, State};
use crate::model::request::{Fallback, Key, Request, Settings, visible};
use crate::model::snapshot::Snapshot;
use crate::model::state::HostState;
use crate::model::time::millis;
use crate::placement::{Admission, HardLimit, Patience, Placement, Reach, Standing};
use crate::text::{clip, clip_middle, excerpt, join, shell_quote};
use crate::workload::oci::GpuContainer;

const MAX_POD_UID: usize = 64;

pub struct Applicant<'a> {
    pub(super) request: Request,
    pub(super) workload: Workload<'a>,
    pub(super) standing: Standing,
    hard_limit: HardLimit,
    sent_to_cpu: bool,
    /// Whether the host requires it to name its owner, and it names none.
    lacks_owner: bool,
    /// A container's ID, where its engine has let that be known.
    container: Option<String>,
    /// All of the lease that does not depend on the decision.
    pub(super) draft: Lease,
}

impl<'a> Applicant<'a> {
    fn new(
        config: &Config,
        request: &Request,
        name: &str,
        workload: Workload<'a>,
        hard_limit: HardLimit,
    ) -> Result<Self> {
        let me = Identity::current();
        let draft = Lease {
            version: lease::VERSION,
            id: ledger::random_id()?,
            uid: me.uid(),
            quota: config.quota_of(me.uid()),
            name: clip_middle(name, MAX_NAME),
            request: request.lease_record(),
            time_ms: request.time.map(millis),
            grace_ms: request.grace.map(millis),
            boot_id: me.boot_id.clone(),
            pid_namespace: me.pid_namespace,
            created: clock::unix_seconds(),
            since: clock::uptime_micros(),
            ..Lease::default()
        };
        Ok(Self {
            request: request.on_behalf_of(me.uid()),
            workload,
            standing: if config.admits_selftest {
                Standing::First
            } else {
                Standing::Direct { uid: me.uid() }
            },
            hard_limit,
            sent_to_cpu: false,
            lacks_owner: false,
            container: None,
            draft,
        })
    }

    pub fn job(config: &Config, request: &Request, name: &str) -> Result<Self> {
        let hard_limit = HardLimit::Impossible("only a container can have one");
        Self::new(config, request, name, Workload::Job, hard_limit)?
            .held_by_this_process(State::Bound)
    }

    pub fn engine_client(config: &Config, request: &Request, name: &str) -> Result<Self> {
        let mut applicant = Self::new(
            config,
            request,
            name,
            Workload::EngineClient,
            HardLimit::Deferred,
        )?;
        applicant.set_owner(owner::of_run(request)?, config);
        applicant.held_by_this_process(State::Pending)
    }

    /// For a task of a job that Slurm has placed. `is_limited` says whether Slurm limits its memory too.
    pub(super) fn place_for_slurm(&mut self, job: u64, is_limited: bool) {
        self.draft.slurm_job = Some(job);
        self.draft.quota = None;
        self.standing = Standing::Placed;
        if is_limited {
            self.hard_limit = HardLimit::Possible;
        }
    }

    fn set_owner(&mut self, uid: u32, config: &Config) {
        self.request.owner = Some(uid);
        self.draft.uid = uid;
        self.draft.quota = config.quota_of(uid);
        self.standing = Standing::Direct { uid };
    }

    /// Under Docker this process is root, but the room still counts against whoever had it before.
    fn inherit_from(&mut self, earlier: &Lease) {
        self.request.owner = Some(earlier.uid);
        self.draft.uid = earlier.uid;
        self.draft.quota = earlier.quota;
        self.draft.passed.clone_from(&earlier.passed);
        self.draft.time_ms = earlier.time_ms.or(self.draft.time_ms);
        self.draft.grace_ms = earlier.grace_ms.or(self.draft.grace_ms);
        if earlier.named {
            self.set_name(&earlier.name);
        }
        self.take_changes(earlier);
    }

    fn take_changes(&mut self, record: &Lease) {
        if !record.changed.is_empty() {
            self.request = self
                .request
                .changed(&Settings::from_record(&record.changed));
            self.draft.changed.clone_from(&record.changed);
        }
    }

    /// Takes in what `tfgpu change` has written into a foreground waiter's record.
    pub(super) fn follow_record(&mut self, record: &Lease) {
        if record.submitted.is_some() {
            return;
        }
        self.take_changes(record);
        self.request.time = record.time_limit();
        self.draft.time_ms = record.time_ms;
        self.draft.since = record.since;
        // A container finds its engine's lease by the request that its annotations have.
        if !record.changed.is_empty() && matches!(self.workload, Workload::Job) {
            self.draft.request = self.request.lease_record();
        }
    }

    fn held_by_this_process(mut self, state: State) -> Result<Self> {
        let Some(this_process) = process::this_process() else {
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
        bundle: Bundle<'a>,
        particulars: Particulars,
        handed_over: Option<Lease>,
    ) -> Result<Self> {
        let hard_limit = hard_limit_of(container);
        let can_have_hard_limit = hard_limit == HardLimit::Possible;
        let workload = Workload::Container {
            bundle,
            can_have_hard_limit,
        };
        let Particulars {
            name,
            origin,
            restart,
            service,
        } = particulars;
        let mut applicant = Self::new(config, &container.request, &name, workload, hard_limit)?;
        applicant.lacks_owner =
            config.require_user && !origin.is_own && owner::is_missing(container);
        applicant.container = origin.container;
        applicant.draft.restart = restart;
        applicant.draft.service = service;
        applicant.draft.pod = container.pod_uid.as_ref().map(|uid| clip(uid, MAX_POD_UID));
        applicant.draft.runtime_root = origin.runtime_root;
        if let Some(creator) = origin.creator.and_then(process::identify) {
            applicant.draft.follow(creator);
        }

        let mut chosen_earlier = container.assigned_gpus().map(<[_]>::to_vec);
        if let Some(earlier) = handed_over {
            if !earlier.passed.is_empty() && !applicant.can_be_stopped() {
                return Err(Error::no_room(
                    "a service cannot go ahead of the queue, because no time limit stops it",
                )
                .with_remedy("leave --time out"));
            }
            chosen_earlier = Some(earlier.uuids());
            applicant.draft.id = earlier.id.clone();
            applicant.draft.since = earlier.since;
            applicant.draft.granted = earlier.granted;
            applicant.draft.first_id.clone_from(&earlier.first_id);
            applicant.draft.submitted.clone_from(&earlier.submitted);
            applicant.inherit_from(&earlier);
            applicant.standing = Standing::HandedOver(earlier);
        } else if let Some(uid) = owner::of_container(container)? {
            applicant.set_owner(uid, config);
        }
        if let Some(gpus) = chosen_earlier {
            applicant.request = applicant.request.pinned(&gpus);
            applicant.sent_to_cpu = gpus.is_empty();
        }
        Ok(applicant)
    }

    /// Puts a container that has only just stopped ahead of the queue.
    pub(super) fn recognise_restart(&mut self, snapshot: &Snapshot) {
        let mut resting = snapshot.resting.iter().map(|resting| &resting.entry);
        if let Standing::Direct { .. } = self.standing
            && let Some(former) =
                resting.find(|entry| entry.own && self.is_restart_of(&entry.lease))
        {
            self.draft.first_id = former.lease.known_ids().last().cloned();
            // A restart must not be a way to get more time.
            self.draft.first_granted = Some(former.lease.first_grant_time());
            self.inherit_from(&former.lease);
            self.standing = Standing::Restarting(former.lease.clone());
        }
    }

    fn is_restart_of(&self, former: &Lease) -> bool {
        let draft = &self.draft;
        if draft.request != former.request {
            return false;
        }
        // Kubernetes restarts a container by making a new one of the same name.
        if draft.holder() == Holder::Pod {
            return draft.pod == former.pod && draft.name == former.name;
        }
        self.container
            .as_ref()
            .is_some_and(|id| former.is_of_container(id, draft.runtime_root.as_deref()))
    }

    pub(super) fn admission(&self, patience: Patience) -> Admission<'_> {
        let mut admission = Admission {
            request: &self.request,
            uid: self.draft.uid,
            quota: self.draft.quota,
            hard_limit: self.hard_limit,
            patience,
            reach: Reach::ThisHost,
            sent_to_cpu: self.sent_to_cpu,
            former: None,
        };
        // Nothing retries a restart that is refused, so it has the room that it had, whatever the quota.
        if let Standing::Restarting(former) = &self.standing {
            admission.former = Some(former);
            admission.quota = None;
        }
        admission
    }

    /// For a job whose ID has already been given out.
    pub fn set_id(&mut self, id: LeaseId) {
        self.draft.id = id;
    }

    /// Gives it a name that its owner has chosen, so that `stop --name` finds its container too.
    pub fn set_name(&mut self, name: &str) {
        self.draft.name = clip_middle(name, MAX_NAME);
        self.draft.named = true;
    }

    /// Keeps a job to the GPUs that its caller was given.
    pub fn confine(&mut self, confinement: &Confinement) {
        self.sent_to_cpu = confinement.given.is_empty();
        self.request = self.request.pinned(&confinement.allowed);
        self.draft.given.clone_from(&confinement.given);
    }

    pub(super) fn can_be_stopped(&self) -> bool {
        self.draft.holder().can_be_stopped()
    }

    pub(super) fn uid(&self) -> u32 {
        self.draft.uid
    }

    pub(super) fn quota(&self) -> Option<f64> {
        self.draft.quota
    }

    pub(super) fn set_quota(&mut self, quota: Option<f64>) {
        self.draft.quota = quota;
    }

    pub(super) fn lease(&self, placement: &Placement, confined: bool, config: &Config) -> Lease {
        let gpus = placement.gpus.iter().map(|granted| GpuShare {
            uuid: granted.gpu.uuid.clone(),
            share: granted.share,
            capacity: granted.gpu.capacity,
            range: self.request.range_on(granted.gpu.capacity),
            past: None,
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
            granted: self.draft.granted.or(Some(clock::uptime_micros())),
            ..self.draft.clone()
        }
    }

    /// The applicant's record for the queue.
    pub fn waiter(&self) -> Lease {
        let mut request = self.request.waiter_record();
        if !self.draft.given.is_empty() {
            request.insert(Key::Devices.name().into(), join(&self.request.devices, " "));
        }
        Lease {
            state: State::Waiting,
            request,
            ..self.draft.clone()
        }
    }

    /// Only a new request is checked. A waiter, a hand-over or a restart has passed before.
    pub fn check_terms(&self, config: &Config, state: &HostState) -> Result<()> {
        let (Standing::Direct { uid } | Standing::Joining { uid }) = self.standing else {
            return Ok(());
        };
        if self.lacks_owner {
            return Err(owner::required());
        }
        time_limit::check(&self.request, uid, config, state)
    }

    /// Fails for a waiter whose record has been removed by `tfgpu release`.
    pub(super) fn follow_own_record(&mut self, snapshot: &Snapshot) -> Result<()> {
        let Standing::Queued(waiter) = &self.standing else {
            return Ok(());
        };
        let entry = snapshot.waiters().find(|entry| entry.lease.id == waiter.id);
        self.follow_record(&entry.ok_or_else(released)?.lease);
        Ok(())
    }
}

/// `visible` is the `CUDA_VISIBLE_DEVICES` of a job's caller.
pub fn confinement(visible: &str, request: &Request, inventory: &Inventory) -> Result<Confinement> {
    let given = visible::gpus(visible, &inventory.gpus);
    let mut allowed = given.clone();
    allowed.retain(|gpu| request.allows(gpu));
    let is_for_cpu = given.is_empty() && request.fallback == Fallback::Cpu;
    if allowed.is_empty() && !is_for_cpu {
        return Err(outside_given(visible, &given));
    }
    let uuids = |gpus: &[&Gpu]| Vec::from_iter(gpus.iter().map(|gpu| gpu.uuid.clone()));
    Ok(Confinement {
        given: uuids(&given),
        allowed: uuids(&allowed),
    })
}

fn outside_given(visible: &str, given: &[&Gpu]) -> Error {
    let setting = format!("{}={}", visible::VARIABLE, shell_quote(&excerpt(visible)));
    if given.is_empty() {
        return Error::request(format!("{setting} leaves no GPU to choose from"))
            .with_remedy("unset it to choose among them all");
    }
    let indices = join(given.iter().map(|gpu| gpu.label()), ",");
    Error::request(format!(
        "--devices names none of the GPUs that {setting} allows"
    ))
    .with_remedy(format!("choose among {indices}, or unset the variable"))
}

pub(super) fn released() -> Error {
    Error::no_room("this job was cancelled while it waited in the queue")
        .with_remedy("run it again to rejoin the queue")
}

/// For a container that this user starts.
pub(super) fn hard_limit_for_this_user() -> HardLimit {
    if !Identity::current().is_root() {
        return HardLimit::Impossible("only root's containers can have one");
    }
    HardLimit::Possible
}

fn hard_limit_of(container: &GpuContainer) -> HardLimit {
    match hard_limit_for_this_user() {
        HardLimit::Possible if !container.has_cgroup => {
            HardLimit::Impossible("this container has no cgroup of its own")
        }
        hard_limit => hard_limit,
    }
}
