//! Rust's own start-up is skipped: it costs time, and changes signals and descriptors that a
//! command which we exec must get as we got them.

#![no_main]

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    tfgpu::tfgpu().into()
}
