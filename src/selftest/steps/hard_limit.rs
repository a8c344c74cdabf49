//! Under the driver's hard limit, a smaller allocation succeeds and a larger one fails.

use crate::error::{Context, Error, Result};
use crate::host::files;
use crate::host::logging::OrLog;
use crate::host::users::Identity;
use crate::model::rules::Enforce;
use crate::model::units::Bytes;
use crate::nvidia::hard_limit;
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::findings::Outcome;
use crate::selftest::protocol::{BLOCK, UnderHardLimit};
use crate::selftest::runner::Running;
use std::{fs, path::Path};

pub fn check(bench: &Bench, enforce: Enforce) -> Result<Outcome> {
    if let Some(obstacle) = &bench.gpu.hard_limit_obstacle {
        return Ok(Outcome::Skipped(obstacle.reason.clone()));
    }
    if enforce == Enforce::Off {
        return Ok(Outcome::Skipped("enforce is off".into()));
    }
    if !Identity::current().is_root() {
        return Ok(Outcome::Skipped(
            "only root can set one: run this as root".into(),
        ));
    }
    let config = bench.config();
    let lease = bench.lease()?;
    let cgroup = format!("/tfgpu-selftest-{}", std::process::id());
    let folder = files::under(&config.cgroup_root, &cgroup);
    fs::create_dir_all(&folder).context(format_args!("make the cgroup {}", folder.display()))?;

    let found = allocate_under_limit(bench, &lease, &cgroup, &folder);
    // A hard limit that is left behind could fall on a later cgroup.
    hard_limit::clear(config, &cgroup, &lease.record().gpus).or_log("lift the test's hard limit");
    fs::remove_dir(&folder).or_log("remove the test's cgroup");
    judge(bench, lease.share(), &found?)
}

fn allocate_under_limit(
    bench: &Bench,
    lease: &TestLease,
    cgroup: &str,
    folder: &Path,
) -> Result<UnderHardLimit> {
    hard_limit::set(bench.config(), cgroup, &lease.record().gpus).context("set it")?;
    let mut command = bench.probe("hard-limit")?;
    command.arg(folder).arg(lease.share().0.to_string());
    lease.equip(&mut command);
    Running::start(&mut command, bench.config().nvml_timeout)?.answer()
}

fn judge(bench: &Bench, limit: Bytes, found: &UnderHardLimit) -> Result<Outcome> {
    let fault = if found.exceeded {
        format!("a process allocated more than its limit of {limit}")
    } else if found.cuda_total.0.abs_diff(limit.0) > limit.0 / 100 {
        // `TFGPU_FRACTION` depends on this.
        format!(
            "CUDA gives {} as the GPU's size, not the limit of {limit}",
            found.cuda_total
        )
    } else if found
        .nvml_capacities
        .contains(&(bench.gpu.uuid.clone(), bench.gpu.capacity))
    {
        // The Python loader would take the hard limit for lost.
        "NVML gives the GPU's whole size under the limit".to_owned()
    } else {
        return Ok(Outcome::Passed(format!(
            "under a limit of {limit}, {BLOCK} fits and more than {limit} does not"
        )));
    };
    Err(Error::host(fault).with_remedy("set enforce = \"off\" in the config file"))
}
