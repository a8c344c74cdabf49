//! Tells the wrapper which runtime it stands in for.
//!
//! CRI-O and containerd give a runtime no arguments of its own, so the wrapper goes by the name that it
//! was called by. `/etc/tfgpu/wrapped/usr/bin/crun` is a link to the wrapper, and has it run `/usr/bin/crun`.

use super::{RUNTIME_NAME, Root, is_nvidias, wrapper_in};
use crate::host::config::{Config, DEFAULT_PATH};
use std::path::{Path, PathBuf};

const LINKS: &str = "/etc/tfgpu/wrapped";

/// `runtime` is an absolute path.
pub fn link_for(runtime: &str) -> String {
    format!("{LINKS}{runtime}")
}

/// `None` if `program` is not one of the links.
pub fn runtime_behind(program: impl AsRef<Path>) -> Option<PathBuf> {
    let rest = program.as_ref().strip_prefix(LINKS).ok()?;
    Some(Path::new("/").join(rest))
}

/// Whether `program` is the wrapper, by either kind of name.
pub fn is_wrapper(program: &str) -> bool {
    program.ends_with("tfgpu-runtime") || runtime_behind(program).is_some()
}

/// Whether a runtime's name or program is tfgpu's.
pub fn is_tfgpus(runtime: &str) -> bool {
    runtime == RUNTIME_NAME || is_wrapper(runtime)
}

/// The link that has the wrapper run `runtime`, which is a name or a path. `None` if it needs none.
fn link_needed_for(root: &Root, runtime: &str) -> Option<String> {
    // The wrapper's own default is runc, and tfgpu does the work of NVIDIA's runtime itself.
    if runtime.is_empty() || is_nvidias(runtime) || is_wrapper(runtime) || runtime.contains("..") {
        return None;
    }
    // The admin's own choice of the real runtime stands.
    if Config::salvage(Some(&root.path(DEFAULT_PATH)))
        .runtime
        .is_some()
    {
        return None;
    }
    let path = root.find_program(runtime)?;
    if root.find_program("runc").as_ref() == Some(&path) {
        return None;
    }
    Some(link_for(&path))
}

/// The program for tfgpu's handler. `model` is the default handler's runtime, if there is one to follow.
pub(super) fn program(
    root: &Root,
    model: Option<&str>,
    current: Option<String>,
    folder: &str,
) -> String {
    let link = match model {
        Some(runtime) => link_needed_for(root, runtime),
        None => current.filter(|program| runtime_behind(program).is_some()),
    };
    link.unwrap_or_else(|| wrapper_in(folder))
}

/// Whether a handler that calls `program` ends in another runtime than `model`.
pub(super) fn differs(root: &Root, program: &str, model: &str) -> bool {
    runtime_behind(program) != link_needed_for(root, model).and_then(runtime_behind)
}
