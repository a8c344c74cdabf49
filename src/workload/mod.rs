//! All that a workload gets, as plain values. Nothing here does I/O or reads a clock.

mod assemble;
pub mod budget;
mod cap;
pub mod compat;
pub mod config_proto;
mod driver;
mod edits;
mod env;
mod facts;
mod folder;
mod graphics;
mod limits;
mod numbering;
pub mod oci;
mod python;

pub use cap::{BLAME, BUDGET, COPY_LINK, Cap, PEAKS, PEAKS_BYTES, SIZER};
pub use driver::Provision;
pub use edits::{Access, Bind, Edits};
pub use env::{Env, GPUS_VARIABLE, GROWTH_VARIABLE, LEASES_VARIABLES, SPELLINGS_VARIABLE};
pub use facts::{ContainerFacts, JobFacts};
pub use folder::{Content, Folder};
pub use graphics::{Graphics, wants_graphics};
pub use limits::FrameworkLimits;
pub use numbering::Numbering;

use std::path::Path;

/// The variables in which tfgpu puts paths of a lease's directory, beside whatever the user has there.
pub const SEARCH_PATHS: [&str; 6] = [
    "PYTHONPATH",
    LIBRARY_SEARCH,
    "LIBRARY_PATH",
    "PATH",
    graphics::GBM_VARIABLE,
    cap::TRIPWIRE_VARIABLE,
];
pub const LIBRARY_SEARCH: &str = "LD_LIBRARY_PATH";
/// Where a container finds its lease's directory.
pub const MOUNT_POINT: &str = "/run/tfgpu";
/// The mount point instead, if the container's `/run` is shared with the host or could be covered.
const SPARE_MOUNT_POINT: &str = "/.tfgpu";
pub const MOUNT_POINTS: [&str; 2] = [MOUNT_POINT, SPARE_MOUNT_POINT];
/// The serialized `ConfigProto`, in that directory.
pub const CONFIG_PROTO: &str = "config.pb";
pub const CONFIG_PROTO_VARIABLE: &str = "TFGPU_CONFIG_PROTO";
/// The `Env` as JSON, in that directory. `exec` reads it.
pub const ENV_RECORD: &str = ".env.json";
/// The `FrameworkLimits` as JSON, in that directory. The Python loader reads them.
pub const LIMITS_RECORD: &str = ".limits.json";

/// Whether a path in a container is that of its lease's directory, or of something in it.
pub fn is_in_lease_folder(path: impl AsRef<Path>) -> bool {
    let mut points = MOUNT_POINTS.iter();
    points.any(|point| path.as_ref().starts_with(point))
}
