//! The GPU under test, and the small leases that the steps take on it.

use super::probe;
use crate::allocate::{self, Allocator, Applicant, Started};
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::driver::Driver;
use crate::host::logging::OrLog;
use crate::host::programs;
use crate::ledger::reader::Reader;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::lease::Lease;
use crate::model::request::Request;
use crate::model::units::Bytes;
use crate::text::join;
use std::path::Path;
use std::process::Command;

pub const LEASE_NAME: &str = "selftest";
/// A lease has this much beside the context's reserve, which is enough to measure with.
const ROOM_TO_MEASURE: Bytes = Bytes::mib(1536);

pub struct Bench<'a> {
    pub allocator: Allocator<'a>,
    pub driver: Driver,
    pub gpu: Gpu,
    config_file: Option<&'a Path>,
}

impl<'a> Bench<'a> {
    pub fn new(
        config: &'a Config,
        config_file: Option<&'a Path>,
        inventory: &Inventory,
    ) -> Result<Self> {
        let allocator = Allocator::new(Reader::new(config)?)?;
        Ok(Self {
            gpu: choose(&allocator, inventory)?,
            driver: Driver::find(&config.driver_root)?,
            allocator,
            config_file,
        })
    }

    pub fn config(&self) -> &Config {
        self.allocator.config()
    }

    pub fn annotations(&self) -> [(&'static str, String); 2] {
        annotations(self.config(), &self.gpu.uuid.0)
    }

    /// A lease like that of `tfgpu run`. What this process starts counts as its work.
    pub fn lease(&self) -> Result<TestLease<'_>> {
        take(&self.allocator, &self.gpu.uuid.0)
    }

    /// This program as a probe, which finds CUDA beside NVML.
    pub fn probe(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(programs::own_path()?);
        if let Some(file) = self.config_file {
            command.arg("--config").arg(file);
        }
        command
            .args([probe::COMMAND, name])
            .env("LD_LIBRARY_PATH", self.driver.library_folder());
        Ok(command)
    }
}

/// A share of one GPU. It ends when it is dropped, or with this process.
pub struct TestLease<'a>(Started<'a>);

impl TestLease<'_> {
    pub fn record(&self) -> &Lease {
        &self.0.reservation.lease
    }

    fn gpu(&self) -> Gpu {
        self.0.reservation.gpus[0].gpu.clone()
    }

    pub fn share(&self) -> Bytes {
        self.0.reservation.gpus[0].share
    }

    /// What a framework is told that it may use.
    pub fn usable(&self) -> Bytes {
        self.0.reservation.limits.gpus[0].usable
    }

    /// Gives `command` the env of a job.
    pub fn equip(&self, command: &mut Command) {
        for (key, value) in self.0.edits.env.changes(|key| std::env::var(key).ok()) {
            match value {
                Some(value) => command.env(key, value),
                None => command.env_remove(key),
            };
        }
    }
}

/// Prefers a GPU other than the first, because a mistake in numbering would give the first too.
fn choose(allocator: &Allocator, inventory: &Inventory) -> Result<Gpu> {
    let healthy = inventory.gpus.iter().filter(|gpu| gpu.is_healthy());
    let later = join(healthy.skip(1).map(|gpu| &gpu.uuid), " ");
    if !later.is_empty()
        && let Some(lease) = take(allocator, &later).or_log("test a GPU other than the first")
    {
        return Ok(lease.gpu());
    }
    Ok(take(allocator, "all")?.gpu())
}

fn annotations(config: &Config, devices: &str) -> [(&'static str, String); 2] {
    let share = config.context_reserve.least() + ROOM_TO_MEASURE;
    [
        ("tfgpu.memory", format!("{}MiB", share.whole_mib())),
        ("tfgpu.devices", devices.to_owned()),
    ]
}

fn take<'a>(allocator: &'a Allocator, devices: &str) -> Result<TestLease<'a>> {
    let config = allocator.config();
    let request = Request::from_annotations(annotations(config, devices))?;
    let request = request.ok_or_else(|| Error::host("the self-test's request asks for nothing"))?;
    let outcome = allocator.start(&Applicant::job(config, &request, LEASE_NAME)?);
    allocate::log_outcome(config, outcome.as_ref().map(|started| &started.reservation));
    outcome.map(TestLease)
}
