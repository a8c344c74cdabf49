//! The GPUs and driver that an allocation draws on.

pub mod numbering;
pub mod roster;

mod assembly;
mod reading;

pub use reading::roster;

use super::config::Config;
use super::driver::nodes;
use super::driver::nodes::Node;
use super::driver::{Driver, Files};
use super::nvml::query::Scope;
use crate::error::{Error, Result};
use crate::model::gpu::{Gpu, Inventory};

pub enum Hardware {
    Real(Driver),
    /// The demo's made-up host, with its shared nodes and then one for each minor.
    Simulated(Inventory, Files, Vec<Node>),
}

impl Hardware {
    pub fn find(config: &Config) -> Result<Self> {
        Driver::find(&config.driver_root).map(Self::Real)
    }

    pub fn inventory(&self, config: &Config, scope: Scope) -> Result<Inventory> {
        match self {
            Self::Real(driver) => reading::inventory(driver, config, scope),
            Self::Simulated(inventory, ..) => Ok(inventory.clone()),
        }
    }

    /// The driver's files, and the nodes that every GPU's user needs, `nvidiactl` first.
    pub fn shared(&self, config: &Config, version: &str) -> Result<(Files, Vec<Node>)> {
        match self {
            Self::Real(driver) => Ok((
                driver.files(version)?,
                driver.shared_nodes(Some(config.nvml_timeout))?,
            )),
            Self::Simulated(_, files, nodes) => {
                Ok((files.clone(), nodes.iter().take(3).cloned().collect()))
            }
        }
    }

    pub fn node(&self, gpu: &Gpu) -> Result<Node> {
        let path = nodes::gpu_path(gpu.minor);
        let node = match self {
            Self::Real(driver) => driver.node(&path),
            Self::Simulated(.., nodes) => nodes.iter().find(|node| node.path == path).cloned(),
        };
        node.ok_or_else(|| Error::host(format!("{path} has just vanished: try again")))
    }

    /// Whether `path` is a node in `/dev/dri` of an NVIDIA card other than `granted`.
    pub fn is_foreign_drm(&self, path: &str, granted: &[Gpu]) -> bool {
        let card = if let Self::Real(driver) = self {
            driver.drm_card(path)
        } else {
            None
        };
        card.is_some() && granted.iter().all(|gpu| gpu.pci != card)
    }
}
