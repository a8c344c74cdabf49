//! The library that a login session finds as `libcuda.so.1`. `docs/how-it-works.md` describes it.
//!
//! It has no limit of its own. It passes every call on to NVIDIA's library until `cuInit` has got the
//! program a lease, and to that lease's capping library from then on. So whatever goes wrong before that,
//! the program is left with the real driver.

#![no_std]
#![allow(non_snake_case)]

extern crate alloc;

#[allow(dead_code)]
#[path = "../cuda/driver.rs"]
mod driver;
mod forwarding;
mod init;
#[path = "../cuda/lookup.rs"]
mod lookup;
#[allow(dead_code)]
#[path = "../cuda/types.rs"]
mod types;

use cap::loader::Library;
use cap::session::Session;
use core::convert::identity as after_call;

include!(env!("PLACEHOLDERS"));

/// The loader runs this before anything can call a wrapper.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;

extern "C" fn start() {
    driver::start();
    if let Some(real) = Library::already_loaded(c"libtfgpu-cuda.so") {
        forwarding::point_at(real);
    }
    // On a driver that has not been tested, the CUDA runtime gets none of our addresses.
    if Session::beside(&driver::PATH).is_some() {
        lookup::start();
    }
}
