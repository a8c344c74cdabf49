//! The driver's device nodes.

use super::Driver;
use crate::error::{Error, Result};
use crate::host::logging::OrLog;
use crate::host::namespace;
use crate::host::programs::SYSTEM_PATH;
use crate::model::driver::{DeviceNode, FIRST_CONTROL_MINOR, gpu_node_path};
use crate::model::fault::Fault;
use crate::model::gpu::Gpu;
use log::debug;
use nix::sys::stat::{major, minor};
use nix::unistd::{AccessFlags, access};
use std::collections::BTreeSet;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

/// Only profilers and debuggers use it, and gVisor has none.
const UVM_TOOLS: &str = "/dev/nvidia-uvm-tools";
/// The nodes that every user of a GPU gets, with the arguments that have `nvidia-modprobe` make each.
const SHARED_NODES: [(&str, &str); 3] = [
    ("/dev/nvidiactl", "-c=255"),
    ("/dev/nvidia-uvm", "-u -c=0"),
    (UVM_TOOLS, "-u -c=0"),
];
const NVIDIA_PCI_VENDOR: &str = "0x10de";
const MODPROBE_POLL: Duration = Duration::from_millis(2);

impl Driver {
    /// Where this host has the node that a container knows as `path`.
    fn node_source(&self, path: &str) -> PathBuf {
        self.kernel_folder("/dev")
            .join(path.trim_start_matches("/dev/"))
    }

    pub fn node(&self, path: &str) -> Option<DeviceNode> {
        let source = self.node_source(path);
        let found = source
            .metadata()
            .or_log(format_args!("find {}", source.display()))?;
        if !found.file_type().is_char_device() {
            return None;
        }
        Some(DeviceNode {
            path: path.to_owned(),
            source,
            major: major(found.rdev()).cast_signed(),
            minor: minor(found.rdev()).cast_signed(),
        })
    }

    /// `nvidiactl` comes first.
    pub fn shared_nodes(&self) -> Result<Vec<DeviceNode>> {
        let mut nodes = Vec::new();
        for (path, arguments) in SHARED_NODES {
            let Some(node) = self.node(path) else {
                if path == UVM_TOOLS {
                    continue;
                }
                let remedy = format!(
                    "as root, run nvidia-modprobe {arguments}, or enable tfgpu-nodes.service"
                );
                let source = self.node_source(path);
                return Err(
                    Error::host(format!("{} is missing", source.display())).with_remedy(remedy)
                );
            };
            nodes.push(node);
        }
        Ok(nodes)
    }

    /// Where the host has the nodes that CUDA opens: the shared ones, and then each GPU's.
    pub fn compute_nodes(&self) -> Vec<PathBuf> {
        let shared = SHARED_NODES.map(|(path, _)| self.node_source(path));
        let gpus = (0..FIRST_CONTROL_MINOR).map(|minor| self.node_source(&gpu_node_path(minor)));
        shared
            .into_iter()
            .chain(gpus)
            .filter(|node| node.exists())
            .collect()
    }

    /// Makes the shared nodes, which are often missing after boot.
    pub fn make_shared_nodes(&self, timeout: Duration) {
        for (path, arguments) in SHARED_NODES {
            self.make_node(path, arguments, timeout);
        }
    }

    /// Makes a GPU's node if it is missing. That does not open the GPU.
    pub fn make_gpu_node(&self, minor: u32, timeout: Duration) {
        self.make_node(&gpu_node_path(minor), &format!("-c={minor}"), timeout);
    }

    /// Has the host's `nvidia-modprobe` make a node that is missing.
    pub(super) fn make_node(&self, path: &str, arguments: &str, timeout: Duration) {
        if self.node(path).is_some() {
            return;
        }
        match self.program("nvidia-modprobe") {
            Some(modprobe) => {
                run_modprobe(&modprobe, arguments, timeout).or_log("run nvidia-modprobe");
            }
            None => debug!("there is no nvidia-modprobe to make {path}"),
        }
    }

    /// Gives a fault to a GPU that NVML opened, but whose node is not there for a container to get.
    pub fn check_node(&self, gpu: &mut Gpu) {
        if gpu.is_healthy() && self.node(&gpu_node_path(gpu.minor)).is_none() {
            gpu.fault = Some(self.why_missing(gpu.minor));
        }
    }

    /// Whether the GPU has a node that this process may not open, although others may.
    pub fn is_closed(&self, minor: u32) -> bool {
        self.node(&gpu_node_path(minor))
            .is_some_and(|node| !may_open(&node.source))
    }

    /// Why NVML leaves out a GPU that the kernel module lists.
    pub fn why_missing(&self, minor: u32) -> Fault {
        let path = gpu_node_path(minor);
        let Some(node) = self.node(&path) else {
            return Fault::new(
                format!("is missing: there is no {path}"),
                format!("as root, run nvidia-modprobe -c={minor}"),
            );
        };
        if !may_open(&node.source) {
            return Fault::new(
                format!("is missing: this user may not open {path}"),
                "check the node's mode and group, and this process's device cgroup",
            );
        }
        Fault::new(
            "is missing: NVML cannot open it",
            "look for NVRM errors in dmesg, then reset the GPU or reboot",
        )
    }

    /// Keeps this process, which must have one thread, from opening these GPUs. NVML opens every GPU
    /// that it can as it starts, and leaves out the rest.
    pub fn hide_gpus(&self, minors: impl IntoIterator<Item = u32>) -> io::Result<()> {
        // NVML uses the host's nodes, which may not be the ones under `driver_root`.
        let mut nodes = BTreeSet::new();
        for path in minors.into_iter().map(gpu_node_path) {
            nodes.extend([self.node_source(&path), path.into()]);
        }
        nodes.retain(|node| node.exists());
        if nodes.is_empty() {
            return Ok(());
        }
        namespace::enter_private_mounts()?;
        nodes.iter().try_for_each(|node| namespace::deny_node(node))
    }

    /// The PCI address of the NVIDIA GPU behind `path`, if that is a node in `/dev/dri`.
    pub fn gpu_behind_drm_node(&self, path: &str) -> Option<String> {
        let name = path.strip_prefix("/dev/dri/")?;
        let device = self
            .kernel_folder("/sys/class/drm")
            .join(format!("{name}/device"));
        let doing = format_args!("find the GPU behind {path}");
        if fs::read_to_string(device.join("vendor"))
            .or_log(doing)?
            .trim()
            != NVIDIA_PCI_VENDOR
        {
            return None;
        }
        let target = device.read_link().or_log(doing)?;
        Some(target.file_name()?.to_string_lossy().into_owned())
    }
}

/// Whether this user may open a node as the driver's libraries do.
pub fn may_open(node: &Path) -> bool {
    access(node, AccessFlags::R_OK | AccessFlags::W_OK).is_ok()
}

fn run_modprobe(program: &Path, arguments: &str, timeout: Duration) -> io::Result<()> {
    let deadline = Instant::now() + timeout;
    let mut child = Command::new(program)
        .args(arguments.split(' '))
        .env_clear()
        .env("PATH", SYSTEM_PATH)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    while Instant::now() < deadline {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(io::Error::other(status.to_string())),
            None => thread::sleep(MODPROBE_POLL),
        }
    }
    child.kill()?;
    Err(io::ErrorKind::TimedOut.into())
}
