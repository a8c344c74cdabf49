//! The driver's files on the host, found afresh on every start so that upgrades need no step.

pub mod libraries;
pub mod nodes;

use super::files::under;
use crate::error::{Error, Result};
use crate::host::programs::is_program;
use std::path::{Path, PathBuf};

pub const TRIPLET: &str = if cfg!(target_arch = "aarch64") {
    "aarch64-linux-gnu"
} else {
    "x86_64-linux-gnu"
};

pub const SOCKETS: [&str; 2] = [
    "/run/nvidia-persistenced/socket",
    "/run/nvidia-fabricmanager/socket",
];

const OTHER_LIBRARY_FOLDERS: [&str; 6] = [
    "/usr/lib64",
    "/usr/lib",
    "/lib64",
    "/usr/local/nvidia/lib64",
    "/run/opengl-driver/lib",
    "/usr/lib/wsl/lib",
];
const OTHER_PROGRAM_FOLDERS: [&str; 4] = [
    "/usr/sbin",
    "/usr/local/bin",
    "/usr/local/nvidia/bin",
    "/bin",
];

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
        let mut folders = vec![format!("/usr/lib/{TRIPLET}")];
        folders.extend(debian_flavours(root, &format!("/usr/lib/{TRIPLET}/nvidia")));
        folders.extend(OTHER_LIBRARY_FOLDERS.map(String::from));
        let nvml = folders
            .iter()
            .find_map(|folder| resolve(root, &format!("{folder}/libnvidia-ml.so.1")));
        let nvml = nvml.ok_or_else(|| {
            Error::host(format!(
                "no NVIDIA driver (libnvidia-ml.so.1) under {}: install it, or set driver_root in the config file",
                root.display()
            ))
        })?;
        Ok(Self {
            root: root.to_owned(),
            nvml,
        })
    }

    pub fn files(&self, version: &str) -> Result<Files> {
        let socket = |path: &&str| {
            Some(HostFile {
                source: resolve(&self.root, path)?,
                name: (*path).into(),
            })
        };
        Ok(Files {
            libraries: libraries::find(self, version)?,
            smi: self.program("nvidia-smi"),
            sockets: SOCKETS.iter().filter_map(socket).collect(),
        })
    }

    pub fn library_folder(&self) -> &Path {
        self.nvml.parent().unwrap_or(&self.root)
    }

    /// NVML's file is `libnvidia-ml.so.VERSION`.
    pub fn version_in_file_name(&self) -> String {
        let name = self.nvml.file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches("libnvidia-ml.so.").to_owned()
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let mut folders = vec!["/usr/bin".to_owned()];
        folders.extend(
            self.debian_flavour()
                .map(|flavour| format!("/usr/lib/nvidia/{flavour}")),
        );
        folders.extend(OTHER_PROGRAM_FOLDERS.map(String::from));
        folders
            .iter()
            .filter_map(|folder| resolve(&self.root, &format!("{folder}/{name}")))
            .find(|path| is_program(path))
    }

    /// The name of NVML's folder, if that is one of Debian's `nvidia/FLAVOUR`.
    fn debian_flavour(&self) -> Option<&str> {
        let folder = self.library_folder();
        let name = folder.file_name()?.to_str()?;
        (is_debian_flavour(name) && folder.parent()?.ends_with("nvidia")).then_some(name)
    }

    /// Where the kernel module describes itself.
    pub fn module_folder(&self) -> PathBuf {
        self.kernel_folder("/proc/driver/nvidia")
    }

    /// A folder that the kernel fills, such as `/dev`. A driver under a prefix has none, and uses the host's.
    fn kernel_folder(&self, folder: &str) -> PathBuf {
        let own = under(&self.root, folder);
        if own.is_dir() { own } else { folder.into() }
    }
}

fn is_debian_flavour(name: &str) -> bool {
    name == "current" || name == "tesla" || name.starts_with("tesla-")
}

/// The flavours' folders in `parent`: `current` first, and then the newest.
fn debian_flavours(root: &Path, parent: &str) -> Vec<String> {
    let entries = std::fs::read_dir(under(root, parent))
        .into_iter()
        .flatten()
        .flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.retain(|name| is_debian_flavour(name));
    names.sort_by_key(|name| (name == "current", name.clone()));
    names
        .iter()
        .rev()
        .map(|name| format!("{parent}/{name}"))
        .collect()
}

/// Follows `path`'s links as if `root` were `/`: Debian's alternatives are absolute.
fn resolve(root: &Path, path: &str) -> Option<PathBuf> {
    let mut path = under(root, path);
    for _ in 0..16 {
        path = match path.read_link() {
            Ok(target) if target.is_absolute() => under(root, target),
            Ok(target) => path.parent()?.join(target),
            Err(error) => {
                return (error.kind() == std::io::ErrorKind::InvalidInput).then_some(path);
            }
        };
    }
    None
}
