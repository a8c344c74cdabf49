//! Finds the runtime behind the wrapper.

use crate::error::{Error, Result};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// The file that each runtime keeps in a container's state folder.
const STATE_FILES: [(&str, &str); 2] = [("runc", "state.json"), ("crun", "status")];
const MAX_SCRIPT_BYTES: u64 = 16 << 10;

/// The configured runtime, else runc, else crun. An existing `container`, given by the runtime's
/// `--root` and its ID, goes to the runtime that made it, so no change of config keeps it from stopping.
pub fn find(
    configured: Option<&Path>,
    container: Option<(Option<&Path>, &str)>,
) -> Result<PathBuf> {
    let named = |name: &str| configured.map_or(name == "runc", |path| path.ends_with(name));
    // Another runtime's state cannot be told from theirs.
    let known = STATE_FILES.iter().any(|(name, _)| named(name));
    let made_by = |(root, id): (Option<&Path>, &str), (name, file): (&str, &str)| {
        root.map_or_else(|| default_root(name), Path::to_owned)
            .join(id)
            .join(file)
            .exists()
    };
    let maker = container.filter(|_| known).and_then(|container| {
        let mut makers = STATE_FILES;
        makers.sort_by_key(|(name, _)| !named(name));
        makers
            .into_iter()
            .find(|maker| made_by(container, *maker))
            .map(|(name, _)| name)
    });
    let other_maker = maker.filter(|name| !named(name));
    let fallbacks = maker.into_iter().chain(["runc", "crun"]).map(Path::new);
    other_maker.map(Path::new).into_iter().chain(configured).chain(fallbacks).find_map(locate).ok_or_else(
        || Error::host("neither runc nor crun is installed: install one, or set runtime in the config file"),
    )
}

fn default_root(runtime: &str) -> PathBuf {
    env::var_os("XDG_RUNTIME_DIR")
        .map_or("/run".into(), PathBuf::from)
        .join(runtime)
}

/// The program called `name`, unless it leads back to the wrapper.
pub fn locate(name: &Path) -> Option<PathBuf> {
    let own_size = fs::metadata("/proc/self/exe").map_or(0, |own| own.len());
    let usable = |path: &PathBuf| {
        let Ok(found) = fs::metadata(path) else {
            return false;
        };
        let calls_us =
            || fs::read_to_string(path).is_ok_and(|script| script.contains("tfgpu-runtime"));
        // By size, to catch a copy as well as a link.
        let is_us = found.len() == own_size || (found.len() < MAX_SCRIPT_BYTES && calls_us());
        found.is_file() && found.mode() & 0o111 != 0 && !is_us
    };
    if name.is_absolute() {
        return Some(name.to_owned()).filter(usable);
    }
    // Engines call a runtime with a bare env, and from inside the bundle.
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path)
        .chain(env::split_paths(crate::host::programs::SYSTEM_PATH))
        .chain([crate::engines::cri_o::PRIVATE_PROGRAMS.into()]);
    folders
        .filter(|folder| folder.is_absolute())
        .map(|folder| folder.join(name))
        .find(usable)
}
