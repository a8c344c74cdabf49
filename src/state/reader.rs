//! The one reader of the host's state. A start, the queue, `explain`, `status` and the cluster's
//! agent all read through it, so that they cannot disagree.

use super::{outsiders, usage};
use crate::error::{Error, Result};
use crate::host::clock;
use crate::host::config::Config;
use crate::host::notes::{Notes, Topic};
use crate::host::users::Identity;
use crate::ledger::monitor_dir::MonitorDir;
use crate::ledger::{Ledger, Locked, cordons, reserved};
use crate::model::closure::Cordons;
use crate::model::gpu::Inventory;
use crate::model::lease::LeaseId;
use crate::model::reclaim::Allowance;
use crate::model::snapshot::Snapshot;
use crate::model::state::HostState;
use crate::nvidia::gpus::{GpuSource, Scope};
use log::debug;
use std::collections::{BTreeMap, BTreeSet};

pub struct Reader<'a> {
    pub config: &'a Config,
    pub ledger: Ledger,
    pub gpus: GpuSource,
}

impl<'a> Reader<'a> {
    /// Fails if the host has no NVIDIA driver.
    pub fn new(config: &'a Config) -> Result<Self> {
        Ok(Self::with_gpus(config, GpuSource::find(config)?))
    }

    pub fn with_gpus(config: &'a Config, gpus: GpuSource) -> Self {
        let ledger = Ledger::of(config);
        Self {
            config,
            ledger,
            gpus,
        }
    }

    /// Reads the whole state. It takes no lock, and changes only what `scope` allows.
    pub fn read(&self, scope: Scope) -> Result<HostState> {
        let every_gpu = Scope {
            devices: &[],
            ..scope
        };
        // Whether a GPU is among the last idle ones depends on all the others, and so does what waiters leave over.
        if scope.devices.is_empty()
            || self.config.keep_whole > 0
            || self.ledger.snapshot()?.waiters().next().is_some()
        {
            return with_ledger(self.config, self.inventory(every_gpu)?);
        }
        let state = with_ledger(self.config, self.inventory(scope)?)?;
        let has_every_gpu = state.inventory.gpus.len() >= state.inventory.count;
        if has_every_gpu || state.snapshot.waiters().next().is_none() {
            return Ok(state);
        }
        // A job has joined the queue meanwhile.
        let inventory = self.inventory(every_gpu)?;
        let snapshot = self.ledger.snapshot_after(state.snapshot)?;
        assemble(self.config, inventory, snapshot)
    }

    /// Reads the GPUs alone.
    pub fn inventory(&self, scope: Scope) -> Result<Inventory> {
        let cordons = cordons_in_force(self.config)?;
        self.gpus.inventory(self.config, &cordons, scope)
    }

    /// Takes the lock, and brings the state's records up to date. No lease can then be added until the
    /// lock is dropped.
    pub fn lock(&self, mut state: HostState) -> Result<(Locked<'_>, HostState)> {
        let mut locked = self.ledger.lock(self.config.lock_timeout)?;
        state.snapshot = locked.sweep(state.snapshot)?;
        Ok((locked, state))
    }
}

/// A GPU that is cordoned by itself may be faulty or someone else's, so the self-test too keeps off it.
fn cordons_in_force(config: &Config) -> Result<Cordons> {
    let mut cordons = cordons::read(&config.data_dir)?;
    if config.admits_selftest {
        cordons.in_force.remove(Cordons::ALL);
        cordons.announced.clear();
    }
    Ok(cordons)
}

/// The waiters that root has promoted, the first in line first.
pub fn promoted(config: &Config, snapshot: &Snapshot) -> Vec<LeaseId> {
    let noted = Notes::of(config).read_roots(Topic::Promoted);
    let mut ids: Vec<LeaseId> = noted.unwrap_or_default();
    ids.retain(|id| snapshot.is_waiting(id));
    ids
}

pub fn allowances(config: &Config) -> BTreeMap<LeaseId, Allowance> {
    Notes::of(config)
        .read_roots(Topic::Allowances)
        .unwrap_or_default()
}

/// Finds out what the admin's closures leave open to these users. That can be slow, so it must not run under
/// the lock.
pub fn admit(state: &mut HostState, config: &Config, uids: &BTreeSet<u32>) {
    reserved::admit(state, uids);
    for maintenance in state.cordons.announced.values_mut() {
        let limits = uids
            .iter()
            .filter_map(|uid| Some((*uid, config.max_time_of(*uid)?)));
        maintenance.host_limits.extend(limits);
    }
}

/// The state even if the GPUs cannot be read. It then has none, and comes with the reason.
pub fn despite_driver(config: &Config, scope: Scope) -> Result<(HostState, Option<Error>)> {
    match Reader::new(config).and_then(|reader| reader.read(scope)) {
        Ok(state) => Ok((state, None)),
        Err(error) => Ok((with_ledger(config, Inventory::default())?, Some(error))),
    }
}

/// Completes a state whose GPUs have been read.
pub fn with_ledger(config: &Config, inventory: Inventory) -> Result<HostState> {
    let snapshot = Ledger::at(&config.state_dir).snapshot()?;
    assemble(config, inventory, snapshot)
}

fn assemble(config: &Config, inventory: Inventory, snapshot: Snapshot) -> Result<HostState> {
    debug!(
        "read {} of {} GPUs, and {} records",
        inventory.gpus.len(),
        inventory.count,
        snapshot.living.len()
    );
    let mut uids = BTreeSet::from([Identity::current().uid()]);
    uids.extend(snapshot.waiters().map(|entry| entry.lease.uid));
    let monitor = MonitorDir::of(&config.state_dir);
    let mut state = HostState {
        rules: config.rules(),
        queue: config.queue,
        promoted: promoted(config, &snapshot),
        now: clock::uptime_micros(),
        has_monitor: monitor.has_monitor(),
        // NVML can take seconds, and a cordon that was added meanwhile must count.
        cordons: cordons_in_force(config)?,
        reserved: reserved::read(&config.data_dir),
        allowances: allowances(config),
        owners: usage::owners(&inventory.gpus, &snapshot),
        inventory,
        snapshot,
        outsiders: Vec::new(),
    };
    state.outsiders = outsiders::counted(&state, &monitor);
    if config.admits_selftest {
        state.reserved.clear();
    }
    admit(&mut state, config, &uids);
    Ok(state)
}
