//! Without Rust's own start-up, for the reason given in `tfgpu.rs`.

#![no_main]

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    tfgpu::runtime().into()
}

/// A release build aborts on a panic, so it never unwinds. With these defined it need not load libgcc_s, which
/// is a seventh of what the wrapper adds to every call. A name that is missing here only brings that back.
#[cfg(panic = "abort")]
#[allow(unsafe_code)]
mod no_unwinder {
    macro_rules! never_called {
        ($($name:ident)*) => {$(
            #[unsafe(no_mangle)]
            extern "C" fn $name() -> ! {
                std::process::abort()
            }
        )*};
    }

    never_called! {
        _Unwind_Backtrace _Unwind_GetDataRelBase _Unwind_GetIP _Unwind_GetIPInfo _Unwind_GetLanguageSpecificData
        _Unwind_GetRegionStart _Unwind_GetTextRelBase _Unwind_Resume _Unwind_SetGR _Unwind_SetIP
    }
}
