//! The library that a capped workload finds as `libcuda.so.1`. `docs/how-it-works.md` describes it.
//!
//! It wraps `cuInit`, and the calls that take or give back a GPU's memory. Every other name resolves straight to
//! NVIDIA's library, which this one depends on under a private name.
//!
//! A wrapper reserves, calls the driver, and then keeps or undoes the reservation. Whatever it does
//! not know goes to the driver unchanged. It synchronises no stream and no context, which would break
//! a capture.

#![no_std]
#![allow(non_snake_case)]

extern crate alloc;

mod arrays;
mod blame;
mod caches;
mod contexts;
mod driver;
mod frees;
mod graphs;
mod hidden;
mod init;
mod limits;
mod lookup;
mod meter;
mod plain;
mod pools;
mod reserving;
mod size;
mod streams;
mod types;
mod virtual_memory;

use blame::after_call;
use core::ffi::{CStr, c_char};

include!(env!("PLACEHOLDERS"));

/// The tripwire and the Python loader know this library by this name.
#[unsafe(no_mangle)]
extern "C" fn tfgpuCap() {}

/// A login session has loaded NVIDIA's library before it had a lease, so it says where the lease's link to
/// that is. The budget is beside the link.
#[unsafe(no_mangle)]
unsafe extern "C" fn tfgpuAdopt(driver_path: *const c_char) {
    // SAFETY: the caller passes a terminated string.
    driver::PATH.replace(unsafe { CStr::from_ptr(driver_path) });
}

/// The loader runs this before anything can call a wrapper.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    driver::start();
    lookup::start();
}
