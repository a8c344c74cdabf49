//! The GPU under test, and the small leases that the steps take on it.

use super::probe;
use crate::allocate;
use crate::allocate::{Allocator, Ask, Reservation};
use crate::commands::run as job;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::host::driver::Driver;
use crate::ledger::State;
use crate::model::gpu::{Gpu, Inventory};
use crate::model::request::Request;
use crate::model::units::Bytes;
use crate::text;
use crate::workload::Edits;
use std::path::Path;
use std::process::Command;

pub const LEASE_NAME: &str = "selftest";

pub struct Bench<'a> {
    pub allocator: Allocator<'a>,
    pub driver: Driver,
    pub gpu: Gpu,
    config_file: Option<&'a Path>,
}

/// A lease that ends when it is dropped, or with this process.
pub struct Held<'a> {
    pub allocator: &'a Allocator<'a>,
    pub reservation: Reservation,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let _ = self.allocator.ledger.end(&self.reservation.lease.id);
    }
}

impl<'a> Bench<'a> {
    pub fn new(
        config: &'a Config,
        config_file: Option<&'a Path>,
        inventory: &Inventory,
    ) -> Result<Self> {
        let allocator = Allocator::new(config)?;
        let gpu = choose(&allocator, inventory)?;
        Ok(Self {
            allocator,
            driver: Driver::find(&config.driver_root)?,
            gpu,
            config_file,
        })
    }

    pub fn config(&self) -> &Config {
        self.allocator.config
    }

    pub fn annotations(&self) -> [(&'static str, String); 2] {
        annotations(self.config(), &self.gpu.uuid.0)
    }

    /// A lease like that of `tfgpu run`. What this process starts counts as its work.
    pub fn lease(&self) -> Result<Held<'_>> {
        take(&self.allocator, &self.gpu.uuid.0)
    }

    /// This program as a probe, which finds CUDA beside NVML.
    pub fn probe(&self, name: &str) -> Result<Command> {
        let mut command = Command::new(crate::host::programs::own_path()?);
        if let Some(file) = self.config_file {
            command.arg("--config").arg(file);
        }
        command
            .args([probe::COMMAND, name])
            .env("LD_LIBRARY_PATH", self.driver.library_folder());
        Ok(command)
    }
}

impl Held<'_> {
    pub fn share(&self) -> Bytes {
        self.reservation.lease.gpus[0].share
    }

    /// Gives `command` the env and files of a job.
    pub fn equip(&self, command: &mut Command) -> Result<()> {
        let Reservation { lease, limits, .. } = &self.reservation;
        let mut edits = Edits::for_job(
            &lease.id,
            limits,
            true,
            &self.allocator.ledger.folder(&lease.id),
        );
        self.allocator
            .write_folder(&self.reservation, &mut edits, None)?;
        for (key, value) in edits.env.changes(|key| std::env::var(key).ok()) {
            match value {
                Some(value) => command.env(key, value),
                None => command.env_remove(key),
            };
        }
        Ok(())
    }
}

/// Prefers a GPU that is not the first, which a mistake in numbering would give too.
fn choose(allocator: &Allocator, inventory: &Inventory) -> Result<Gpu> {
    let healthy = inventory.gpus.iter().filter(|gpu| gpu.fault.is_none());
    let later = text::join(healthy.skip(1).map(|gpu| &gpu.uuid), " ");
    if !later.is_empty()
        && let Ok(held) = take(allocator, &later)
    {
        return Ok(held.reservation.gpus[0].clone());
    }
    Ok(take(allocator, "all")?.reservation.gpus[0].clone())
}

/// 2 GiB with the default reserve, and always enough beside the reserve to measure with.
fn annotations(config: &Config, devices: &str) -> [(&'static str, String); 2] {
    let share = config.context_reserve.least() + Bytes::mib(1536);
    [
        ("tfgpu.memory", format!("{}MiB", share.whole_mib())),
        ("tfgpu.devices", devices.to_owned()),
    ]
}

fn take<'a>(allocator: &'a Allocator<'a>, devices: &str) -> Result<Held<'a>> {
    let request = Request::from_annotations(annotations(allocator.config, devices))?;
    let request = request.ok_or_else(|| Error::host("the self-test's request asks for nothing"))?;
    let lease = allocator.new_job(&request, LEASE_NAME, State::Bound)?;
    let ask = Ask {
        request: &request,
        lease,
        uncappable: Some(job::UNCAPPABLE),
        place: None,
    };
    let reservation = allocator.reserve(&ask, allocator.inventory(&request)?);
    allocate::log(allocator.config, reservation.as_ref());
    Ok(Held {
        allocator,
        reservation: reservation?,
    })
}
