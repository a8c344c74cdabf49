//! What tfgpu knows about container engines and runtimes: their settings, command lines and logs.

pub mod containerd;
pub mod containers;
pub mod cri_o;
pub mod docker;
mod engine;
pub mod error_log;
pub mod manager;
pub mod podman;
mod root;
pub mod run_command;
pub mod runc;
mod toml;

pub use engine::Engine;
pub use root::Root;

/// The name of tfgpu's runtime in every engine.
const RUNTIME_NAME: &str = "tfgpu";
/// Where a package puts the programs, and where the files in `hooks/` and `packaging/` expect them.
pub const PACKAGED: &str = "/usr/bin";
/// The hook directory that both Podman and CRI-O read by default.
pub const SHARED_HOOKS: &str = "/usr/share/containers/oci/hooks.d";

/// One of the files in `hooks/` or `packaging/`, changed to name the programs in `folder`.
pub fn relocated(text: &str, folder: &str) -> String {
    text.replace(&format!("{PACKAGED}/tfgpu"), &format!("{folder}/tfgpu"))
}

fn wrapper_in(folder: &str) -> String {
    format!("{folder}/tfgpu-runtime")
}
