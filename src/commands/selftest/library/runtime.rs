//! NVIDIA's CUDA runtime accepts the library, and is held by it. The runtime checks that its driver is
//! genuine, so only a real GPU can show this, and no proof counts without it.

use super::kinds::{MARGIN, PIECE, own_share};
use super::start;
use crate::commands::selftest::Args;
use crate::commands::selftest::bench::{Bench, TestLease};
use crate::commands::selftest::cuda::Runtime;
use crate::commands::selftest::findings::{Findings, Outcome};
use crate::commands::selftest::frameworks::{self, Filled};
use crate::error::{self, Context, Error};
use crate::host::logging::OrLog;
use crate::model::units::Bytes;
use std::path::Path;

const USUAL_RUNTIMES: [&str; 5] = [
    "libcudart.so.13",
    "libcudart.so.12",
    "libcudart.so.11.0",
    "libcudart.so",
    "/usr/local/cuda/lib64/libcudart.so",
];

/// The first two allocate through the runtime until they are refused, so they show more. The others stop
/// at a part of the size that they are told.
const FRAMEWORKS: [&str; 4] = ["torch", "cupy", "tensorflow", "jax"];

/// The program that ran, and how much it got.
type Run = Option<(String, Bytes)>;

pub fn check(bench: &Bench, args: &Args, findings: &Findings) -> error::Result<Outcome> {
    let lease = bench.lease_without_loader()?;
    let run = run_a_program(bench, &lease, args, findings)?;
    let Some((program, reached)) = run else {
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
    Ok(Outcome::Passed(format!(
        "{program} runs, and is out of memory at {reached} in a share of {share}"
    )))
}

fn run_a_program(
    bench: &Bench,
    lease: &TestLease,
    args: &Args,
    findings: &Findings,
) -> error::Result<Run> {
    if let Some(named) = &args.cuda_runtime {
        let named = named
            .canonicalize()
            .context(format_args!("find {}", named.display()))?;
        return start(bench, lease, "runtime", &[named.as_os_str()])?.answer();
    }
    let hosts_own: Run = start(bench, lease, "runtime", &[])?.answer()?;
    if hosts_own.is_some() {
        return Ok(hosts_own);
    }
    if let Some(framework) = FRAMEWORKS.iter().find(|name| findings.has_passed(name))
        && let Filled::Reached(reached) = frameworks::fill(bench, lease, &args.python, framework)?
    {
        return Ok(Some((framework.to_string(), reached)));
    }
    Ok(None)
}

pub fn probe(named: Option<&Path>) -> Result<Run, String> {
    if let Some(named) = named {
        return fill(&Runtime::load(named.as_os_str())?, &named.to_string_lossy());
    }
    for name in USUAL_RUNTIMES {
        if let Some(runtime) = Runtime::load(name.as_ref()).or_log("load a CUDA runtime")
            && !runtime.is_newer_than_driver()?
        {
            return fill(&runtime, name);
        }
    }
    Ok(None)
}

fn fill(runtime: &Runtime, name: &str) -> Result<Run, String> {
    let share = own_share()?;
    let mut reached = Bytes::ZERO;
    while reached <= share
        && runtime
            .try_allocate(PIECE)
            .map_err(|why| format!("{name}: {why}"))?
    {
        reached += PIECE;
    }
    Ok(Some((name.to_owned(), reached)))
}
