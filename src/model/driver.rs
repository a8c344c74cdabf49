//! The parts of the NVIDIA driver that a container needs.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;

/// Debian's name for this architecture's library directory.
pub const TRIPLET: &str = if cfg!(target_arch = "aarch64") {
    "aarch64-linux-gnu"
} else {
    "x86_64-linux-gnu"
};

pub const CUDA: &str = "libcuda.so.1";
pub const NVML: &str = "libnvidia-ml.so.1";
pub const OPENCL: &str = "libnvidia-opencl.so.1";
pub const SMI: &str = "bin/nvidia-smi";

/// The third capping library. The other two are named as the libraries that they stand in front of.
pub const TRIPWIRE: &str = "libtfgpu-tripwire.so";

/// The capping library for a libcuda of the image's, which may have functions that the host's lacks.
pub const COMPAT_FRONT: &str = "libcuda-compat.so.1";

/// In a name such as `numbering-libcuda.so.1`, it marks a copy that keeps a job to its GPUs, and caps nothing.
pub const NUMBERING_ONLY: &str = "numbering-";

/// The other names by which linkers and loaders know a library: each link, and its target.
const LINKS: [(&str, &str); 9] = [
    ("libcuda.so", CUDA),
    ("libnvidia-ml.so", NVML),
    ("libnvcuvid.so", "libnvcuvid.so.1"),
    ("libnvidia-encode.so", "libnvidia-encode.so.1"),
    ("libnvidia-opticalflow.so", "libnvidia-opticalflow.so.1"),
    ("libnvidia-fbc.so", "libnvidia-fbc.so.1"),
    ("libnvidia-ngx.so", "libnvidia-ngx.so.1"),
    ("libGLX_indirect.so.0", "libGLX_nvidia.so.0"),
    ("gbm/nvidia-drm_gbm.so", "../libnvidia-allocator.so.1"),
];

/// The directory of the nodes that admit a process to MIG devices, or let it create them.
pub const CAPABILITY_NODES: &str = "/dev/nvidia-caps";
/// `nvidia-modeset` and `nvidiactl` have the GPUs' major number too, from this minor on.
pub const FIRST_CONTROL_MINOR: u32 = 254;

pub const PROGRAMS: [&str; 5] = [
    "nvidia-smi",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-debugdump",
    "nvidia-persistenced",
];

/// Each directory of manifests, with the prefix under which NVIDIA's toolkit gives it to a container.
/// An image that brings a copy of its own usually has it there too, and ours then covers it.
pub const MANIFEST_FOLDERS: [(&str, &str); 4] = [
    ("vulkan/icd.d", "/etc"),
    ("vulkan/implicit_layer.d", "/etc"),
    ("glvnd/egl_vendor.d", "/usr/share"),
    ("egl/egl_external_platform.d", "/usr/share"),
];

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
    /// Each is named `bin/NAME`.
    pub programs: Vec<HostFile>,
    pub sockets: Vec<HostFile>,
    /// A directory of the host that has the libraries, the programs and the links under their names.
    pub prepared: Option<PathBuf>,
}

impl DriverFiles {
    /// libcuda's own file. A driver that lacks it is never found.
    pub fn cuda(&self) -> PathBuf {
        let cuda = self.named(CUDA);
        cuda.map(|cuda| cuda.source.clone()).unwrap_or_default()
    }

    pub fn libraries_and_programs(&self) -> impl Iterator<Item = &HostFile> {
        self.libraries.iter().chain(&self.programs)
    }

    pub fn named(&self, name: &str) -> Option<&HostFile> {
        self.libraries_and_programs().find(|file| file.name == name)
    }

    /// Each link's name and its target, for the libraries that this driver has.
    pub fn links(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        LINKS.into_iter().filter(|(link, target)| {
            self.named(link).is_none() && self.named(target.trim_start_matches("../")).is_some()
        })
    }
}

/// What a container needs for drawing, beyond the libraries.
#[derive(Clone, Debug, Default)]
pub struct GraphicsFiles {
    pub manifests: Vec<Manifest>,
    /// The weights of OptiX's denoiser.
    pub optix: Option<HostFile>,
}

/// A JSON file that tells the Vulkan or EGL loader of one of NVIDIA's libraries.
#[derive(Clone, Debug)]
pub struct Manifest {
    /// The manifest's path in a container.
    pub path: String,
    pub text: String,
}

/// A release of CUDA, such as 12.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

impl CudaVersion {
    /// Reads the start of a version such as `13`, `12.4` or `12.6.1.006`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split('.');
        Some(Self {
            major: numbers.next()?.parse().ok()?,
            minor: numbers.next().unwrap_or("0").parse().ok()?,
        })
    }

    /// NVML gives 12.4 as 12040.
    pub fn from_nvml(number: u32) -> Self {
        Self {
            major: number / 1000,
            minor: number % 1000 / 10,
        }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// The first number of a driver's version, such as 580.
pub fn release_of(driver_version: &str) -> Option<u32> {
    driver_version.split('.').next()?.parse().ok()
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
    /// The node's path in a container.
    pub path: String,
    /// The node's path on the host.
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
    fn a_cuda_version_is_read_from_its_first_two_numbers() {
        for (text, expected) in [
            ("13", Some("13.0")),
            ("12.6.1.006", Some("12.6")),
            (" 11.8 ", Some("11.8")),
            ("", None),
            ("12.x", None),
        ] {
            let found = CudaVersion::parse(text).map(|version| version.to_string());
            assert_eq!(found.as_deref(), expected, "{text}");
        }
        assert_eq!(CudaVersion::from_nvml(12_040).to_string(), "12.4");
    }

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
