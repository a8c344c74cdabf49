//! Without Rust's own start-up, for the reason given in `tfgpu.rs`.

#![no_main]

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    tfgpu::runtime().into()
}
