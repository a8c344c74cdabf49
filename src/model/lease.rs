//! One record of the ledger. `docs/ledger.md` gives the format.

use super::gpu::{Gpu, GpuUuid};
use super::holder::{Holder, Manager, Service, Unit};
pub use super::restart::Restart;
pub use super::share::GpuShare;
use super::units::Wait;
use super::word::Word;
use crate::text::{clip, clip_middle, plain};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Not;
use std::path::Path;
use std::time::Duration;
use strum::IntoStaticStr;

/// A new field, or a new value of one, keeps the version. `record` reads every form that was ever stored.
pub const VERSION: u64 = 1;

/// Names the lease in the env of its processes.
pub const ID_VARIABLE: &str = "TFGPU_LEASE";

/// The longest name in a record, in characters. It keeps the record far below the size limit.
pub const MAX_NAME: usize = 256;

/// No sweep has more jobs, whatever the limits of the queue are.
pub const MOST_JOBS: usize = 1_000_000;

/// Sixteen hex digits, so it is safe in a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LeaseId(String);

impl LeaseId {
    pub const LENGTH: usize = 16;

    pub fn from_number(number: u64) -> Self {
        Self(format!("{number:016x}"))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
        if text.len() != Self::LENGTH || !is_hex {
            return None;
        }
        Some(Self(text.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// The job is in the queue, and has no GPU yet.
    Waiting,
    /// The lease has its GPUs, and its container has not been created yet.
    #[default]
    Pending,
    /// The lease is tied to the process that uses its GPUs.
    Bound,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LimitKind {
    /// The frameworks are told the share, and a program can ignore it.
    #[default]
    Advisory,
    /// The capping library holds every CUDA program to the share.
    Capped,
    /// The driver enforces the share.
    Hard,
    /// The lease has whole GPUs, so there is nothing to limit.
    Whole,
}

impl LimitKind {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// Identifies one process, even after its PID has been reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    pub start_time: u64,
}

impl ProcessId {
    /// A time namespace can shift a start time by part of a tick, which rounds either way.
    pub fn started_at(self, start_time: u64) -> bool {
        self.start_time.abs_diff(start_time) <= 1
    }
}

/// What tells a bare program whether a lease is its own command's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bare {
    /// The launcher whose ranks share the lease, or else the program. A launcher is not the lease's work.
    pub command: ProcessId,
    /// The `CUDA_VISIBLE_DEVICES` that the program had.
    pub choice: Option<String>,
}

/// What everyone may know of a job that was submitted. Its waiting record belongs to its user's runner, and
/// may stand for many jobs of one sweep that ask for the same.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submitted {
    /// The directory that has the job's records.
    pub queue: Word,
    /// The ID of the submission's first job, and the name that all its jobs share.
    pub sweep: LeaseId,
    pub sweep_name: String,
    /// These two order the jobs that have waited since before the boot. The first is in Unix milliseconds.
    pub queued_ms: u64,
    pub position: usize,
    /// How many waiting jobs the record stands for, and how many of those `--at-once` lets start.
    pub jobs: usize,
    pub may_start: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub version: u64,
    pub id: LeaseId,
    pub state: State,
    pub uid: u32,
    pub name: String,
    pub gpus: Vec<GpuShare>,
    pub limit: LimitKind,
    /// Whether other GPUs are out of its reach.
    pub confined: bool,
    /// Whether `tfgpu run` holds it, rather than a container.
    pub job: bool,
    pub container: Option<String>,
    pub pod: Option<String>,
    pub boot_id: String,
    pub pid_namespace: u64,
    /// The process that it ends with. While it is pending, that is the container's creator.
    pub pid: Option<u32>,
    pub start_time: Option<u64>,
    pub cgroup: Option<String>,
    /// When it joined the queue, and later when it was granted, in Unix seconds.
    pub created: u64,
    /// When it was first asked for, in microseconds after boot.
    pub since: u64,
    /// In microseconds after boot.
    pub expires: Option<u64>,
    pub request: BTreeMap<String, String>,
    pub quota: Option<f64>,
    /// The runtime's `--root`. A container's ID is unique only within it.
    pub runtime_root: Option<String>,
    /// Whether it has a lock file.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub locked: bool,
    /// When its owner moved it ahead of their other waiters, in microseconds after boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promoted: Option<u64>,
    /// When the job before it in its user's line started, in microseconds after boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_turn: Option<u64>,
    /// The only GPUs that a waiter's caller was given, if it was given only some.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given: Vec<GpuUuid>,
    /// Set for a container that its engine may start again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
    /// The ID that people know it by, if it is a restarted container or a later attempt of a job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_id: Option<LeaseId>,
    /// When it got its room, in microseconds after boot. A hand-over keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted: Option<u64>,
    /// The same for the lease that a restarted container had at first. Its time counts from then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_granted: Option<u64>,
    /// The time limit that it asked for. A snapshot has it with any extension added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<u64>,
    /// The waiters whose GPUs it took, as a short job may.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed: Vec<LeaseId>,
    /// Whether its owner chose its name, which then passes to its container.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub named: bool,
    /// The number that a job's processes carry. The job of an earlier release has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<u64>,
    /// The time between SIGTERM and SIGKILL that it asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_ms: Option<u64>,
    /// The systemd service that runs its container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub submitted: Option<Submitted>,
    /// Whether the capping library counts its memory, and follows a change of its size.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub resizable: bool,
    /// The settings that have since replaced those of its request. They pass to its container, and to a restart.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changed: BTreeMap<String, String>,
    /// What has replaced the `--wait` of a waiter in the foreground.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_wait: Option<Wait>,
    /// Set if a bare program took it as CUDA started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bare: Option<Bare>,
    /// Set if Slurm has placed the work, and so decides its size and its time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slurm_job: Option<u64>,
    /// Whether it only stands for an `Outsider`. No record can say so.
    #[serde(skip)]
    pub outside: bool,
}

impl Lease {
    /// The process that the lease ends with.
    pub fn process(&self) -> Option<ProcessId> {
        Some(ProcessId {
            pid: self.pid?,
            start_time: self.start_time?,
        })
    }

    /// The same, if its PID means the same process in `pid_namespace`.
    pub fn visible_process(&self, pid_namespace: u64) -> Option<ProcessId> {
        if self.pid_namespace != pid_namespace {
            return None;
        }
        self.process()
    }

    /// Makes the lease end when `process` does.
    pub fn follow(&mut self, process: ProcessId) {
        self.pid = Some(process.pid);
        self.start_time = Some(process.start_time);
    }

    pub fn holder(&self) -> Holder<'_> {
        if self.job && self.state == State::Pending {
            return Holder::EngineClient;
        }
        if self.job {
            return Holder::Job;
        }
        if self.pod.is_some() {
            return Holder::Pod;
        }
        let unit = self.service.as_ref().map(Service::unit);
        if let Some(unit) = unit.or_else(|| Unit::around(self.cgroup.as_deref()?)) {
            return Holder::Service(unit);
        }
        let root = self.runtime_root.as_ref().map(Path::new);
        Holder::Container(Manager::of_runtime_root(root))
    }

    /// Under the precreate hook the runtime's root is not known, but Podman's IDs are random.
    pub fn is_of_container(&self, id: &str, runtime_root: Option<&str>) -> bool {
        let same_root = self.runtime_root.is_none() || self.runtime_root.as_deref() == runtime_root;
        same_root && self.container.as_deref() == Some(id)
    }

    /// The lease's ID, and its first if that was another.
    pub fn known_ids(&self) -> impl Iterator<Item = &LeaseId> {
        [&self.id].into_iter().chain(&self.first_id)
    }

    /// How many jobs a waiter's record stands for.
    pub fn waiting_jobs(&self) -> usize {
        match &self.submitted {
            // The record is anyone's, and sums of this must not overflow.
            Some(submitted) => submitted.jobs.clamp(1, MOST_JOBS),
            None => 1,
        }
    }

    /// The least is the oldest.
    pub fn seniority(&self) -> (u64, Option<(u64, usize)>) {
        let submitted = self.submitted.as_ref();
        (
            self.since,
            submitted.map(|job| (job.queued_ms, job.position)),
        )
    }

    pub fn uuids(&self) -> Vec<GpuUuid> {
        self.gpus.iter().map(|gpu| gpu.uuid.clone()).collect()
    }

    pub fn share_of(&self, uuid: &GpuUuid) -> Option<&GpuShare> {
        self.gpus.iter().find(|gpu| gpu.uuid == *uuid)
    }

    /// The lease's share of that GPU's memory, which it may hold through another MIG device.
    pub fn share_of_memory(&self, gpu: &Gpu) -> Option<&GpuShare> {
        let mut uuids = gpu.uuids_of_its_memory();
        let share = uuids.find_map(|uuid| self.share_of(uuid));
        share.or_else(|| self.guessed_share_of_parent(gpu))
    }

    /// An unreadable record that mentions a GPU may hold any of that GPU's MIG devices.
    fn guessed_share_of_parent(&self, gpu: &Gpu) -> Option<&GpuShare> {
        let share = self.share_of(&gpu.mig.as_ref()?.parent);
        share.filter(|share| share.is_guessed())
    }

    pub fn can_be_held_to_another_size(&self) -> bool {
        (self.resizable || self.limit == LimitKind::Hard)
            && self.holder() != Holder::Pod
            && self.slurm_job.is_none()
    }

    /// Whether its share follows what it allocates, which takes a sizer.
    pub fn grows_by_itself(&self) -> bool {
        self.resizable && self.gpus.iter().any(|gpu| gpu.range.is_some())
    }

    /// How many GPUs it amounts to.
    pub fn worth(&self) -> f64 {
        self.gpus
            .iter()
            .map(|gpu| gpu.share.over(gpu.capacity))
            .sum()
    }

    /// In seconds, when the Unix time is `now`.
    pub fn age(&self, now: u64) -> u64 {
        now.saturating_sub(self.created)
    }

    /// In microseconds after boot. For a waiter, this is when it joined the queue.
    pub fn grant_time(&self) -> u64 {
        self.granted.unwrap_or(self.since)
    }

    pub fn first_grant_time(&self) -> u64 {
        self.first_granted.unwrap_or(self.grant_time())
    }

    pub fn time_limit(&self) -> Option<Duration> {
        self.time_ms.map(Duration::from_millis)
    }

    pub fn grace(&self) -> Option<Duration> {
        self.grace_ms.map(Duration::from_millis)
    }

    /// Whether the record was unreadable, so that little is known of its work.
    pub fn is_guessed(&self) -> bool {
        self.gpus.iter().any(GpuShare::is_guessed)
    }

    /// Whether a rule or a time limit may stop its work.
    pub fn can_be_reclaimed(&self) -> bool {
        self.holder().can_be_stopped() && !self.is_guessed() && self.slurm_job.is_none()
    }

    /// As syslog names it.
    pub fn in_syslog(&self) -> String {
        let name = clip(&self.name, MAX_NAME);
        let what = if self.outside { "outsider" } else { "lease" };
        format!("{what} {} of uid {} for {name}", self.id, self.uid)
    }

    /// Such as `alice/jupyter`, and safe to print.
    pub fn label(&self, user_name: &str) -> String {
        label(user_name, &self.name)
    }
}

/// Such as `alice/jupyter`, and safe to print.
pub fn label(user_name: &str, name: &str) -> String {
    plain(&clip_middle(&format!("{user_name}/{name}"), 64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::units::Bytes;

    #[test]
    fn an_id_is_sixteen_lower_case_hex_digits() {
        let id = LeaseId::from_number(0xab);
        assert_eq!(LeaseId::parse("00000000000000ab"), Some(id));
        for text in [
            "",
            "ab",
            "00000000000000AB",
            "../../../../etc/x",
            "+0000000000000ab",
        ] {
            assert_eq!(LeaseId::parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_record_says_what_holds_it() {
        const UNDER_QUADLET: &str =
            "/user.slice/user@1.service/app.slice/llm.service/libpod-payload-a";
        type Change = fn(&mut Lease);
        let unit = Unit {
            name: "llm.service",
            is_users: true,
        };
        let cases: [(Change, Holder); 7] = [
            (|_| {}, Holder::Container(Manager::Podman)),
            (
                |lease| lease.runtime_root = Some("/var/run/docker/runtime-runc/moby".into()),
                Holder::Container(Manager::Docker),
            ),
            (
                |lease| lease.runtime_root = Some("/run/containerd/runc/default".into()),
                Holder::Container(Manager::Unknown),
            ),
            (
                |lease| lease.cgroup = Some(UNDER_QUADLET.into()),
                Holder::Service(unit),
            ),
            (|lease| lease.pod = Some("uid".into()), Holder::Pod),
            (|lease| lease.job = true, Holder::Job),
            (
                |lease| {
                    lease.job = true;
                    lease.state = State::Pending;
                },
                Holder::EngineClient,
            ),
        ];
        for (change, expected) in cases {
            let mut lease = Lease {
                state: State::Bound,
                ..Lease::default()
            };
            change(&mut lease);
            assert_eq!(lease.holder(), expected);
        }
    }

    #[test]
    fn worth_adds_up_the_part_of_each_gpu() {
        let part = |share, capacity| GpuShare {
            range: None,
            past: None,
            uuid: GpuUuid::default(),
            share: Bytes::mib(share),
            capacity: Bytes::mib(capacity),
        };
        let lease = Lease {
            gpus: vec![part(4000, 16_000), part(4000, 8000)],
            ..Lease::default()
        };
        assert_eq!(lease.worth(), 0.75);
    }
}
