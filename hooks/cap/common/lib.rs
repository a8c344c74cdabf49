//! What the capping libraries share. `docs/how-it-works.md` describes them.
//!
//! They are loaded into other people's programs, in images with any glibc, so they do without `std`.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code)]

extern crate alloc;

pub mod accounts;
pub mod budget;
#[allow(unsafe_code)]
mod child;
#[allow(unsafe_code)]
pub mod loader;
pub mod numbering;
pub mod peaks;
#[allow(unsafe_code)]
pub mod per_process;
#[cfg(not(test))]
#[allow(unsafe_code)]
mod runtime;
pub mod session;
pub mod sizer;
pub mod sizes;
#[allow(unsafe_code)]
mod socket;
#[allow(unsafe_code)]
pub mod system;
pub mod terms;

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(20_261_226),
        failure_persistence: None,
        ..Default::default()
    }
}
