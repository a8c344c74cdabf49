//! A function for each wrapper of the capping library, which passes the call on.
//!
//! Programs look functions up before they call `cuInit`, so the addresses that they get must stay right
//! once there is a lease.

use crate::types::{Error, Result};
use cap::loader::{Library, terminated};
use core::sync::atomic::{AtomicUsize, Ordering};

/// No wrapper has more arguments, and each is a number or a pointer. Both 64-bit ABIs pass all of those in
/// registers, where a function ignores the ones that it does not take.
type Function = extern "C" fn(usize, usize, usize, usize, usize, usize) -> Result;

fn function_at(target: &AtomicUsize) -> Result<Function> {
    let address = target.load(Ordering::Acquire);
    // SAFETY: the address is 0, or that of one of the driver's functions or its wrapper.
    let function = unsafe { core::mem::transmute::<usize, Option<Function>>(address) };
    function.ok_or(Error::NOT_SUPPORTED)
}

macro_rules! forward {
    ($($name:ident)*) => {
        #[allow(non_upper_case_globals)]
        mod targets {
            $(pub static $name: super::AtomicUsize = super::AtomicUsize::new(0);)*
        }

        pub fn point_at(library: Library) {
            $(
                let name = const { terminated(concat!(stringify!($name), "\0")) };
                targets::$name.store(library.find(name), Ordering::Release);
            )*
        }

        $(
            #[unsafe(no_mangle)]
            extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> Result {
                function_at(&targets::$name)?(a, b, c, d, e, f)
            }
        )*
    };
}

include!(env!("FORWARDED"));
