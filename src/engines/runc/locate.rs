//! Finds the real runtime behind the wrapper.

use crate::engines::cri_o;
use crate::error::{Error, Result};
use crate::host::logging::OrLog;
use crate::host::programs::{SYSTEM_PATH, is_program};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};
use std::{env, fs};
use strum::IntoStaticStr;

/// A smaller program is taken for a script, and is searched for a call to the wrapper.
const MAX_SCRIPT_BYTES: u64 = 16 << 10;

#[derive(Clone, Copy, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Known {
    Runc,
    Crun,
}

impl Known {
    fn name(self) -> &'static Path {
        Path::new::<str>(self.into())
    }

    fn other(self) -> Self {
        match self {
            Self::Runc => Self::Crun,
            Self::Crun => Self::Runc,
        }
    }

    /// Each runtime keeps a file of its own in a container's state directory.
    fn state_folder(self, container: &ExistingContainer) -> Option<PathBuf> {
        let state_file = match self {
            Self::Runc => "state.json",
            Self::Crun => "status",
        };
        let roots = container
            .root
            .map_or_else(|| self.default_roots(), |root| vec![root.to_owned()]);
        let mut folders = roots.into_iter().map(|root| root.join(container.id));
        folders.find(|folder| folder.join(state_file).exists())
    }

    fn has_made(self, container: &ExistingContainer) -> bool {
        self.state_folder(container).is_some()
    }

    /// runc keeps the spec's mounts in its state, and crun keeps a copy of the whole spec.
    fn mounts_of(self, container: &ExistingContainer) -> Option<Vec<MountedPath>> {
        #[derive(Deserialize)]
        struct WithMounts {
            mounts: Option<Vec<MountedPath>>,
        }
        #[derive(Deserialize)]
        struct RuncState {
            config: WithMounts,
        }
        let folder = self.state_folder(container)?;
        let found: WithMounts = match self {
            Self::Runc => read_json::<RuncState>(&folder.join("state.json"))?.config,
            Self::Crun => read_json(&folder.join("config.json"))?,
        };
        Some(found.mounts.unwrap_or_default())
    }

    /// Root's runc ignores the variable, and Podman may set it to nothing.
    fn default_roots(self) -> Vec<PathBuf> {
        let parents = env::var_os("XDG_RUNTIME_DIR")
            .into_iter()
            .chain(["/run".into()]);
        let roots = parents.map(|parent| Path::new(&parent).join(self.name()));
        roots.filter(|root| root.is_absolute()).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MountedPath {
    pub source: String,
    pub destination: String,
}

pub struct ExistingContainer<'a> {
    /// The runtime's `--root`.
    pub root: Option<&'a Path>,
    pub id: &'a str,
}

impl ExistingContainer<'_> {
    /// The `mounts` of the spec that the container was created from. `None` unless runc or crun created it.
    pub fn mounts(&self) -> Option<Vec<MountedPath>> {
        [Known::Runc, Known::Crun]
            .into_iter()
            .find_map(|known| known.mounts_of(self))
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let doing = &format!("read {}", path.display());
    serde_json::from_slice(&fs::read(path).or_log(doing)?).or_log(doing)
}

/// The configured runtime, or else runc, or else crun. An existing container goes to the runtime that
/// made it, so that no change of the config file can keep it from stopping.
pub fn find(configured: Option<&Path>, container: Option<&ExistingContainer>) -> Result<PathBuf> {
    let mut candidates: Vec<&Path> = Vec::from_iter(configured);
    if let (Some(usual), Some(container)) = (usual_runtime(configured), container) {
        if usual.has_made(container) {
            candidates.push(usual.name());
        } else if usual.other().has_made(container) {
            candidates.insert(0, usual.other().name());
        }
    }
    // An upgrade of the engine may have moved the runtime.
    candidates.extend(configured.and_then(Path::file_name).map(Path::new));
    candidates.extend([Known::Runc.name(), Known::Crun.name()]);
    candidates.into_iter().find_map(locate).ok_or_else(|| {
        Error::host("neither runc nor crun is installed")
            .with_remedy("install one, or set runtime in the config file")
    })
}

pub fn is_known(runtime: &Path) -> bool {
    usual_runtime(Some(runtime)).is_some()
}

/// `None` if a third runtime is configured. Its state cannot be told from that of runc or crun.
fn usual_runtime(configured: Option<&Path>) -> Option<Known> {
    let Some(configured) = configured else {
        return Some(Known::Runc);
    };
    [Known::Runc, Known::Crun]
        .into_iter()
        .find(|known| configured.ends_with(known.name()))
}

/// The program called `name`, unless it leads back to the wrapper.
pub fn locate(name: &Path) -> Option<PathBuf> {
    // `join` ignores the directory when `name` is absolute.
    search_path()
        .into_iter()
        .map(|folder| folder.join(name))
        .find(|path| is_program(path) && !leads_to_wrapper(path))
}

/// Engines may give a runtime no `PATH`. Its relative entries are dropped, because the working
/// directory is the container's bundle.
fn search_path() -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.extend(env::split_paths(SYSTEM_PATH));
    folders.push(cri_o::PRIVATE_PROGRAMS.into());
    folders.retain(|folder| folder.is_absolute());
    folders
}

fn leads_to_wrapper(path: &Path) -> bool {
    let Some(size) = size_of_file(path) else {
        return false;
    };
    // Comparing sizes catches a copy as well as a link.
    if size_of_file(Path::new("/proc/self/exe")) == Some(size) {
        return true;
    }
    size < MAX_SCRIPT_BYTES
        && fs::read_to_string(path).is_ok_and(|script| script.contains("tfgpu-runtime"))
}

fn size_of_file(path: &Path) -> Option<u64> {
    let metadata = path
        .metadata()
        .or_log(format_args!("look at {}", path.display()))?;
    Some(metadata.len())
}
