//! NVIDIA's CUDA runtime accepts the library, and is held by it. The runtime checks that its driver is
//! genuine, so only a real GPU can show this, and no proof counts without it.

use super::kinds::check_reach;
use super::runtime_files;
use crate::error::{Error, Result};
use crate::model::units::Bytes;
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::findings::{Findings, Outcome};
use crate::selftest::protocol::ThroughRuntime;
use crate::selftest::step_names::FRAMEWORKS;
use crate::selftest::steps::Trial;
use crate::selftest::steps::frameworks::{self, Filled};
use std::path::Path;

pub fn check(bench: &Bench, trial: &Trial, findings: &mut Findings) -> Result<Outcome> {
    let lease = bench.lease_without_loader()?;
    let found = runtime_files::find(bench.config(), &bench.driver, trial.cuda_runtime)?;
    let pass = match &found.file {
        Some(file) => Some(check_file(bench, &lease, file, findings)?),
        None => check_a_framework(bench, &lease, trial, findings)?,
    };
    Ok(match pass {
        Some(pass) => Outcome::Passed(format!("{pass}{}", found.remarks())),
        None => Outcome::Skipped(format!(
            "no CUDA runtime was found{}: name a libcudart with --cuda-runtime, \
             or a Python that has a framework after --",
            found.remarks()
        )),
    })
}

fn check_file(
    bench: &Bench,
    lease: &TestLease,
    file: &Path,
    findings: &mut Findings,
) -> Result<String> {
    let about = |error: Error| error.about(file.display());
    let run: ThroughRuntime = bench
        .start(lease, "runtime", &[file.as_os_str()])?
        .answer()
        .map_err(about)?;
    let share = lease.share();
    for (call, size) in [
        ("cudaGetDeviceProperties", run.device_size),
        ("cudaMemGetInfo", run.total),
    ] {
        if size != share {
            return Err(about(Error::host(format!(
                "{call} gives {size} as the GPU's size, not the share of {share}"
            ))));
        }
    }
    check_reach(run.reached, run.room).map_err(about)?;
    findings.cuda_runtime = Some(file.to_owned());
    Ok(describe_pass(file.display(), run.reached, share))
}

/// `None` if no framework can show it. A framework that stops at a limit of its own has never met the library's.
fn check_a_framework(
    bench: &Bench,
    lease: &TestLease,
    trial: &Trial,
    findings: &mut Findings,
) -> Result<Option<String>> {
    let python = trial.python.unwrap_or_default();
    for framework in FRAMEWORKS {
        if !findings.has_passed(framework) {
            continue;
        }
        let share = lease.share();
        match frameworks::fill(bench, lease, python, framework)
            .map_err(|error| error.about(framework))?
        {
            Filled::Reached {
                runtime: Some(file),
                ..
            } => return check_file(bench, lease, &file, findings).map(Some),
            Filled::Reached { bytes, .. } if bytes > share => {
                return Err(Error::host(format!(
                    "{framework} allocated {bytes} in a share of {share}"
                )));
            }
            Filled::Reached {
                bytes,
                was_refused: true,
                ..
            } if bytes > Bytes::ZERO => {
                return Ok(Some(describe_pass(framework, bytes, share)));
            }
            Filled::Reached { .. } | Filled::Skipped(_) => {}
        }
    }
    Ok(None)
}

fn describe_pass(program: impl std::fmt::Display, reached: Bytes, share: Bytes) -> String {
    format!("{program} runs, and is out of memory at {reached} in a share of {share}")
}
