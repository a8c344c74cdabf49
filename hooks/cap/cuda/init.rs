//! `cuInit`, in which the driver reads `CUDA_VISIBLE_DEVICES`. It is shown only the workload's own GPUs.

use crate::types::{Error, Result};
use crate::{driver, hidden};
use cap::numbering::{CHOICE, Numbering};
use cap::system::{self, tell};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The driver ignores the variable from then on.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Result {
    if HAS_STARTED.load(Relaxed) {
        return driver::cuInit(flags);
    }
    match Numbering::of_this_process() {
        Some(numbering) => start_on_own_gpus(&numbering, flags)?,
        None => driver::cuInit(flags)?,
    }
    hidden::start();
    HAS_STARTED.store(true, Relaxed);
    Ok(())
}

fn start_on_own_gpus(numbering: &Numbering, flags: u32) -> Result {
    let choice = system::variable(CHOICE).unwrap_or_else(|| numbering.uuids.join(","));
    let Some(uuids) = numbering.translate(&choice) else {
        tell_refusal(&choice, numbering.uuids.len());
        return Err(Error::INVALID_DEVICE);
    };
    // UUIDs stay right if the program has changed `CUDA_DEVICE_ORDER`, or a GPU has gone missing.
    if !system::set_variable(CHOICE, &uuids) {
        return Err(Error::OUT_OF_MEMORY);
    }
    let outcome = driver::cuInit(flags);
    // The program's children inherit the variable, and some can read only numbers.
    if choice != uuids {
        system::set_variable(CHOICE, &choice);
    }
    outcome
}

fn tell_refusal(choice: &str, count: usize) {
    tell(format_args!(
        "CUDA_VISIBLE_DEVICES={} names a GPU that this job does not have: it has {count}, numbered from 0. \
         Change the variable, or ask for more with --count",
        choice.escape_default()
    ));
}
