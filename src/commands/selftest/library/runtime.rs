//! NVIDIA's CUDA runtime accepts the library, and is held by it. The runtime checks that its driver is
//! genuine, so only a real GPU can show this, and no proof counts without it.

use super::kinds::{MARGIN, PIECE, own_share};
use super::{runtime_files, start};
use crate::commands::selftest::Trial;
use crate::commands::selftest::bench::{Bench, TestLease};
use crate::commands::selftest::cuda::Runtime;
use crate::commands::selftest::findings::{Findings, Outcome};
use crate::commands::selftest::frameworks::{self, Filled};
use crate::error::{self, Context, Error};
use crate::model::units::Bytes;
use std::path::{Path, PathBuf};

/// The first two allocate through the runtime until they are refused, so they show more. The others stop
/// at a part of the size that they are told.
const FRAMEWORKS: [&str; 4] = ["torch", "cupy", "tensorflow", "jax"];

struct Run {
    program: String,
    reached: Bytes,
    /// The runtime's file, unless it is part of the program.
    file: Option<PathBuf>,
}

pub fn check(bench: &Bench, trial: &Trial, findings: &mut Findings) -> error::Result<Outcome> {
    let lease = bench.lease_without_loader()?;
    let Some(Run {
        program,
        reached,
        file,
    }) = run_a_program(bench, &lease, trial, findings)?
    else {
        return Ok(Outcome::Skipped(
            "no CUDA runtime was found: name a libcudart with --cuda-runtime, \
             or a Python that has a framework after --"
                .into(),
        ));
    };
    let share = lease.share();
    // A framework that is not told its share leaves a part of it unused.
    if reached > share || reached + MARGIN < Bytes(lease.usable().0 / 2) {
        return Err(Error::host(format!(
            "{program} allocated {reached} in a share of {share}"
        )));
    }
    findings.cuda_runtime = file;
    Ok(Outcome::Passed(format!(
        "{program} runs, and is out of memory at {reached} in a share of {share}"
    )))
}

fn run_a_program(
    bench: &Bench,
    lease: &TestLease,
    trial: &Trial,
    findings: &Findings,
) -> error::Result<Option<Run>> {
    let file = match trial.cuda_runtime {
        Some(named) => Some(
            named
                .canonicalize()
                .context(format_args!("find {}", named.display()))?,
        ),
        None => runtime_files::find(bench.config(), &bench.driver)?,
    };
    if let Some(file) = file {
        return Ok(Some(Run {
            program: file.display().to_string(),
            reached: start(bench, lease, "runtime", &[file.as_os_str()])?.answer()?,
            file: Some(file),
        }));
    }
    if let Some(python) = trial.python
        && let Some(framework) = FRAMEWORKS.iter().find(|name| findings.has_passed(name))
        && let Filled::Reached { bytes, runtime } =
            frameworks::fill(bench, lease, python, framework)?
    {
        return Ok(Some(Run {
            program: framework.to_string(),
            reached: bytes,
            file: runtime,
        }));
    }
    Ok(None)
}

/// Returns how much it got.
pub fn probe(file: &Path) -> Result<Bytes, String> {
    let runtime = Runtime::load(file.as_os_str())?;
    let share = own_share()?;
    let mut reached = Bytes::ZERO;
    while reached <= share
        && runtime
            .try_allocate(PIECE)
            .map_err(|why| format!("{}: {why}", file.display()))?
    {
        reached += PIECE;
    }
    Ok(reached)
}
