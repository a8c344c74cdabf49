//! The parts of the NVIDIA driver that a container needs.

use std::path::PathBuf;

/// Debian's name for this architecture's library directory.
pub const TRIPLET: &str = if cfg!(target_arch = "aarch64") {
    "aarch64-linux-gnu"
} else {
    "x86_64-linux-gnu"
};

pub const CUDA: &str = "libcuda.so.1";
pub const NVML: &str = "libnvidia-ml.so.1";

/// The third capping library. The other two are named as the libraries that they stand in front of.
pub const TRIPWIRE: &str = "libtfgpu-tripwire.so";

pub const SOCKETS: [&str; 2] = [
    "/run/nvidia-persistenced/socket",
    "/run/nvidia-fabricmanager/socket",
];

/// A file of the host, and the name or path that it has in a container.
#[derive(Clone, Debug, PartialEq)]
pub struct HostFile {
    pub source: PathBuf,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub struct DriverFiles {
    /// Each is named by its SONAME.
    pub libraries: Vec<HostFile>,
    pub smi: Option<PathBuf>,
    pub sockets: Vec<HostFile>,
}

impl DriverFiles {
    /// libcuda's own file. A driver that lacks it is never found.
    pub fn cuda(&self) -> PathBuf {
        let cuda = self.libraries.iter().find(|library| library.name == CUDA);
        cuda.map(|cuda| cuda.source.clone()).unwrap_or_default()
    }
}

/// The files that cap a workload, on the host.
#[derive(Clone, Debug)]
pub struct CapFiles {
    /// The directory of the capping libraries for this driver.
    pub libraries: PathBuf,
    /// NVIDIA's own libraries.
    pub cuda: PathBuf,
    pub nvml: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceNode {
    /// Its path in a container.
    pub path: String,
    /// Its path on the host.
    pub source: PathBuf,
    pub major: i64,
    pub minor: i64,
}

/// What every GPU container gets, whichever GPU it is given.
#[derive(Clone, Debug, Default)]
pub struct SharedParts {
    pub files: DriverFiles,
    /// `nvidiactl` comes first.
    pub nodes: Vec<DeviceNode>,
}

impl SharedParts {
    /// The major number of every GPU's node, which is that of `nvidiactl`.
    pub fn gpu_major(&self) -> Option<i64> {
        Some(self.nodes.first()?.major)
    }
}

pub fn gpu_node_path(minor: u32) -> String {
    format!("/dev/nvidia{minor}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gpus_major_is_that_of_the_control_node() {
        let node = |path: &str, major| DeviceNode {
            path: path.into(),
            source: path.into(),
            major,
            minor: 0,
        };
        let mut parts = SharedParts::default();
        assert_eq!(parts.gpu_major(), None);
        parts.nodes = vec![node("/dev/nvidiactl", 195), node("/dev/nvidia-uvm", 509)];
        assert_eq!(parts.gpu_major(), Some(195));
    }
}
