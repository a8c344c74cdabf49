//! The driver's device nodes.

use super::Driver;
use crate::error::{Error, Result};
use crate::host::namespace;
use crate::model::fault::Fault;
use crate::model::gpu::Gpu;
use nix::unistd::{AccessFlags, access};
use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const CONTROL: &str = "/dev/nvidiactl";
const UVM: [&str; 2] = ["/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// In the container.
    pub path: String,
    pub source: PathBuf,
    pub major: i64,
    pub minor: i64,
}

pub fn gpu_path(minor: u32) -> String {
    format!("/dev/nvidia{minor}")
}

impl Driver {
    /// Where this host has the node that a container knows as `path`.
    fn node_source(&self, path: &str) -> PathBuf {
        self.kernel_folder("/dev")
            .join(path.trim_start_matches("/dev/"))
    }

    pub fn node(&self, path: &str) -> Option<Node> {
        let source = self.node_source(path);
        let number = source
            .metadata()
            .ok()
            .filter(|found| found.file_type().is_char_device())?
            .rdev();
        let (major, minor) = (
            rustix::fs::major(number).into(),
            rustix::fs::minor(number).into(),
        );
        Some(Node {
            path: path.to_owned(),
            source,
            major,
            minor,
        })
    }

    /// The nodes that every GPU's user needs, `nvidiactl` first. They are often missing after boot,
    /// and with a `timeout` the host's `nvidia-modprobe` is asked to make them.
    pub fn shared_nodes(&self, timeout: Option<Duration>) -> Result<Vec<Node>> {
        let find = |path: &str, arguments: &[&str]| {
            self.node_or_make(path, arguments, timeout).ok_or_else(|| {
                Error::host(format!(
                    "{} is missing: as root, run nvidia-modprobe {}, or enable tfgpu-nodes.service",
                    self.node_source(path).display(),
                    arguments.join(" ")
                ))
            })
        };
        Ok(vec![
            find(CONTROL, &["-c=255"])?,
            find(UVM[0], &["-u", "-c=0"])?,
            find(UVM[1], &["-u", "-c=0"])?,
        ])
    }

    /// Has `nvidia-modprobe` make a GPU's node if it is missing. That does not open the GPU.
    pub fn make_gpu_node(&self, minor: u32, timeout: Duration) {
        self.node_or_make(&gpu_path(minor), &[&format!("-c={minor}")], Some(timeout));
    }

    /// Gives a fault to a GPU that NVML opened, but whose node is not where a container would get it from.
    pub fn check_node(&self, gpu: &mut Gpu) {
        if gpu.fault.is_none() && self.node(&gpu_path(gpu.minor)).is_none() {
            gpu.fault = Some(self.why_missing(gpu.minor));
        }
    }

    /// Why NVML leaves out a GPU that the kernel module lists.
    pub fn why_missing(&self, minor: u32) -> Fault {
        let path = gpu_path(minor);
        let Some(node) = self.node(&path) else {
            return Fault::new(
                format!("is missing: there is no {path}"),
                format!("as root, run nvidia-modprobe -c={minor}"),
            );
        };
        if access(&node.source, AccessFlags::R_OK | AccessFlags::W_OK).is_err() {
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
        for path in minors.into_iter().map(gpu_path) {
            nodes.extend([self.node_source(&path), path.into()]);
        }
        nodes.retain(|node| node.exists());
        if nodes.is_empty() {
            return Ok(());
        }
        namespace::enter_private_mounts()?;
        nodes.iter().try_for_each(|node| namespace::deny_node(node))
    }

    fn node_or_make(
        &self,
        path: &str,
        arguments: &[&str],
        timeout: Option<Duration>,
    ) -> Option<Node> {
        self.node(path).or_else(|| {
            let deadline = Instant::now() + timeout?;
            let mut command = Command::new(self.program("nvidia-modprobe")?);
            command
                .args(arguments)
                .env_clear()
                .env("PATH", crate::host::programs::SYSTEM_PATH);
            let mut child = command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .ok()?;
            while child.try_wait().ok()?.is_none() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
            let _ = child.kill();
            self.node(path)
        })
    }

    /// The PCI address of the NVIDIA card behind a node in `/dev/dri`, if there is one.
    pub fn drm_card(&self, path: &str) -> Option<String> {
        let device = self
            .kernel_folder("/sys/class/drm")
            .join(format!("{}/device", path.strip_prefix("/dev/dri/")?));
        let nvidia = std::fs::read_to_string(device.join("vendor")).ok()?.trim() == "0x10de";
        nvidia.then(|| Some(device.read_link().ok()?.file_name()?.to_str()?.to_owned()))?
    }
}
