//! Notices a program that has loaded a libcuda of its own, and so has got past the capping library.
//!
//! Every libcuda loads the library that `CUDA_INJECTION64_PATH` names, and calls it from `cuInit`.

#![no_std]
#![allow(non_snake_case)]

use cap::budget::Budget;
use cap::loader::{Library, LibraryPath};
use cap::system::{self, tell};
use cap::terms::Size;

const SUCCESS: i32 = 1;

#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    let libcuda = Library::already_loaded(c"libcuda.so.1");
    if libcuda.is_some_and(|libcuda| libcuda.find(c"tfgpuCap") != 0) {
        return SUCCESS;
    }
    let mut budget = Budget::beside(&LibraryPath::own());
    // A program may use any libcuda for as long as it has whole GPUs.
    if budget
        .as_mut()
        .is_ok_and(|budget| budget.size(0).is_ok_and(Size::is_whole))
    {
        return SUCCESS;
    }
    let cause = "this program has loaded another libcuda than tfgpu's";
    let remedy = "keep tfgpu's directory first in LD_LIBRARY_PATH";
    if budget.is_ok_and(|budget| budget.terms.required) {
        tell(format_args!(
            "{cause}, and this host requires that a share is enforced: {remedy}, or ask for a whole GPU"
        ));
        system::_exit(1);
    }
    tell(format_args!(
        "{cause}, so its share is only advisory, and $TFGPU_FRACTION is too large for it: \
         {remedy}, or set tfgpu.cap=false"
    ));
    SUCCESS
}
