//! Where the self-test finds a CUDA runtime, and the copy that it keeps of the one that passed.

use crate::error::{Context, Result};
use crate::host::config::Config;
use crate::host::files;
use crate::model::driver::release_of;
use crate::nvidia::driver::Driver;
use crate::selftest::protocol::FoundRuntime;
use crate::selftest::runner::{Running, probe_command};
use crate::text::shell_quote;
use std::fs;
use std::path::Path;

/// In `data_dir`. An admin can also have pip install a runtime there.
const FOLDER: &str = "cudart";
const COPY: &str = "libcudart.so";
/// The loader finds these.
const USUAL_NAMES: [&str; 4] = [
    "libcudart.so.13",
    "libcudart.so.12",
    "libcudart.so.11.0",
    "libcudart.so",
];
/// Where pip puts a runtime, below the directory that it installs into.
const FROM_PIP: &str = "nvidia/*/lib/libcudart.so.*";
/// Root runs what it finds with nobody watching, so none of these is in a user's directory.
const USUAL_PLACES: [&str; 2] = [
    "/usr/local/cuda*/lib64/libcudart.so*",
    "/usr/local/lib*/python3*/*-packages/nvidia/*/lib/libcudart.so.*",
];
/// The first release of the driver that runs CUDA 12.
const RUNS_CUDA_12: u32 = 525;

/// `named` is tried first.
pub fn find(config: &Config, driver: &Driver, named: Option<&Path>) -> Result<FoundRuntime> {
    let own = config.data_dir.join(FOLDER);
    let from_pip = format!(
        "{}/{FROM_PIP}",
        glob::Pattern::escape(&own.to_string_lossy())
    );
    let patterns = [from_pip.as_str()].into_iter().chain(USUAL_PLACES);
    let found = patterns.flat_map(glob::glob).flatten().flatten();

    let mut command = probe_command(driver, None, "find-runtime")?;
    command
        .args(named)
        .arg(own.join(COPY))
        .args(USUAL_NAMES)
        .args(found);
    // The answer does not depend on a GPU, and this process has no lease.
    command.env("CUDA_VISIBLE_DEVICES", "");
    Running::start(&mut command, config.nvml_timeout)?.answer()
}

/// Later proofs then need no argument, even if the original was in an environment that is gone.
pub fn keep(config: &Config, file: &Path) -> Result<()> {
    let folder = config.data_dir.join(FOLDER);
    let doing = &format!("keep a copy of {} in {}", file.display(), folder.display());
    let runtime = fs::read(file).context(doing)?;
    files::publish(&folder.join(COPY), &runtime).context(doing)
}

/// The command that fetches a runtime for this driver to where `find` looks.
pub fn how_to_fetch(config: &Config, driver_version: &str) -> String {
    let is_old = release_of(driver_version).is_some_and(|release| release < RUNS_CUDA_12);
    let package = if is_old {
        "nvidia-cuda-runtime-cu11"
    } else {
        "nvidia-cuda-runtime-cu12"
    };
    let folder = shell_quote(&config.data_dir.join(FOLDER).to_string_lossy());
    format!("sudo pip install --upgrade --target {folder} {package}")
}
