//! Every way of finding a wrapped function gives the wrapper, and the driver has no unknown way to allocate.

use crate::commands::selftest::bench::Bench;
use crate::commands::selftest::cuda::Cuda;
use crate::commands::selftest::findings::Outcome;
use crate::error;
use crate::model::driver::CUDA;
use crate::nvidia::cap_library::exports::{CUDA_FRONT, stem};
use crate::text::join;
use std::collections::BTreeSet;
use std::path::Path;

/// The CUDA runtime gets the driver's private tables from it, and those are never touched.
const UNWRAPPED: &str = "cuGetExportTable";

pub fn check(bench: &Bench, driver_version: &str) -> error::Result<Outcome> {
    let real = bench.driver.files(driver_version)?.cuda();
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

/// Returns the number of wrapped functions.
pub fn probe(real_path: &Path) -> Result<usize, String> {
    // NVIDIA's library would take the public name if it were opened first.
    let ours = Cuda::load(CUDA)?;
    let real = Cuda::load(real_path)?;
    let wrapped = CUDA_FRONT
        .wrapped_in(real_path)
        .map_err(|error| error.to_string())?;

    let mut looked_up = BTreeSet::new();
    for name in wrapped
        .iter()
        .map(|name| stem(name))
        .collect::<BTreeSet<_>>()
    {
        looked_up.extend(ours.look_up(name)?);
    }
    for name in &wrapped {
        let unwrapped = real.address_of(name);
        if ours.address_of(name) == unwrapped {
            return Err(format!("the loader gives the driver's own {name}"));
        }
        if unwrapped.is_some_and(|address| looked_up.contains(&address)) {
            return Err(format!("cuGetProcAddress gives the driver's own {name}"));
        }
    }
    let wrapper = ours.address_of("cuMemAlloc_v2").unwrap_or_default();
    if !looked_up.contains(&wrapper) {
        return Err("cuGetProcAddress never gives the wrapper of cuMemAlloc_v2".into());
    }
    if ours.address_of(UNWRAPPED) != real.address_of(UNWRAPPED) {
        return Err(format!("{UNWRAPPED} is not the driver's own"));
    }
    Ok(wrapped.len())
}
