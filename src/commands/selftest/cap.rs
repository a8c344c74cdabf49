//! Step 4: under the driver's hard limit, a smaller allocation succeeds and a larger one fails.

use super::Outcome;
use super::bench::{Bench, Held};
use super::probe::{BLOCK, UnderCap};
use super::runner::Running;
use crate::error::{Context, Error, Result};
use crate::host::files;
use crate::host::hard_limit::Cgroup;
use crate::model::rules::Enforce;
use crate::model::units::Bytes;
use std::{fs, path::Path};

pub fn check(bench: &Bench, enforce: Enforce) -> Result<Outcome> {
    if let Some(obstacle) = &bench.gpu.uncappable {
        return Ok(Outcome::Skipped(obstacle.reason.clone()));
    }
    if enforce == Enforce::Off {
        return Ok(Outcome::Skipped("enforce is off".into()));
    }
    if !bench.allocator.ledger.me.is_root() {
        return Ok(Outcome::Skipped(
            "only root can set one: run this as root".into(),
        ));
    }
    let config = bench.config();
    let held = bench.lease()?;
    let path = format!("/tfgpu-selftest-{}", std::process::id());
    let folder = files::under(&config.cgroup_root, &path);
    fs::create_dir_all(&folder).context(format!("make the cgroup {}", folder.display()))?;

    let cgroup = Cgroup {
        driver: &bench.driver,
        nvml_timeout: config.nvml_timeout,
        root: &config.cgroup_root,
        path: &path,
    };
    let found = allocate_in(bench, &held, &cgroup, &folder);
    // A cap that is left behind could fall on a later cgroup.
    let _ = cgroup.uncap(&held.reservation.lease.gpus);
    let _ = fs::remove_dir(&folder);
    judge(bench, held.share(), &found?)
}

fn allocate_in(bench: &Bench, held: &Held, cgroup: &Cgroup, folder: &Path) -> Result<UnderCap> {
    cgroup
        .cap(&held.reservation.lease.gpus)
        .map_err(|why| Error::host(format!("cannot set it: {why}")))?;
    let mut command = bench.probe("capped")?;
    command.arg(folder).arg(held.share().0.to_string());
    held.equip(&mut command)?;
    Running::start(&mut command, bench.config().nvml_timeout)?.answer()
}

fn judge(bench: &Bench, cap: Bytes, found: &UnderCap) -> Result<Outcome> {
    let fault = if found.exceeded {
        format!("a process allocated more than its cap of {cap}")
    } else if found.cuda_total.0.abs_diff(cap.0) > cap.0 / 100 {
        // `TFGPU_FRACTION` depends on this.
        format!(
            "CUDA gives {} as the GPU's size, not the cap of {cap}",
            found.cuda_total
        )
    } else if found
        .nvml_capacities
        .contains(&(bench.gpu.uuid.clone(), bench.gpu.capacity))
    {
        // The Python loader would take the cap for lost.
        "NVML gives the GPU's whole size under the cap".to_owned()
    } else {
        return Ok(Outcome::Passed(format!(
            "under a cap of {cap}, {BLOCK} fits and more than {cap} does not"
        )));
    };
    Err(Error::host(format!(
        "{fault}: set enforce = \"off\" in the config file"
    )))
}
