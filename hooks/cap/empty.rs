//! A library with nothing in it. `build.rs` links against it, to record a dependency by name.

#![no_std]

extern crate cap;
