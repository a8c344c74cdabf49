//! The driver's files on the host. They are found afresh at every start, so an upgrade needs no step.

mod capabilities;
pub mod char_links;
mod graphics;
mod libraries;
mod nodes;
pub mod prepared;
pub mod roster;

pub use nodes::may_open;

use crate::error::{Error, Result};
use crate::host::files::{self, under};
use crate::host::programs::is_program;
use crate::model::driver::{DriverFiles, HostFile, NVML, PROGRAMS, SOCKETS, TRIPLET};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// These are searched after Debian's and Ubuntu's own directories.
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
const MAX_LINKS: usize = 16;

#[derive(Clone, Debug)]
pub struct Driver {
    root: PathBuf,
    /// The library's own file, and not a link to it.
    pub nvml: PathBuf,
    /// The directory in which programs find the libraries by their usual names, whatever the version.
    pub public_folder: PathBuf,
}

impl Driver {
    pub fn find(root: &Path) -> Result<Self> {
        let mut folders = vec![format!("/usr/lib/{TRIPLET}")];
        folders.extend(debian_flavours(root, &format!("/usr/lib/{TRIPLET}/nvidia")));
        folders.extend(OTHER_LIBRARY_FOLDERS.map(String::from));
        for folder in folders {
            if let Some(nvml) = resolve(root, &format!("{folder}/{NVML}")) {
                return Ok(Self {
                    root: root.to_owned(),
                    nvml,
                    public_folder: under(root, folder),
                });
            }
        }
        Err(Error::host(format!(
            "no NVIDIA driver ({NVML}) under {}",
            root.display()
        ))
        .with_remedy("install it, or set driver_root in the config file"))
    }

    pub fn files(&self, version: &str) -> Result<DriverFiles> {
        Ok(DriverFiles {
            libraries: libraries::find(self, version)?,
            programs: PROGRAMS
                .into_iter()
                .filter_map(|name| self.program_file(name))
                .collect(),
            sockets: SOCKETS
                .into_iter()
                .filter_map(|path| self.socket(path))
                .collect(),
            prepared: None,
        })
    }

    fn program_file(&self, name: &str) -> Option<HostFile> {
        Some(HostFile {
            source: self.program(name)?,
            name: format!("bin/{name}"),
        })
    }

    fn socket(&self, path: &str) -> Option<HostFile> {
        Some(HostFile {
            source: resolve(&self.root, path)?,
            name: path.into(),
        })
    }

    pub fn library_folder(&self) -> &Path {
        self.nvml.parent().unwrap_or(&self.root)
    }

    /// NVML's file is named `libnvidia-ml.so.VERSION`.
    pub fn version_in_file_name(&self) -> String {
        let name = self.nvml.file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches("libnvidia-ml.so.").to_owned()
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let mut folders = vec!["/usr/bin".to_owned()];
        if let Some(flavour) = self.debian_flavour() {
            folders.push(format!("/usr/lib/nvidia/{flavour}"));
        }
        folders.extend(OTHER_PROGRAM_FOLDERS.map(String::from));
        folders
            .iter()
            .filter_map(|folder| resolve(&self.root, &format!("{folder}/{name}")))
            .find(|path| is_program(path))
    }

    /// The name of NVML's directory, if that is one of Debian's `nvidia/FLAVOUR`.
    fn debian_flavour(&self) -> Option<&str> {
        let folder = self.library_folder();
        if !folder.parent()?.ends_with("nvidia") {
            return None;
        }
        folder
            .file_name()?
            .to_str()
            .filter(|name| is_debian_flavour(name))
    }

    /// Where the kernel module describes itself.
    pub fn module_folder(&self) -> PathBuf {
        self.kernel_folder("/proc/driver/nvidia")
    }

    /// Every release of gVisor gives this date for its kernel.
    pub fn is_behind_gvisor(&self) -> bool {
        let kernel = std::fs::read_to_string(self.kernel_folder("/proc").join("version"));
        kernel.is_ok_and(|kernel| kernel.contains("Sun Jan 10 15:06:54 PST 2016"))
    }

    /// A directory that the kernel fills, such as `/dev`. A driver under a prefix may have none of its
    /// own, and then uses the host's.
    fn kernel_folder(&self, folder: &str) -> PathBuf {
        let own = under(&self.root, folder);
        if own.is_dir() { own } else { folder.into() }
    }
}

fn is_debian_flavour(name: &str) -> bool {
    name == "current" || name == "tesla" || name.starts_with("tesla-")
}

/// The flavours' directories in `parent`: `current` first, and then the newest.
fn debian_flavours(root: &Path, parent: &str) -> Vec<String> {
    let mut names: Vec<String> = files::list(&under(root, parent))
        .iter()
        .flat_map(|entry| entry.file_name().into_string())
        .filter(|name| is_debian_flavour(name))
        .collect();
    names.sort_by_key(|name| (name == "current", name.clone()));
    names
        .iter()
        .rev()
        .map(|name| format!("{parent}/{name}"))
        .collect()
}

/// Follows `path`'s links as if `root` were `/`, because Debian's alternatives are absolute links.
/// `None` if there is no such file.
fn resolve(root: &Path, path: &str) -> Option<PathBuf> {
    let mut path = under(root, path);
    for _ in 0..MAX_LINKS {
        path = match path.read_link() {
            Ok(target) if target.is_absolute() => under(root, target),
            Ok(target) => path.parent()?.join(target),
            // The file exists, and is not a link.
            Err(error) if error.kind() == ErrorKind::InvalidInput => return Some(path),
            Err(_) => return None,
        };
    }
    None
}
