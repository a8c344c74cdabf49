//! What tfgpu knows about container engines and runtimes: their settings, command lines and logs.

pub mod containerd;
pub mod containers;
pub mod cri_o;
pub mod docker;
mod engine;
pub mod error_log;
pub mod exit_codes;
pub mod image_env;
mod inherit;
pub mod live;
pub mod podman;
mod root;
pub mod run_command;
pub mod runc;
pub mod services;
pub mod slurm;
pub mod snaps;
mod toml;
mod wired;
pub mod wrapped;

pub use engine::Engine;
pub use root::Root;
pub use wired::Wired;

/// The name of tfgpu's runtime in every engine.
pub const RUNTIME_NAME: &str = "tfgpu";
/// Where a package puts the programs, and where the files in `hooks/` and `packaging/` expect them.
pub const PACKAGED: &str = "/usr/bin";
/// The hook directory that both Podman and CRI-O read by default.
pub const SHARED_HOOKS: &str = "/usr/share/containers/oci/hooks.d";
/// The name of the guard's hook file.
pub const GUARD: &str = "tfgpu-guard.json";

/// One of the files in `hooks/` or `packaging/`, changed to name the programs in `folder`.
pub fn relocated(text: &str, folder: &str) -> String {
    text.replace(&format!("{PACKAGED}/tfgpu"), &format!("{folder}/tfgpu"))
}

pub fn wrapper_in(folder: &str) -> String {
    format!("{folder}/tfgpu-runtime")
}

/// Whether a runtime's name or path is that of NVIDIA's.
pub fn is_nvidias(runtime: &str) -> bool {
    runtime
        .rsplit('/')
        .next()
        .is_some_and(|name| name.starts_with("nvidia"))
}
