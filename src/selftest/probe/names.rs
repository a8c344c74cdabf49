//! The probe that looks each wrapped function up in every way that a program can.

use super::cuda::Cuda;
use crate::model::driver::CUDA;
use crate::nvidia::cap_library::exports::{CUDA_FRONT, stem};
use std::collections::BTreeSet;
use std::path::Path;

/// The CUDA runtime gets the driver's private tables from it, and those are never touched.
const UNWRAPPED: &str = "cuGetExportTable";

/// Fails if a name leads to the driver's own function.
pub fn count_wrapped(real_path: &Path) -> Result<usize, String> {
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
