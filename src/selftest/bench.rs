//! The GPU under test, and the small leases that the steps take on it.

use super::anonymity::Audience;
use super::runner::{Running, probe_command};
use crate::allocate::outcome::{Refused, log_grant, log_refusal};
use crate::allocate::{Allocator, Applicant, Started};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::logging::OrLog;
use crate::model::gpu::Gpu;
use crate::model::lease::Lease;
use crate::model::request::Request;
use crate::model::units::Bytes;
use crate::nvidia::driver::Driver;
use crate::state::reader::Reader;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

pub const LEASE_NAME: &str = "selftest";
/// A lease has this much beside the context's reserve, which is enough to measure with.
const ROOM_TO_MEASURE: Bytes = Bytes::mib(1536);

type Annotations = Vec<(&'static str, String)>;

/// Values for `tfgpu.devices`.
pub struct Choices {
    pub preferred: Option<String>,
    /// For when none of those has room.
    pub otherwise: String,
}

pub struct Bench<'a> {
    pub allocator: Allocator<'a>,
    pub driver: Driver,
    pub driver_version: String,
    pub gpu: Gpu,
    pub audience: Audience,
    /// What each lease gets.
    share: Bytes,
    config_file: Option<&'a Path>,
}

impl<'a> Bench<'a> {
    pub fn new(
        config: &'a Config,
        config_file: Option<&'a Path>,
        driver_version: &str,
        choices: &Choices,
        audience: Audience,
    ) -> Result<Self> {
        let allocator = Allocator::new(Reader::new(config)?)?;
        let share = config.context_reserve.least() + ROOM_TO_MEASURE;
        Ok(Self {
            gpu: choose(&allocator, share, choices).map_err(|error| audience.refusal(error))?,
            audience,
            share,
            driver: Driver::find(&config.driver_root)?,
            driver_version: driver_version.to_owned(),
            allocator,
            config_file,
        })
    }

    /// The same GPU under another config, with leases that have room for a second process.
    pub fn for_two_processes(&self, config: &'a Config) -> Result<Self> {
        let bench = Self {
            allocator: Allocator::new(Reader::new(config)?)?,
            driver: self.driver.clone(),
            driver_version: self.driver_version.clone(),
            gpu: self.gpu.clone(),
            audience: self.audience,
            share: self.share + config.context_reserve.least(),
            config_file: self.config_file,
        };
        // A lack of room is then known before any step could fail of it.
        bench.lease()?;
        Ok(bench)
    }

    pub fn config(&self) -> &Config {
        self.allocator.config()
    }

    pub fn annotations(&self) -> Annotations {
        annotations(self.share, &self.gpu.uuid.0)
    }

    /// A lease like that of `tfgpu run`. What this process starts counts as its work.
    pub fn lease(&self) -> Result<TestLease> {
        self.take(self.annotations())
    }

    /// Like `lease`, but the Python loader tells no framework of its share.
    pub fn lease_without_loader(&self) -> Result<TestLease> {
        let mut annotations = self.annotations();
        annotations.push(("tfgpu.autoload", "false".into()));
        self.take(annotations)
    }

    /// Like `lease`, but it starts at this size, and grows to the usual one on demand.
    pub fn growing_lease(&self, floor: Bytes) -> Result<TestLease> {
        let mut annotations = annotations(floor, &self.gpu.uuid.0);
        annotations.push(("tfgpu.up-to", self.share.in_full()));
        self.take(annotations)
    }

    fn take(&self, annotations: Annotations) -> Result<TestLease> {
        take(&self.allocator, annotations).map_err(|error| self.audience.refusal(error))
    }

    /// Starts a probe as a job of the lease.
    pub fn start(&self, lease: &TestLease, probe: &str, arguments: &[&OsStr]) -> Result<Running> {
        let mut command = self.probe(probe)?;
        lease.equip(command.args(arguments));
        Running::start(&mut command, self.config().nvml_timeout)
    }

    pub fn probe(&self, name: &str) -> Result<Command> {
        probe_command(&self.driver, self.config_file, name)
    }
}

/// A share of one GPU, which ends when this is dropped, or with this process.
pub struct TestLease(Started);

impl TestLease {
    pub fn record(&self) -> &Lease {
        &self.0.reservation.lease
    }

    /// The GPU as it was when the lease began.
    pub fn gpu(&self) -> Gpu {
        self.0.reservation.gpus[0].gpu.clone()
    }

    pub fn share(&self) -> Bytes {
        self.0.reservation.gpus[0].share
    }

    /// What a framework is told that it may use.
    pub fn usable(&self) -> Bytes {
        self.0.reservation.limits.gpus[0].usable
    }

    /// Gives `command` the env of a job, and the mark that it will inherit from this process.
    pub fn equip(&self, command: &mut Command) {
        self.0
            .reservation
            .mark_this_process()
            .or_log("mark a probe");
        for (key, value) in self.0.edits.env.changes(|key| variable_of(command, key)) {
            match value {
                Some(value) => command.env(key, value),
                None => command.env_remove(key),
            };
        }
    }
}

/// The value that a command's process would get.
fn variable_of(command: &Command, key: &str) -> Option<OsString> {
    match command.get_envs().find(|(name, _)| *name == key) {
        Some((_, value)) => value.map(OsString::from),
        None => std::env::var_os(key),
    }
}

fn choose(allocator: &Allocator, share: Bytes, choices: &Choices) -> Result<Gpu> {
    if let Some(preferred) = &choices.preferred
        && let Some(lease) =
            take(allocator, annotations(share, preferred)).or_log("test a preferred GPU")
    {
        return Ok(lease.gpu());
    }
    let gpu = take(allocator, annotations(share, &choices.otherwise))?.gpu();
    if gpu.mig.is_some() {
        return Err(Error::no_room(
            "the room is on a MIG device, which these steps cannot test",
        ));
    }
    Ok(gpu)
}

fn annotations(share: Bytes, devices: &str) -> Annotations {
    vec![
        ("tfgpu.memory", format!("{}MiB", share.whole_mib())),
        ("tfgpu.devices", devices.to_owned()),
    ]
}

fn take(allocator: &Allocator, annotations: Annotations) -> Result<TestLease> {
    let config = allocator.config();
    let request = Request::from_annotations(annotations)?;
    let request = request.ok_or_else(|| Error::host("the self-test's request asks for nothing"))?;
    let outcome = allocator.start(Applicant::job(config, &request, LEASE_NAME)?);
    match &outcome {
        Ok(started) => log_grant(config, &started.reservation),
        Err(error) => log_refusal(config, &Refused::new(LEASE_NAME), error),
    }
    let started = outcome?;
    started.reservation.mark_this_process()?;
    Ok(TestLease(started))
}
