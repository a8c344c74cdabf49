//! `cuGetProcAddress`, through which the CUDA runtime finds every function.
//!
//! The driver always answers with the address of one of its exports. Swapping by address therefore
//! needs no table of names, versions and flags, and stays right when NVIDIA adds to them.

use crate::driver::{self, FUNCTION_COUNT, FUNCTIONS};
use crate::types::{Handle, Out, Result};
use cap::loader::{Address, Library};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// What each of `FUNCTIONS` resolves to in this library: its wrapper, or else the driver's own. Unless
/// `start` has run, it is 0, and the driver's answers stand.
static OURS: [AtomicUsize; FUNCTION_COUNT] = [const { AtomicUsize::new(0) }; FUNCTION_COUNT];

pub fn start() {
    let Some(own) = Library::own() else {
        return;
    };
    for ((name, _), ours) in FUNCTIONS.iter().zip(&OURS) {
        ours.store(own.find(name), Relaxed);
    }
}

fn swap_for_wrapper(function: Out<Address>) {
    let Some(function) = function.filter(|function| function.get() != 0) else {
        return;
    };
    for ((_, real), ours) in FUNCTIONS.iter().zip(&OURS) {
        if real.load(Relaxed) == function.get() && ours.load(Relaxed) != 0 {
            return function.set(ours.load(Relaxed));
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetProcAddress(
    name: Handle,
    function: Out<Address>,
    version: i32,
    flags: u64,
) -> Result {
    driver::cuGetProcAddress(name, function, version, flags)?;
    swap_for_wrapper(function);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuGetProcAddress_v2(
    name: Handle,
    function: Out<Address>,
    version: i32,
    flags: u64,
    status: Handle,
) -> Result {
    driver::cuGetProcAddress_v2(name, function, version, flags, status)?;
    swap_for_wrapper(function);
    Ok(())
}
