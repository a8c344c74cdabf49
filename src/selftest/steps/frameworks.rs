//! An unmodified framework fits just under its share, and fails just over it.

use super::memory;
use crate::error::{Context, Error, Result};
use crate::host::programs;
use crate::model::units::Bytes;
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::findings::Outcome;
use crate::selftest::runner::Running;
use crate::workload::LIBRARY_SEARCH;
use serde::Deserialize;
use std::env;
use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

const DEFAULT_PYTHON: &str = "python3";
/// How far from its limit an allocator's own rounding may stop it.
pub const MARGIN: Bytes = Bytes::mib(128);
/// A framework's first start can compile kernels, so it gets this many times `nvml_timeout`.
const SLOWNESS: u32 = 4;

/// The answer of `allocate.py`.
#[derive(Deserialize)]
pub enum Filled {
    Skipped(String),
    Reached {
        bytes: Bytes,
        /// The file of the CUDA runtime that the framework had loaded.
        runtime: Option<PathBuf>,
        /// Whether the capping library stopped the framework, and not a limit of its own.
        #[serde(skip)]
        was_refused: bool,
    },
}

/// Has a framework allocate until it is refused, and checks that the GPU has that memory.
/// `python` is a command line, which may be empty.
pub fn fill(
    bench: &Bench,
    lease: &TestLease,
    python: &[OsString],
    framework: &str,
) -> Result<Filled> {
    let mut command = match python.split_first() {
        Some((program, arguments)) => {
            let mut command = Command::new(program);
            command.args(arguments);
            command
        }
        None if programs::may_exist(DEFAULT_PYTHON.as_ref()) => Command::new(DEFAULT_PYTHON),
        None => {
            return Ok(Filled::Skipped(format!(
                "there is no {DEFAULT_PYTHON}: name a Python after --"
            )));
        }
    };
    let most = lease.share().0.to_string();
    command.args(["-c", include_str!("../probe/allocate.py"), framework, &most]);
    let links = links_to_driver(bench)?;
    let mut search_path = env::var_os(LIBRARY_SEARCH).unwrap_or_default();
    if !search_path.is_empty() {
        search_path.push(":");
    }
    search_path.push(links.path());
    lease.equip(command.env(LIBRARY_SEARCH, search_path));

    let mut probe = Running::start(&mut command, bench.config().nvml_timeout * SLOWNESS)?;
    let mut filled = probe.answer()?;
    if let Filled::Reached {
        bytes, was_refused, ..
    } = &mut filled
    {
        *was_refused = probe.has_complained_of("tfgpu: out of GPU memory");
        let used = memory::use_of(bench, lease)?;
        if used.bytes < *bytes {
            return Err(used.mismatch(format!(
                "it allocated {bytes}, but the GPU shows only {}",
                used.bytes
            )));
        }
    }
    Ok(filled)
}

/// The loader may not know the driver's own directory. That may also be all of `/usr/lib`, which would
/// displace the libraries that a framework brings.
fn links_to_driver(bench: &Bench) -> Result<TempDir> {
    let doing = "link to the driver's libraries";
    let folder = tempfile::tempdir().context(doing)?;
    for library in bench.driver.files(&bench.driver_version)?.libraries {
        symlink(library.source, folder.path().join(library.name)).context(doing)?;
    }
    Ok(folder)
}

pub fn check(bench: &Bench, python: &[OsString], framework: &str) -> Result<Outcome> {
    let lease = bench.lease()?;
    let reached = match fill(bench, &lease, python, framework)? {
        Filled::Skipped(why) => return Ok(Outcome::Skipped(why)),
        Filled::Reached { bytes, .. } => bytes,
    };
    let share = lease.share();
    let limit = lease.usable();
    let of_limit = format!("its limit is {limit} of a share of {share}");
    if reached > share.min(limit + MARGIN) {
        return Err(Error::host(format!(
            "it allocated {reached}, though {of_limit}"
        )));
    }
    if reached < limit - MARGIN {
        return Err(Error::host(format!(
            "it ran out of memory at {reached}, though {of_limit}"
        )));
    }
    Ok(Outcome::Passed(format!(
        "it ran out of memory at {reached}, and {of_limit}"
    )))
}
