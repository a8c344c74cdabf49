//! The capability nodes, which admit a process to one MIG device.

use super::Driver;
use crate::error::{Context, Error, Result};
use crate::host::logging::OrLog;
use crate::model::driver::{CAPABILITY_NODES, DeviceNode};
use crate::model::gpu::Gpu;
use std::fs;
use std::time::Duration;

impl Driver {
    /// The nodes of the device's GPU instance and compute instance. A GPU that is not a MIG device has none.
    pub fn capability_nodes(&self, gpu: &Gpu, timeout: Duration) -> Result<Vec<DeviceNode>> {
        let Some(mig) = &gpu.mig else {
            return Ok(Vec::new());
        };
        let gpu_instance = format!("gi{}", mig.gpu_instance);
        let compute_instance = format!("{gpu_instance}/ci{}", mig.compute_instance);
        let minors = self.capability_minors()?;
        [gpu_instance, compute_instance]
            .iter()
            .map(|instance| self.capability_node(&minors, gpu.minor, instance, timeout))
            .collect()
    }

    /// Each line has a capability's name and its minor, whether or not the instance exists.
    fn capability_minors(&self) -> Result<String> {
        let path = self
            .kernel_folder("/proc/driver/nvidia-caps")
            .join("mig-minors");
        fs::read_to_string(&path).context(format_args!("read {}", path.display()))
    }

    /// The kernel module names a GPU by its minor here, and not by its index.
    fn capability_node(
        &self,
        minors: &str,
        gpu_minor: u32,
        instance: &str,
        timeout: Duration,
    ) -> Result<DeviceNode> {
        let name = format!("gpu{gpu_minor}/{instance}/access");
        let mut lines = minors.lines().filter_map(|line| line.split_once(' '));
        let Some((_, minor)) = lines.find(|(listed, _)| *listed == name) else {
            return Err(
                Error::host(format!("the kernel module lists no capability {name}"))
                    .with_remedy("check that nvidia-smi -L works"),
            );
        };
        let path = format!("{CAPABILITY_NODES}/nvidia-cap{}", minor.trim());
        let arguments =
            format!("-f /proc/driver/nvidia/capabilities/gpu{gpu_minor}/mig/{instance}/access");
        self.make_node(&path, &arguments, timeout);
        self.node(&path).ok_or_else(|| {
            Error::host(format!("{path} is missing"))
                .with_remedy(format!("as root, run nvidia-modprobe {arguments}"))
        })
    }

    /// The kernel chooses it anew at each boot.
    pub fn capability_major(&self) -> Option<i64> {
        let path = self.kernel_folder("/proc").join("devices");
        let devices = fs::read_to_string(path).or_log("read the major numbers")?;
        let mut majors = devices
            .lines()
            .filter_map(|line| line.strip_suffix(" nvidia-caps"));
        majors.next()?.trim().parse().ok()
    }
}
