//! The two things that `std` would provide: a heap, and an end for a panic.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr::null_mut;

/// What glibc's `malloc` guarantees on a 64-bit machine.
const MALLOC_ALIGNMENT: usize = 16;

unsafe extern "C" {
    fn malloc(size: usize) -> *mut u8;
    fn free(block: *mut u8);
    safe fn abort() -> !;
}

struct Malloc;

#[global_allocator]
static HEAP: Malloc = Malloc;

// SAFETY: `malloc` and `free` keep the trait's contract for every alignment that is let through.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > MALLOC_ALIGNMENT {
            return null_mut();
        }
        // SAFETY: `malloc` takes any size.
        unsafe { malloc(layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { free(block) }
    }
}

#[panic_handler]
fn panic(panic: &core::panic::PanicInfo) -> ! {
    // The heap may be what failed, so this message does not use it.
    let cause = panic.message().as_str().unwrap_or("it is out of memory");
    for text in ["tfgpu: the capping library failed: ", cause, "\n"] {
        crate::system::write_to_stderr(text);
    }
    abort()
}

extern "C" fn never_unwinds() -> ! {
    abort()
}

// Rust's prebuilt `alloc` names these, though a panic here never unwinds. They are hidden, because a
// C++ program has its own `_Unwind_Resume` and must not be given this one.
core::arch::global_asm!(
    ".irp name, rust_eh_personality, _Unwind_Resume",
    ".globl \\name",
    ".hidden \\name",
    ".set \\name, {}",
    ".endr",
    sym never_unwinds,
);
