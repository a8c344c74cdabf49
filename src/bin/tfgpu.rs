//! Rust's own start-up is skipped: it costs time, and changes signals and descriptors that a
//! command which we exec must get as we got them.

#![no_main]

// With its own copy of the unwinder, it need not load libgcc_s at every start.
#[allow(unsafe_code)]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    tfgpu::tfgpu().into()
}
