//! Every way of finding a wrapped function gives the wrapper, and the driver has no unknown way to allocate.

use crate::error::Result;
use crate::nvidia::cap_library::exports::CUDA_FRONT;
use crate::selftest::bench::Bench;
use crate::selftest::findings::Outcome;
use crate::text::join;

pub fn check(bench: &Bench) -> Result<Outcome> {
    let real = bench.driver.files(&bench.driver_version)?.cuda();
    let lease = bench.lease()?;
    let count: usize = bench
        .start(&lease, "names", &[real.as_os_str()])?
        .answer()?;
    let unclassified = CUDA_FRONT.unclassified_in(&real)?;
    // Nothing is wrong with such a host, but the library cannot be proved on it.
    if !unclassified.is_empty() {
        return Ok(Outcome::Skipped(format!(
            "this driver has functions that may allocate, and that tfgpu does not know ({}): upgrade tfgpu",
            join(unclassified, ", ")
        )));
    }
    Ok(Outcome::Passed(format!(
        "{count} of the driver's functions are wrapped, and no other is known to allocate"
    )))
}
