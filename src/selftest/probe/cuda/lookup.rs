//! The two ways in which a program finds a function. Neither needs CUDA to have started.

use super::{Cuda, Result};
use std::ffi::{CString, c_char, c_int};

impl Cuda {
    /// The address that the dynamic loader gives.
    pub fn address_of(&self, name: &str) -> Option<usize> {
        // SAFETY: the address is only compared.
        let symbol = unsafe { self.library.get::<usize>(name.as_bytes()) };
        symbol.ok().map(|address| *address)
    }

    /// All that the driver's own lookup gives for a name, for any release of CUDA and any kind of stream.
    pub fn look_up(&self, name: &str) -> Result<Vec<usize>> {
        const FIRST_RELEASE: c_int = 2000;
        const NEXT_RELEASE: usize = 10;
        let name = CString::new(name).map_err(|error| error.to_string())?;
        let mut newest = 0;
        checked!(self, cuDriverGetVersion(&raw mut newest => *mut c_int));

        let mut addresses = Vec::new();
        for release in (FIRST_RELEASE..=newest).step_by(NEXT_RELEASE) {
            for flags in 0..=2 {
                let mut address = 0;
                // The call fails for a release that lacked the function, and the address then stays 0.
                call!(self, cuGetProcAddress(
                    name.as_ptr() => *const c_char,
                    &raw mut address => *mut usize,
                    release => c_int,
                    flags => u64
                ));
                if address != 0 && !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
        }
        Ok(addresses)
    }
}
