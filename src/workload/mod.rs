//! All that a workload gets, as plain values. Nothing here does I/O or reads a clock.

mod cap;
pub mod config_proto;
mod driver;
mod edits;
mod env;
mod folder;
mod limits;
pub mod oci;
mod python;

pub use cap::Cap;
pub use edits::{Bind, ContainerFacts, Edits};
pub use env::{Env, GPUS_VARIABLE};
pub use folder::{Content, Folder};
pub use limits::FrameworkLimits;

/// The variables in which tfgpu puts paths of a lease's directory, beside whatever the user has there.
pub const SEARCH_PATHS: [&str; 3] = ["PYTHONPATH", "LD_LIBRARY_PATH", cap::TRIPWIRE_VARIABLE];
/// Where a container finds its lease's directory.
pub const MOUNT_POINT: &str = "/run/tfgpu";
/// The serialized `ConfigProto`, in that directory.
pub const CONFIG_PROTO: &str = "config.pb";
pub const CONFIG_PROTO_VARIABLE: &str = "TFGPU_CONFIG_PROTO";
/// The `Env` as JSON, in that directory. `exec` reads it.
pub const ENV_RECORD: &str = ".env.json";
