//! The GPUs and driver that an allocation draws on.

use crate::config::Config;
use crate::driver::nodes::{self, Node};
use crate::driver::{Driver, Files};
use crate::error::{Error, Result};
use crate::inventory::survey::{Scope, Survey};
use crate::inventory::{Gpu, Inventory};
use std::time::Duration;

pub enum Hardware {
    Real(Driver),
    /// The demo's made-up host, with its shared nodes and then one for each minor.
    Simulated(Inventory, Files, Vec<Node>),
}

impl Hardware {
    pub fn find(config: &Config) -> Result<Self> {
        Driver::find(&config.driver_root).map(Self::Real)
    }

    /// Starts to read the cards.
    pub fn probe<'a>(&'a self, config: &Config, scope: Scope<'a>) -> Result<Probe<'a>> {
        let timeout = config.nvml_timeout;
        Ok(match self {
            Self::Real(driver) => {
                Probe::Real(driver, Box::new(Survey::start(&driver.nvml, timeout, scope)?), timeout)
            }
            Self::Simulated(inventory, ..) => Probe::Simulated(inventory),
        })
    }

    pub fn inventory(&self, config: &Config, scope: Scope) -> Result<Inventory> {
        self.probe(config, scope)?.finish()
    }

    /// The driver's files, and the nodes that every GPU's user needs, `nvidiactl` first.
    pub fn shared(&self, config: &Config, version: &str) -> Result<(Files, Vec<Node>)> {
        match self {
            Self::Real(driver) => {
                Ok((driver.files(version)?, driver.shared_nodes(Some(config.nvml_timeout))?))
            }
            Self::Simulated(_, files, nodes) => Ok((files.clone(), nodes.iter().take(3).cloned().collect())),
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
        let card = if let Self::Real(driver) = self { driver.drm_card(path) } else { None };
        card.is_some() && granted.iter().all(|gpu| gpu.pci != card)
    }
}

/// A reading of the cards that is under way.
pub enum Probe<'a> {
    Real(&'a Driver, Box<Survey<'a>>, Duration),
    Simulated(&'a Inventory),
}

impl Probe<'_> {
    /// Known before any card is.
    pub fn driver_version(&mut self) -> Result<String> {
        let inventory = match self {
            Self::Real(_, survey, _) => survey.opened()?,
            Self::Simulated(inventory) => *inventory,
        };
        if inventory.count == 0 {
            return Err(Error::host("the NVIDIA driver finds no GPU: check nvidia-smi -L and dmesg"));
        }
        Ok(inventory.driver_version.clone())
    }

    pub fn finish(&mut self) -> Result<Inventory> {
        self.driver_version()?;
        match self {
            Self::Real(driver, survey, timeout) => {
                let mut inventory = survey.finish()?;
                inventory.gpus.iter_mut().for_each(|gpu| driver.check_node(gpu, Some(*timeout)));
                Ok(inventory)
            }
            Self::Simulated(inventory) => Ok((*inventory).clone()),
        }
    }
}
