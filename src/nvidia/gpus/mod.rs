//! The GPUs and the driver that a start draws on.

mod assembly;
mod numbering;
mod read;
mod scope;

pub use read::roster;
pub use scope::{MayChange, Scope};

use super::cap_library::CapLibrary;
use super::driver::Driver;
use crate::error::{Error, Result};
use crate::host::config::Config;
use crate::model::closure::Cordons;
use crate::model::driver::{CapFiles, DeviceNode, DriverFiles, SharedParts, gpu_node_path};
use crate::model::gpu::{Gpu, Inventory};

pub enum GpuSource {
    Driver(Driver),
    /// For the demo on a machine with no GPU.
    Simulated(Box<SimulatedHost>),
}

pub struct SimulatedHost {
    pub inventory: Inventory,
    pub shared: SharedParts,
    pub gpu_nodes: Vec<DeviceNode>,
}

impl GpuSource {
    pub fn find(config: &Config) -> Result<Self> {
        Ok(Self::Driver(Driver::find(&config.driver_root)?))
    }

    pub fn inventory(&self, config: &Config, cordons: &Cordons, scope: Scope) -> Result<Inventory> {
        match self {
            Self::Driver(driver) => read::inventory(driver, config, cordons, scope),
            Self::Simulated(host) => Ok(host.inventory.clone()),
        }
    }

    /// Has `nvidia-modprobe` make any shared node that is missing.
    pub fn shared_parts(&self, config: &Config, driver_version: &str) -> Result<SharedParts> {
        match self {
            Self::Driver(driver) => {
                let files = driver.files(driver_version)?;
                driver.make_shared_nodes(config.nvml_timeout);
                let nodes = driver.shared_nodes()?;
                Ok(SharedParts { files, nodes })
            }
            Self::Simulated(host) => Ok(host.shared.clone()),
        }
    }

    /// `None` for a simulated host.
    pub fn driver(&self) -> Option<&Driver> {
        match self {
            Self::Driver(driver) => Some(driver),
            Self::Simulated(_) => None,
        }
    }

    /// `None` for a host on which the capping library can serve no GPU. `found` is the driver's files, if
    /// the caller has them already.
    pub fn cap_files(
        &self,
        config: &Config,
        inventory: &Inventory,
        found: Option<&DriverFiles>,
    ) -> Result<Option<CapFiles>> {
        let Self::Driver(driver) = self else {
            return Ok(None);
        };
        if !inventory.gpus.iter().any(|gpu| gpu.library_ready) {
            return Ok(None);
        }
        let version = &inventory.driver_version;
        let cuda = match found {
            Some(files) => files.cuda(),
            None => driver.files(version)?.cuda(),
        };
        Ok(Some(CapFiles {
            libraries: CapLibrary::of(config, version).folder,
            cuda,
            nvml: driver.nvml.clone(),
        }))
    }

    pub fn node(&self, gpu: &Gpu) -> Result<DeviceNode> {
        let path = gpu_node_path(gpu.minor);
        let node = match self {
            Self::Driver(driver) => driver.node(&path),
            Self::Simulated(host) => host
                .gpu_nodes
                .iter()
                .find(|node| node.path == path)
                .cloned(),
        };
        node.ok_or_else(|| {
            Error::host(format!("{path} has just vanished")).with_remedy("try again")
        })
    }
}
