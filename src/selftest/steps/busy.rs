//! A process that computes shows as busy, in the very reading by which the monitor finds idle leases.

use crate::error::{Error, Result};
use crate::model::gpu::Cursors;
use crate::model::pulse::CpuTimes;
use crate::model::watch::{Activity, Workers};
use crate::nvidia::gpus::{MayChange, Scope};
use crate::nvidia::work_proof::WorkProof;
use crate::placement;
use crate::selftest::bench::{Bench, TestLease};
use crate::selftest::findings::Outcome;
use crate::selftest::protocol::WATCH_TIME;
use crate::state::{reader, workers};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(250);

/// With `save`, the result is recorded for the monitor.
pub fn check(bench: &Bench, save: bool) -> Result<Outcome> {
    let activity = watch_a_kernel(bench)?;
    // A reading that says nothing is tried again later, and changes no earlier result.
    if save && activity != Activity::Unknown {
        let mut proof = WorkProof::read(bench.config(), &bench.driver_version);
        let has_passed = matches!(activity, Activity::Busy(_));
        proof.models.insert(bench.gpu.name.clone(), has_passed);
        proof.save(bench.config())?;
    }
    match activity {
        Activity::Busy(percent) => Ok(Outcome::Passed(format!(
            "a process that computes shows as {percent}% busy"
        ))),
        Activity::Unknown => Ok(Outcome::Skipped(
            "the driver does not say which processes compute, so no lease is stopped as idle"
                .into(),
        )),
        Activity::Idle => Err(Error::host(
            "a process that computes shows as idle, so the idle rule cannot be trusted on this GPU",
        )),
    }
}

fn watch_a_kernel(bench: &Bench) -> Result<Activity> {
    let timeout = bench.config().nvml_timeout;
    let lease = bench.lease()?;
    let mut probe = bench.start(&lease, "spin", &[])?;
    probe.answer::<()>()?;

    let start = Instant::now();
    loop {
        let Some(activity) = activity_of(bench, &lease)? else {
            return Ok(Activity::Unknown);
        };
        if matches!(activity, Activity::Busy(_)) || start.elapsed() > WATCH_TIME.min(timeout) {
            return Ok(activity);
        }
        thread::sleep(POLL);
    }
}

/// `None` if the driver has no samples to give.
fn activity_of(bench: &Bench, lease: &TestLease) -> Result<Option<Activity>> {
    let (state, fault) = reader::despite_driver(
        bench.config(),
        Scope::sample(&Cursors::new(), MayChange::OwnFiles),
    )?;
    if let Some(fault) = fault {
        return Err(fault);
    }
    let mut gpus = state.inventory.gpus.iter();
    if !gpus.any(|gpu| gpu.uuid == bench.gpu.uuid && gpu.work.is_some()) {
        return Ok(None);
    }
    let workers = workers::workers(&state, &Workers::new());
    let mut readings = placement::readings(&state, &workers, &CpuTimes::new()).into_iter();
    let own = readings.find(|(read, _)| read.id == lease.record().id);
    Ok(own.map(|(_, reading)| reading.activity))
}
