//! The driver's files on the host, found afresh on every start so that upgrades need no step.

pub mod libraries;
pub mod nodes;

use crate::error::{Error, Result};
use crate::files::{is_program, under};
use std::path::{Path, PathBuf};

pub const TRIPLET: &str =
    if cfg!(target_arch = "aarch64") { "aarch64-linux-gnu" } else { "x86_64-linux-gnu" };

pub const SOCKETS: [&str; 2] = ["/run/nvidia-persistenced/socket", "/run/nvidia-fabricmanager/socket"];

/// A file of the host, and the name or path that it has in a container.
#[derive(Clone, Debug, PartialEq)]
pub struct HostFile {
    pub source: PathBuf,
    pub name: String,
}

/// What a container needs of the driver, apart from device nodes.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// Named by SONAME.
    pub libraries: Vec<HostFile>,
    pub smi: Option<PathBuf>,
    pub sockets: Vec<HostFile>,
}

#[derive(Clone, Debug)]
pub struct Driver {
    pub root: PathBuf,
    /// The file itself, not a link to it.
    pub nvml: PathBuf,
}

impl Driver {
    pub fn find(root: &Path) -> Result<Self> {
        let folders = [
            &format!("/usr/lib/{TRIPLET}"),
            &format!("/usr/lib/{TRIPLET}/nvidia/current"),
            "/usr/lib64",
            "/usr/lib",
            "/lib64",
            "/usr/local/nvidia/lib64",
            "/run/opengl-driver/lib",
            "/usr/lib/wsl/lib",
        ];
        let nvml = folders.iter().find_map(|folder| resolve(root, &format!("{folder}/libnvidia-ml.so.1")));
        let nvml = nvml.ok_or_else(|| {
            Error::host(format!(
                "no NVIDIA driver (libnvidia-ml.so.1) under {}: install it, or set driver_root in the config file",
                root.display()
            ))
        })?;
        Ok(Self { root: root.to_owned(), nvml })
    }

    pub fn files(&self, version: &str) -> Result<Files> {
        let socket =
            |path: &&str| Some(HostFile { source: resolve(&self.root, path)?, name: (*path).into() });
        Ok(Files {
            libraries: libraries::find(self, version)?,
            smi: self.program("nvidia-smi"),
            sockets: SOCKETS.iter().filter_map(socket).collect(),
        })
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        let folders =
            ["/usr/bin", "/usr/lib/nvidia/current", "/usr/sbin", "/usr/local/bin", "/usr/local/nvidia/bin"];
        folders
            .iter()
            .filter_map(|folder| resolve(&self.root, &format!("{folder}/{name}")))
            .find(|p| is_program(p))
    }
}

/// Follows `path`'s links as if `root` were `/`: Debian's alternatives are absolute.
fn resolve(root: &Path, path: &str) -> Option<PathBuf> {
    let mut path = under(root, path);
    for _ in 0..16 {
        path = match path.read_link() {
            Ok(target) if target.is_absolute() => under(root, target),
            Ok(target) => path.parent()?.join(target),
            Err(error) => return (error.kind() == std::io::ErrorKind::InvalidInput).then_some(path),
        };
    }
    None
}
