//! The one reader of the host's state. A start, the queue, `explain`, `status` and the cluster's
//! agent all read through it, so that they cannot disagree.

use super::{Ledger, Locked, cordons, usage};
use crate::error::Result;
use crate::host::config::Config;
use crate::host::gpus::{GpuSource, Scope};
use crate::model::gpu::Inventory;
use crate::model::snapshot::Snapshot;
use crate::model::state::HostState;
use log::debug;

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
        let ledger = Ledger::at(&config.state_dir);
        Self {
            config,
            ledger,
            gpus,
        }
    }

    /// Reads the whole state. It takes no lock, and changes no lease.
    pub fn read(&self, scope: Scope) -> Result<HostState> {
        with_ledger(self.config, self.inventory(scope)?)
    }

    /// The first half of a read. It calls NVML, so it must not run under the lock.
    pub fn inventory(&self, mut scope: Scope) -> Result<Inventory> {
        // What the waiters leave over depends on the GPUs that this request does not name, too.
        if scope.leaves_gpus_out() && self.ledger.snapshot()?.waiters().next().is_some() {
            scope.devices = &[];
        }
        let cordons = cordons::read(&self.config.data_dir)?;
        self.gpus.inventory(self.config, &cordons, scope)
    }

    /// The second half of a read, for a caller that will commit. No lease can be added to the state
    /// until the lock is dropped.
    pub fn lock_and_read(&self, inventory: Inventory) -> Result<(Locked<'_>, HostState)> {
        let mut locked = self.ledger.lock(self.config.lock_timeout)?;
        let state = assemble(self.config, inventory, locked.sweep()?)?;
        Ok((locked, state))
    }
}

/// The second half of a read, with no lock.
pub fn with_ledger(config: &Config, inventory: Inventory) -> Result<HostState> {
    assemble(config, inventory, Ledger::at(&config.state_dir).snapshot()?)
}

fn assemble(config: &Config, inventory: Inventory, snapshot: Snapshot) -> Result<HostState> {
    debug!(
        "read {} of {} GPUs, and {} records",
        inventory.gpus.len(),
        inventory.count,
        snapshot.living.len()
    );
    Ok(HostState {
        rules: config.rules(),
        // NVML can take seconds, and a cordon that was added meanwhile must count.
        cordons: cordons::read(&config.data_dir)?,
        owners: usage::owners(&inventory.gpus, &snapshot),
        inventory,
        snapshot,
    })
}
